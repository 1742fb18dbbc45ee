"""`padding-in-loss`: the loss sends gradients to positions that the model masks as padding."""

import functools
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import TermOrigin
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.attention import ATTENTION_OPS, hidden_keys
from autograd_diagnosis.recorders.loss_terms import CLASS_LOSSES, LossTerms
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Call, NodeRun, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import NodeRecord, WeakTable

MAX_LOOKS = 6  # A loss that is in order for this many steps is not looked at again.
_MAX_CHANCE = 0.01
_PACKS = ("pack_padded_sequence", "_pack_padded_sequence")
_MASKING_OPS = (*ATTENTION_OPS, "embedding", *_PACKS)


class Padding(NamedTuple):
    """The positions that one op hides."""

    site: Site
    hidden: Any  # An array of (batch, position).


class Comparison(NamedTuple):
    """An op that compares predictions with targets."""

    origin: TermOrigin
    predictions: NodeRecord
    targets: Tensor
    paddings: list[Padding]


class Counts(NamedTuple):
    """Positions of one batch. Those at the edge of the padding may have a real next token."""

    padded: float
    inner: float
    inner_with_filler: float  # Their target is that of the first inner position.
    inner_with_gradient: float
    real: float
    real_with_filler: float

    @property
    def shows_the_fault(self) -> bool:
        """One target all over the padding shows that these are the same positions."""
        has_filler = self.inner > 3 and self.inner_with_filler == self.inner and self.real > 0
        if not has_filler or self.inner_with_gradient <= self.inner / 2:
            return False
        return bool((self.real_with_filler / self.real) ** self.inner < _MAX_CHANCE)


class PaddingInLoss(EvidenceCheck):
    """Compares the model's padding masks with the gradient that leaves each loss."""

    kinds = (Kind.PADDING_IN_LOSS,)
    patience = MAX_LOOKS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._terms = context.check(LossTerms)
        self._steps = context.check(StepRecorder)
        self._paddings: deque[Padding] = deque(maxlen=3)
        self._unsorted: WeakTable[Tensor] = WeakTable()
        self._is_looking = True
        self._has_masks = False
        self._looks: Counter[TermOrigin] = Counter()  # Since the last one that showed the fault.
        self._seen: dict[TermOrigin, tuple[Site, Counts] | None] = {}  # In this step.
        self._compared: set[TermOrigin] = set()  # Passes are to measure their comparisons.
        self.wants_nodes = self._compared

    def wants(self, op: Op) -> bool:
        return op.is_loss or op.plain in (*_MASKING_OPS, "sort", "sub", "gather")

    def after_op(self, call: Call) -> None:
        if call.op.plain == "sort":  # Lengths are sorted before their sequences are packed.
            if call.operands[0].ndim == 1 and not call.operands[0].is_floating_point():
                self._unsorted.put(call.results[0], self.engine.copy(call.operands[0]))
        elif call.op.plain in _MASKING_OPS:
            is_training = self.collector.has_optimizer and self.engine.is_grad_enabled()
            self._has_masks |= is_training
            if is_training and self._is_looking and self.state.thread.backward is None:
                hidden = self._hidden_by(call)
                if hidden is not None and hidden.shape[0] > 1 and hidden.shape[1] > 2:
                    self._paddings.append(Padding(call.site, hidden))
        elif self._has_masks and call.records and len(call.operands) > 1:
            self._note_comparison(call)

    def node_finished(self, run: NodeRun) -> None:
        if run.record is None or run.backward.record is None:
            return
        if (comparison := run.record.check_data.pop(PaddingInLoss, None)) is None:
            return
        for (node, _), gradient in zip(run.node.next_functions, run.grad_inputs, strict=False):
            is_of_predictions = node and self.engine.record(node) is comparison.predictions
            if is_of_predictions and gradient is not None:
                self._measure(comparison, gradient)

    def backward_finished(self, backward: Backward) -> None:
        if backward.record is not None:
            self._paddings.clear()

    def before_step(self, step: OptimizerEvent) -> None:
        seen, self._seen = self._seen, {}
        for origin, fault in seen.items():
            self._looks[origin] = 0 if fault else self._looks[origin] + 1
            explain = functools.partial(self._explain, step, origin, *fault) if fault else None
            self.weigh(origin, {"padding": explain} if explain else {})
        self._is_looking = any(self._looks[each] <= MAX_LOOKS for each in seen)
        if not self._is_looking:
            self._compared.clear()

    def _hidden_by(self, call: Call) -> Any:
        if call.op.plain in _PACKS:
            return self._past_the_ends(call)
        if call.op.plain != "embedding":
            return hidden_keys(self.state, call)
        tokens, index = call.operands[0], call.argument("padding_idx", 2)
        if index is None or self.engine.storage(tokens) is None or tokens.ndim != 2:
            return None
        return self.state.workspace([tokens]).values(tokens) == index

    def _past_the_ends(self, call: Call) -> Any:
        """Lengths are always on the host, so this finds nothing for targets on a device."""
        sequences, lengths = call.operands[0], call.argument("lengths", 1)
        if id(lengths) in self._unsorted:
            lengths = self._unsorted.find(lengths)
        if isinstance(lengths, self.engine.tensor_type):
            lengths = self.engine.array(lengths)
        positions = np.arange(sequences.shape[1 if call.argument("batch_first", 2) else 0])
        return positions >= np.asarray(lengths)[:, None]

    def _note_comparison(self, call: Call) -> None:
        predictions, targets = call.operands[:2]
        if call.op.plain == "sub" and targets.requires_grad:
            predictions, targets = targets, predictions
        if targets.requires_grad or not targets.ndim or self.engine.storage(targets) is None:
            return
        origin, made_by = self._terms.origin_of(call.site), record_of(self.engine, predictions)
        if made_by is None or self._looks[origin] > MAX_LOOKS:
            return
        self._seen.setdefault(origin, None)
        if self._paddings:
            self._compared.add(origin)
            comparison = Comparison(origin, made_by, self.engine.copy(targets), [*self._paddings])
            for record in call.records:
                record.check_data[PaddingInLoss] = comparison

    def _measure(self, comparison: Comparison, gradient: Tensor) -> None:
        if self.engine.storage(gradient) is None:
            return
        space = self.state.workspace([gradient, comparison.targets])
        targets, has_gradient = space.values(comparison.targets), space.values(gradient) != 0
        if comparison.origin.site.op == "gather":
            has_gradient = has_gradient.any(-1)[..., None]
        elif comparison.origin.site.op in CLASS_LOSSES and has_gradient.ndim > targets.ndim:
            has_gradient = has_gradient.any(1)  # That is the axis of the classes.
        if tuple(has_gradient.shape) != tuple(targets.shape):
            return
        for padding in comparison.paddings:
            if getattr(padding.hidden, "device", None) != getattr(targets, "device", None):
                continue
            for padded, inner in _layouts(padding.hidden, tuple(targets.shape)):
                rows = targets.reshape(len(padded), -1)
                has_filler = (rows == rows[space.first(inner).reshape(1)]).all(1)
                is_trained = has_gradient.reshape(len(padded), -1).any(1)
                masks = padded, inner, inner & has_filler, inner & is_trained
                counts = [each.sum() * 1.0 for each in (*masks, ~padded, ~padded & has_filler)]
                note = functools.partial(self._note_counts, comparison.origin, padding.site)
                self._steps.read_later(counts, note)

    def _note_counts(self, origin: TermOrigin, mask: Site, numbers: list[Any]) -> None:
        if (counts := Counts(*numbers)).shows_the_fault:
            self._seen[origin] = mask, counts

    def _explain(
        self, step: OptimizerEvent, origin: TermOrigin, mask: Site, counts: Counts, steps: int
    ) -> Diagnosis:
        help = "keep one loss for each position, and average only over the real ones"
        if origin.site.op in CLASS_LOSSES:
            help = "set the targets at the padded positions to -100, which the loss ignores"
        elif origin.site.op not in ("sub", "gather"):
            help = 'pass `reduction="none"`, and average only over the real positions'
        return self.diagnose(
            Kind.PADDING_IN_LOSS,
            "the loss counts positions that the model masks as padding",
            origin.site,
            "the padded positions get a gradient here",
            help=help,
            notes=[
                f"{counts.padded:.0f} of the {counts.padded + counts.real:.0f} positions of one "
                "batch were padding, with one and the same target",
                f"the model was trained to predict it in {self.steps_of(step, steps)}",
            ],
            others=[self.spans.span(mask, Role.STEP, "they are masked here")],
        )


def _layouts(hidden: Any, shape: tuple[int, ...]) -> Iterator[tuple[Any, Any]]:
    """Yield the padded and the inner padded positions, in each order that fits the targets."""
    batch, length = hidden.shape
    inner = hidden & True
    inner[:, :-1] &= hidden[:, 1:]
    # Padding lies at an end of its row, unlike the tokens that masked-token prediction hides.
    inner &= hidden[:, :1] | hidden[:, -1:]
    for kept in (length, length - 1):  # A next-token loss leaves out the last position.
        is_flat = shape[0] == batch * kept
        if is_flat or shape[:2] == (batch, kept):
            yield hidden[:, :kept].reshape(-1), inner[:, :kept].reshape(-1)
        if is_flat or shape[:2] == (kept, batch):
            yield hidden[:, :kept].T.reshape(-1), inner[:, :kept].T.reshape(-1)
