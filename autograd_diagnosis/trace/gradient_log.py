"""Follows gradients from the pass that makes them until a step applies them or they are cleared.

It fills the passes and the outsiders of each step's record.
"""

from dataclasses import dataclass, replace

from autograd_diagnosis.history.record import OutsiderRecord, PassRecord
from autograd_diagnosis.trace.engine import Tensor, is_all_zero
from autograd_diagnosis.trace.events import Backward, Call, Clearing, OptimizerEvent
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable, now

MAX_PASSES = 256  # Of the passes that wait for one step, the latest are kept.


@dataclass(eq=False)
class _Waiting:
    """A pass whose gradients no step has applied yet."""

    record: PassRecord
    time: int
    leaves: set[LeafRecord]
    uncleared: set[LeafRecord]  # Those of its leaves that are in an optimizer, until cleared.
    outside: set[LeafRecord]  # The others, until cleared. Their optimizer may not be known yet.
    is_consumed: bool  # A hook has got its gradients, or they have a graph of their own.


@dataclass
class _Applied:
    """The gradients that one optimizer has applied, and that nobody has cleared since."""

    leaves: set[LeafRecord]
    time: int
    has_met_a_pass: bool = False  # A backward pass has begun since the step.


@dataclass
class _Outsider:
    """A leaf that has got a gradient while it was in no optimizer."""

    since: int
    got_gradient: bool = True
    steps_with_gradient: int = 0
    is_gradient_requested: bool = False


class GradientLog(Recorder):
    """Knows which gradients were applied, read, cleared or left in place."""

    level = Level.STEPS
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._waiting: list[_Waiting] = []
        self._unclaimed: list[_Waiting] = []  # These have reached no known optimizer's weights.
        self._discarded: list[_Waiting] = []
        self._inner_leaves: set[LeafRecord] = set()
        self._applied: WeakTable[_Applied] = WeakTable()  # By optimizer.
        self._outsiders: WeakTable[_Outsider] = WeakTable()
        self._step_began_at = 0  # It is 0 between steps.

    def last_step(self, optimizer: object) -> tuple[int, set[LeafRecord]]:
        """Return when an optimizer last stepped, and whose gradients are still there from then."""
        applied = self._applied.find(optimizer)
        return (0, set()) if applied is None else (applied.time, applied.leaves)

    def after_op(self, call: Call) -> None:
        if call.op.aliases or call.name == "step":
            return
        if call.name == "grad":
            self._note_request(call)
        elif call.name == "set_grad":
            self._forget_applied(self.state.leaves.find(call.operands[0]), is_replaced=True)
        elif self._waiting or (call.written and self._applied):
            self._note_op(call)

    def backward_started(self, backward: Backward) -> None:
        for _, applied in self._applied.pairs() if backward.accumulates else ():
            if applied.leaves and not applied.has_met_a_pass:
                # The program or the optimizer may have zeroed them in a way that makes no event.
                gradients = (getattr(leaf.tensor, "grad", None) for leaf in applied.leaves)
                if all(each is None or is_all_zero(self.engine, each) for each in gradients):
                    applied.leaves.clear()
            applied.has_met_a_pass = True

    def backward_finished(self, backward: Backward) -> None:
        for tensor, gradient in backward.arrivals:
            if gradient is not None and (backward.accumulates or not self.engine.grad_fn(tensor)):
                leaf = self.state.leaf(tensor)
                if not leaf.is_in_optimizer:
                    self._note_outsider(tensor, backward)
                if backward.accumulates:
                    self._inner_leaves.add(leaf)
        if backward.record is None:
            return
        leaves, self._inner_leaves = self._inner_leaves, set()
        # An optimizer that calls its closure again reads those gradients itself.
        if not (self._step_began_at and self.state.thread.step_depth):
            is_consumed = backward.has_run_hooks or backward.builds_graph
            uncleared = {leaf for leaf in leaves if leaf.is_in_optimizer}
            waiting = _Waiting(
                backward.record, backward.serial, leaves, uncleared, leaves - uncleared, is_consumed
            )
            passes = self._waiting if uncleared else self._unclaimed
            passes[:] = [*passes[-MAX_PASSES:], waiting]

    def parameters_held(self, event: OptimizerEvent) -> None:
        """The passes from before an optimizer was built were not meant for it."""
        self._forget_outside({leaf for _, leaf in event.parameters})

    def gradients_cleared(self, clearing: Clearing) -> None:
        for _, applied in self._applied.pairs():
            applied.leaves.difference_update(clearing.leaves)
        self._forget_outside(set(clearing.leaves))
        for each in list(self._waiting):
            each.uncleared.difference_update(clearing.leaves)
            if each.uncleared:
                continue
            self._waiting.remove(each)
            if not each.is_consumed:
                each.record.cleared_at = clearing.site
                self._discarded = [*self._discarded[-MAX_PASSES:], each]
                clearing.discarded_passes.append(_with_weights(replace(each.record), each))

    def before_step(self, step: OptimizerEvent) -> None:
        self._step_began_at = now()
        own = {leaf for _, leaf in step.parameters}
        step.record.passes = [each.record for each in self._take_waiting(own)]
        if self._discarded:
            discarded = [each for each in self._discarded if each.leaves & own]
            self._discarded = [each for each in self._discarded if each not in discarded]
            step.record.discarded_passes = [_with_weights(each.record, each) for each in discarded]
        is_idle = not (step.record.passes or step.record.discarded_passes)
        if is_idle and self._waiting and all(each.grad is None for each, _ in step.parameters):
            # The last pass was meant for this optimizer, and has missed its weights.
            self._waiting.pop()
        if self._outsiders:
            step.record.outsiders = self._outsider_records()

    def after_step(self, step: OptimizerEvent) -> None:
        # An optimizer may itself accumulate, and write only in every few of its steps.
        since = self._step_began_at if step.record.is_traced else -1
        leaves = {
            leaf
            for tensor, leaf in step.parameters
            if leaf.written_at > since and tensor.grad is not None
        }
        self._applied.put(step.optimizer, _Applied(leaves, now()))
        self._step_began_at = 0

    def step_skipped(self, step: OptimizerEvent) -> None:
        """The loss scaler has read the gradients, so they are not lost."""
        own = {leaf for _, leaf in step.parameters}
        step.record.passes = [each.record for each in self._take_waiting(own)]

    def _take_waiting(self, leaves: set[LeafRecord]) -> list[_Waiting]:
        # An optimizer that was built before the watch began is first seen at its step.
        taken = [
            each
            for each in (*self._unclaimed, *self._waiting)
            if not (each.uncleared.isdisjoint(leaves) and each.outside.isdisjoint(leaves))
        ]
        self._waiting = [each for each in self._waiting if each not in taken]
        self._unclaimed = [each for each in self._unclaimed if each not in taken]
        return taken

    def _forget_outside(self, leaves: set[LeafRecord]) -> None:
        for each in (*self._unclaimed, *self._waiting):
            each.outside -= leaves
        self._unclaimed = [each for each in self._unclaimed if each.outside]

    def _note_op(self, call: Call) -> None:
        if self._waiting and (call.op.exits or call.name == "__bool__"):
            self._waiting[-1].record.was_judged = True
        for operand in call.operands:
            storage = self.state.known_storage(operand)
            if storage is None or storage.gradient_of is None:
                continue
            is_write = call.has_written(operand)
            if is_write:
                self._forget_applied(storage.gradient_of, is_replaced=call.op.fills)
            for each in self._waiting:
                if storage.gradient_of in each.leaves:
                    each.record.was_read |= not is_write
                    each.record.was_clipped = is_write

    def _forget_applied(self, leaf: LeafRecord | None, is_replaced: bool) -> None:
        """A program that sets a gradient, or scales it right after a step, means to keep that."""
        for _, applied in self._applied.pairs():
            if leaf is not None and (is_replaced or not applied.has_met_a_pass):
                applied.leaves.discard(leaf)

    def _note_request(self, call: Call) -> None:
        """The program reads `.grad`. Outside an optimizer, it wants that for an input."""
        leaf = self.state.leaves.find(call.operands[0])
        if leaf is not None and leaf.is_in_optimizer:
            return
        outsider = self._outsiders.find(call.operands[0])
        if outsider is not None and not outsider.is_gradient_requested:
            outsider.is_gradient_requested = self.spans.is_direct(call.site)
        for each in self._waiting if call.result is not None else ():
            each.record.was_read |= leaf is None or leaf in each.leaves

    def _note_outsider(self, tensor: Tensor, backward: Backward) -> None:
        outsider = self._outsiders.find(tensor)
        outsider = outsider or self._outsiders.put(tensor, _Outsider(backward.serial))
        outsider.got_gradient = True
        outsider.is_gradient_requested |= not backward.accumulates

    def _outsider_records(self) -> list[OutsiderRecord]:
        records = []
        for tensor, outsider in self._outsiders.pairs():
            leaf = self.state.leaf(tensor)
            if leaf.is_in_optimizer:
                self._outsiders.discard(tensor)
            elif tensor.requires_grad:
                outsider.steps_with_gradient += outsider.got_gradient
                record = OutsiderRecord(
                    tensor,
                    self.state.extras.is_parameter(tensor),
                    outsider.got_gradient,
                    outsider.steps_with_gradient,
                    outsider.is_gradient_requested,
                    is_updated_by_hand=leaf.written_at > outsider.since,
                )
                records.append(record)
            outsider.got_gradient = False
        return records


def _with_weights(record: PassRecord, waiting: _Waiting) -> PassRecord:
    """Put the weights into a record that the log no longer keeps."""
    leaves = sorted(waiting.leaves, key=lambda leaf: leaf.made_at)
    tensors = (leaf.tensor for leaf in leaves if leaf.is_in_optimizer)
    record.weights = [each for each in tensors if each is not None]
    record.was_applied_by_hand = any(leaf.written_at > waiting.time for leaf in leaves)
    return record
