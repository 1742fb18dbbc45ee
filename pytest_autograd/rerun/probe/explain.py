"""Words a dependence as `mixed-samples` or `future-leak`."""

from collections.abc import Callable

import numpy as np

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.definitions import definition_of
from autograd_diagnosis.source.sites import Locals, Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.check import Check
from pytest_autograd.rerun.probe.confinement import Layout
from pytest_autograd.rerun.probe.flow import RESHAPES, OpRun, Value
from pytest_autograd.rerun.probe.intent import SOFTMAXES
from pytest_autograd.rerun.probe.search import Dependence
from pytest_autograd.rerun.probe.subject import Subject

_FUSED_ATTENTION = "scaled_dot_product_attention"
_NORMS = ("batch_norm", "group_norm", "instance_norm", "layer_norm", "normalize")
_TRIANGLES = ("tril", "triu")
_MAX_MASK_SEARCH = 32
_ONES = "torch.ones(n, n, dtype=torch.bool)"
_TRANSPOSE_FIRST = (
    "move dimensions with `transpose` or `permute`; a reshape keeps the elements in their order, "
    "and can only split or merge neighbouring dimensions"
)


class Explainer:
    """Words the findings about one subject."""

    def __init__(self, check: Check, subject: Subject, call_site: Site) -> None:
        """`call_site` is where the program has called the model, or the assertion."""
        self._check, self._spans = check, check.spans
        self._subject, self._call_site = subject, call_site

    def mixed_samples(self, found: Dependence, dim: int) -> Diagnosis:
        changed = found.change.changed
        which = f"{changed.sum()} of the {len(changed)} samples"
        if changed.sum() == 1:
            which = f"sample {changed.argmax()} of {len(changed)}"
        note = (
            f"changing {which}, along dimension {dim} of the input, "
            f"moved another sample's output{_by(found.size)}"
        )
        words = "mixes the samples of a batch", "here, one sample's values reach another"
        return self._diagnose(Kind.MIXED_SAMPLES, found, *words, _help_for_samples, [note])

    def future_leak(self, found: Dependence, dim: int, notes: list[str]) -> Diagnosis:
        changed = found.change.changed
        note = (
            f"changing the input from position {changed.argmax()} of {len(changed)} on, along "
            f"dimension {dim}, moved an earlier position's output{_by(found.size)}"
        )
        words = "lets a position see later ones", "later positions enter here"
        return self._diagnose(Kind.FUTURE_LEAK, found, *words, _help_for_positions, [note, *notes])

    def _diagnose(
        self,
        kind: Kind,
        found: Dependence,
        predicate: str,
        label: str,
        help_for: Callable[[OpRun, OpRun], str],
        notes: list[str],
    ) -> Diagnosis:
        cause, entry = found.cause, found.entry
        if cause is None or entry is None:
            notes.append("the op was not found, as its values could not be compared")
            message, label = f"the model {predicate}", "it is called here"
            return self._check.diagnose(
                kind, message, self._call_site, label, notes=notes, uncertain=True
            )
        others = self._mask_spans(entry) if cause is entry else []
        if cause is not entry:
            others.append(self._spans.span(entry.site, Role.STEP, "this expects the other order"))
            label = "this repeats the whole batch, and not each sample"
        elif not others:
            others += self._spans_of(self._layer_definition(entry), "the layer is made here")
        site = self._as_called_by_the_program(cause.site)
        place = self._spans.locate(site)
        others = [x for x in others if (x.path, x.line) != (place.path, place.start[0])]
        name = cause.op.spoken if cause.layer is None else type(cause.layer).__name__
        help = help_for(cause, entry)
        return self._check.diagnose(
            kind, f"{name} {predicate}", site, label, help=help, notes=notes, others=others
        )

    def _mask_spans(self, entry: OpRun) -> list[Span]:
        mask = _mask_of(entry, self._subject)
        if mask is not None and mask.maker is not None:
            return [self._spans.span(mask.maker.site, Role.STEP, "its mask is made here")]
        location = None if mask is None else self._definition(mask.outside)
        return self._spans_of(location, "its mask is made here")

    def _layer_definition(self, entry: OpRun) -> Location | None:
        """For an op in one of the engine's layers, return where that or its holder is made."""
        state = self._subject.state
        if not type(entry.module).__module__.startswith(f"{state.extras.api.__name__}."):
            return None
        holders = (holder for holder, _ in state.sites.modules.holders(entry.module))
        return next(filter(None, map(self._definition, (entry.module, *holders))), None)

    def _definition(self, value: object) -> Location | None:
        frames, is_user_code = self._check.user_frames(), self._spans.is_user_code
        return definition_of(value, frames, is_user_code, self._subject.modules)

    def _spans_of(self, location: Location | None, label: str) -> list[Span]:
        return [] if location is None else [location.span(Role.STEP, label)]

    def _as_called_by_the_program(self, site: Site) -> Site:
        """Replace the outer frames, which have started the run on the side."""
        codes = [code for code, _ in site.frames()]
        if Subject.run.__code__ not in codes:
            return site
        depth, outer = codes.index(Subject.run.__code__), self._call_site
        joined = Site(site.op, (*site.stack[: 2 * depth], *outer.stack), site.module)
        if site.locals is not None and outer.locals is not None:
            joined.locals = Locals([*site.locals.scopes[:depth], *outer.locals.scopes])
        return joined


def _by(size: float) -> str:
    return f" by {size:.2g}" if np.isfinite(size) else " to a NaN or inf"


def _mask_of(entry: OpRun, subject: Subject) -> Value | None:
    """Return the square mask that an op applies, as the op that first made it has left it."""

    def is_square(value: Value) -> bool:
        is_weight = subject.state.extras.is_parameter(value.outside)
        return len(value.shape) > 1 and value.shape[-1] == value.shape[-2] > 1 and not is_weight

    def is_mask(value: Value) -> bool:
        is_fixed = value.layout is Layout.UNMOVED or not value.is_inexact
        return is_square(value) and is_fixed and not value.has_graph

    is_attention = entry.op.plain in (_FUSED_ATTENTION, *SOFTMAXES) or _is_attention(entry.layer)
    waiting = list(filter(is_square, entry.operands)) if is_attention else []
    mask = None
    while waiting and len(waiting) < _MAX_MASK_SEARCH:
        value = waiting.pop(0)
        if is_mask(value):
            mask, waiting = value, []
        if (maker := value.maker) is None:
            continue
        if value is not mask:
            waiting += filter(is_square, maker.operands)
        elif maker.op.plain not in _TRIANGLES:
            # What picks the hidden entries is the last operand, as in `zeros.masked_fill(mask)`.
            waiting += [each for each in reversed(maker.operands) if is_mask(each)][:1]
    return mask


def _is_attention(layer: object) -> bool:
    return hasattr(layer, "num_heads")


def _help_for_samples(cause: OpRun, entry: OpRun) -> str:
    op, layer = cause.op, cause.layer
    if cause is not entry:
        return "use `repeat_interleave(n, dim=0)`, which keeps the copies of each sample together"
    if hasattr(layer, "batch_first"):
        name, flag = type(layer).__name__, layer.batch_first
        return (
            f"with `batch_first={flag}`, {name} takes the batch as dimension {int(not flag)} of "
            f"three; give it that layout, or make it with `batch_first={not flag}`"
        )
    if op.plain in RESHAPES:
        return _TRANSPOSE_FIRST
    if op.reduces or op.plain in (*SOFTMAXES, "normalize"):
        return "give it a `dim` that leaves out the batch's dimension"
    return ""


def _help_for_positions(cause: OpRun, entry: OpRun) -> str:
    op, layer = cause.op, cause.layer
    if _is_attention(layer):
        return f"pass a mask that is True at what is hidden: `{_ONES}.triu(1)`"
    if getattr(layer, "bidirectional", False):
        return "make the layer with `bidirectional=False`"
    if op.plain == _FUSED_ATTENTION:
        return (
            "pass `is_causal=True` and no mask, or a mask that is True at what may be seen: "
            f"`{_ONES}.tril()`"
        )
    if op.plain in SOFTMAXES and cause.operands[0].layout is Layout.PAIRS:
        return (
            "hide later positions first, with "
            f'`scores.masked_fill({_ONES}.triu(1), float("-inf"))`, '
            "and take the softmax over the last dimension"
        )
    if op.plain == "conv1d":
        return (
            "pad on the left only: `F.pad(x, (dilation * (kernel_size - 1), 0))`, and `padding=0`"
        )
    if op.plain in RESHAPES:
        return _TRANSPOSE_FIRST
    if op.plain in _NORMS:
        return "normalise each position over its own features, as `nn.LayerNorm(width)` does"
    if op.plain in ("mean", "sum"):
        return "sum only the positions so far, with `cumsum`"
    return ""
