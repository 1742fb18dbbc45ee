"""Finds a causal model whose targets are its own input tokens, or those two positions on."""

import functools
from collections import deque
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import TermOrigin
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.attention import ATTENTION_OPS, is_causal
from autograd_diagnosis.recorders.loss_terms import CLASS_LOSSES, LossTerms, ignore_index
from autograd_diagnosis.recorders.shifted_targets import count_matches
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent, tensors_in
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import WeakTable

_MIN_TARGETS = 8


@dataclass
class Match:
    """What one step has shown of a loss's targets."""

    is_aligned: bool  # A causal model has computed each prediction at its own input's position.
    shift: int | None = None  # The targets are the input tokens, this many positions on.
    targets: int = 0


class UnshiftedTargets(EvidenceCheck):
    """Compares a loss's targets with the embedded tokens, until one step shows them in order.

    An autoencoder's targets are its inputs too. So from the first match on, the ops are followed
    to see whether the model is causal, and whether it keeps the positions apart.
    """

    kinds = (Kind.LOSS_INPUT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._terms = context.check(LossTerms)
        self._steps = context.check(StepRecorder)
        self._tokens: deque[Tensor] = deque(maxlen=4)
        self._in_order: set[TermOrigin] = set()
        self._matches: dict[TermOrigin, Match] = {}
        self._losses = 0  # In this step.
        self._suspects: set[TermOrigin] = set()
        self._aligned: WeakTable[tuple[int, int]] = WeakTable()  # With the shape of the tokens.
        self._is_causal = False

    def wants(self, op: Op) -> Gate:
        return op.plain in ("embedding", *CLASS_LOSSES) or self._suspects

    def after_op(self, call: Call) -> None:
        name = call.op.plain
        if name == "embedding" and self.engine.storage(tokens := call.operands[0]) is not None:
            is_training = self.collector.has_optimizer and self.engine.is_grad_enabled()
            if is_training and tokens.ndim == 2 and not tokens.is_floating_point():
                self._tokens.append(tokens)
                if self._suspects:
                    self._aligned.put(call.results[0], tuple(tokens.shape))
        elif name in CLASS_LOSSES and self._tokens and call.records:
            self._compare(call)
        elif self._suspects:
            self._follow(call)

    def backward_finished(self, backward: Backward) -> None:
        if backward.record is not None:
            self._tokens.clear()

    def before_step(self, step: OptimizerEvent) -> None:
        matches, self._matches = self._matches, {}
        # Further heads may predict further tokens, beside the next one.
        is_alone = self._losses <= len(step.record.passes)
        for origin, match in matches.items():
            is_wrong = match.shift == 0 or (match.shift == 2 and is_alone)
            if is_wrong and origin not in self._suspects:
                self._suspects.add(origin)
            elif is_wrong and match.is_aligned and origin.was_reached:
                explain = functools.partial(self._explain, step, origin, match)
                self.weigh(origin, {match.shift: explain}, unseen=1)
            else:
                self._in_order.add(origin)
                self._suspects.discard(origin)
                self.refute(origin)
        self._losses, self._is_causal = 0, False

    def _compare(self, call: Call) -> None:
        self._losses += 1
        origin, targets = self._terms.origin_of(call.site), call.argument("target", 1)
        if origin in self._in_order or self.engine.storage(targets) is None:
            return
        is_aligned = self._is_causal and id(call.operands[0]) in self._aligned
        match = self._matches.setdefault(origin, Match(is_aligned))
        for tokens in () if targets.is_floating_point() else self._tokens:
            space = self.state.workspace([targets, tokens])
            inputs, values = space.values(tokens), space.values(targets)
            for is_time_first in (False, True):
                counts = count_matches(inputs, values, ignore_index(call), is_time_first)
                if counts:
                    self._steps.read_later(counts, functools.partial(_note_shift, match))

    def _follow(self, call: Call) -> None:
        if call.op.plain in ATTENTION_OPS and not self._is_causal:
            self._is_causal = is_causal(self.state, call)
        found = [(x, shape) for x in call.operands if (shape := self._aligned.find(x))]
        if not found or _skips_positions(call):
            return
        recurrent = self._recurrent_module(call)
        self._is_causal |= recurrent is not None and not recurrent.bidirectional
        for operand, shape in found:
            for result in call.results:
                # An engine may run a recurrent layer one position at a time.
                if recurrent or (
                    _has_positions(operand, *shape) and _has_positions(result, *shape)
                ):
                    self._aligned.put(result, shape)

    def _recurrent_module(self, call: Call) -> Any:
        variables = next((frame.f_locals for frame in call.sites.module_frames(call.frame)), {})
        module = variables.get("self")
        inputs = tensors_in(variables.get("args", ()), self.engine.tensor_type)
        # A decoder that gets the tokens only through its first state has to remember them.
        reads_tokens = bool(inputs) and id(inputs[0]) in self._aligned
        is_recurrent = isinstance(module, self.state.extras.api.nn.RNNBase)
        return module if is_recurrent and reads_tokens else None

    def _explain(
        self, step: OptimizerEvent, origin: TermOrigin, match: Match, count: int
    ) -> Diagnosis:
        what, label = "not shifted, so the model learns to copy its input", "its own input token"
        help = "compare `logits[:, :-1]` with `tokens[:, 1:]`"
        if match.shift:
            what, label = "shifted twice, so the model skips a token", "the token two positions on"
            help = "shift only once: a model that shifts its labels itself takes them unshifted"
        return self.diagnose(
            Kind.LOSS_INPUT,
            f"the targets of a causal model are {what}",
            origin.site,
            f"each position's target is {label}",
            help=help,
            notes=[f"that held for all {match.targets} targets, in {self.steps_of(step, count)}"],
        )


def _note_shift(match: Match, numbers: list[Any]) -> None:
    """The right shift wins, whichever embedding or pass has shown it."""
    for shift in (1, 0, 2):
        used, differing = numbers[2 * shift : 2 * shift + 2]
        if match.shift != 1 and not differing and used >= (1 if shift == 1 else _MIN_TARGETS):
            match.shift, match.targets = shift, round(used)
            return


def _has_positions(tensor: Tensor, first: int, second: int) -> bool:
    if getattr(tensor, "is_nested", False) or tensor.ndim < 2:
        return False
    sizes = [(first, second), (first - 1, second), (first, second - 1)]
    shape = tuple(tensor.shape)
    return any(shape[0] == a * b or (len(shape) > 2 and {a, b} <= set(shape)) for a, b in sizes)


def _skips_positions(call: Call) -> bool:
    """After `logits[:, 1:]`, a prediction's index is no longer that of its input."""
    index = call.args[1] if call.name == "__getitem__" else ()
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(each, slice) and each.start not in (None, 0) for each in parts)
