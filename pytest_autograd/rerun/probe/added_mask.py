"""Notes an attention op whose causal mask hides nothing, as it is a float of ones and zeros."""

from collections import Counter

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.definitions import definition_of
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op

_FUSED = "scaled_dot_product_attention"
_MASK_POSITIONS = {_FUSED: 3, "multi_head_attention_forward": 16}
_MAX_LOOKS = 4  # At the masks of one line.
_MIN_POSITIONS = 3


class AddedMask(Check):
    """A triangle shows that the program means to be causal, whatever its targets are.

    `Probe` reports the finding, unless it has found the same leak by running the model.
    """

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.found: Diagnosis | None = None
        self._looks: Counter[tuple[int, ...]] = Counter()

    def wants(self, op: Op) -> bool:
        return op.plain in _MASK_POSITIONS

    def after_op(self, call: Call) -> None:
        mask = call.argument("attn_mask", _MASK_POSITIONS[call.op.plain])
        if self.found or mask is None or not mask.is_floating_point() or mask.requires_grad:
            return
        if call.argument("is_causal", 5) is True or self.engine.storage(mask) is None:
            return
        self._looks[call.site.key] += 1
        if self._looks[call.site.key] <= _MAX_LOOKS and (is_lower := _triangle(mask)) is not None:
            self.found = self._explain(call, mask, is_lower)

    def _explain(self, call: Call, mask: Tensor, is_lower: bool) -> Diagnosis:
        frames, is_user_code = self.user_frames(), self.spans.is_user_code
        made = definition_of(mask, frames, is_user_code)
        # True stands for "may be seen" in the fused op, and for "is hidden" in the layer.
        is_fused = call.op.plain == _FUSED and self.spans.is_direct(call.site)
        test = "!= 0" if is_lower == is_fused else "== 0"
        label = "this adds the mask to the scores"
        return self.diagnose(
            Kind.FUTURE_LEAK,
            "a float mask of ones and zeros hides nothing, so each position sees later ones",
            call.site,
            label if made is None else "the mask is a float tensor",
            location=made,
            others=[] if made is None else [self.spans.span(call.site, Role.STEP, label)],
            notes=["a float mask is added to the attention scores, and hides only with -inf"],
            help=f"pass a bool mask: `mask {test}`",
        )


def _triangle(mask: Tensor) -> bool | None:
    """Return True for ones up to the diagonal, False for ones after it, and else None."""
    if mask.ndim < 2 or not _MIN_POSITIONS <= mask.shape[-1] == mask.shape[-2]:
        return None
    ones = mask.new_ones(tuple(mask.shape[-2:]))
    if bool((mask == ones.tril()).all()):
        return True
    return False if bool((mask == ones.triu(1)).all()) else None
