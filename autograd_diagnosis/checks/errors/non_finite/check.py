"""Looks at each result and each gradient, and hands what is not finite to the sinks."""

from collections.abc import Sequence
from functools import partial

from autograd_diagnosis.checks.errors.non_finite.backward import GradientTaints, PassTaints
from autograd_diagnosis.checks.errors.non_finite.forward import (
    Earlier,
    ForwardTaints,
    is_safe_number,
)
from autograd_diagnosis.checks.errors.non_finite.sinks import Sinks
from autograd_diagnosis.checks.errors.non_finite.taint import Taints
from autograd_diagnosis.checks.errors.non_finite.untraced import UntracedGradients
from autograd_diagnosis.checks.errors.non_finite.uses import NonFiniteUses
from autograd_diagnosis.explain.nodes import node_values
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.backlog import Backlog, detached_call, detached_run
from autograd_diagnosis.recorders.loss_terms import LossTerms
from autograd_diagnosis.source.sites import Locals
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor, is_tracked_leaf, shares_storage
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import (
    Backward,
    Call,
    Clearing,
    CompiledCall,
    Failure,
    NodeRun,
    OptimizerEvent,
    Receipt,
    Reduction,
)
from autograd_diagnosis.trace.graph import record_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.tables import WeakTable


class NonFinite(Check):
    """Follows each NaN and inf from the op that made it to where it does harm."""

    kinds = (Kind.NAN_FORWARD, Kind.NAN_GRADIENT)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.check(LossTerms)
        self._backlog = context.check(Backlog)
        self._forward = ForwardTaints(self.state)
        self._tainted = self._forward.tainted
        self._gradients = GradientTaints(self.state, self._forward)
        self._sinks = Sinks(self, self._forward)
        self._uses = NonFiniteUses(self, self._forward, self._sinks)
        self.untraced = UntracedGradients(self.engine, self._forward, self._sinks)
        # For each write that is under way, the old values and the non-finite operands.
        self._writes: WeakTable[tuple[Earlier, list[Tensor]]] = WeakTable()

    def wants(self, op: Op) -> bool:
        return op.name not in ("grad", "set_grad")

    def before_write(self, call: Call) -> None:
        if call.targets:
            earlier = self._forward.before_write(call)
            self._writes.put(call, (earlier, self._uses.note(call) if self._tainted else []))

    def after_write(self, call: Call) -> None:
        earlier, bad_operands = self._writes.find(call) or ({}, [])
        self._writes.discard(call)
        if call.op.can_replace_nan or call.op.fills:
            self._sinks.shards_repaired(call)
        written = [each for each in call.written if not self._has_stayed_finite(call, each)]
        finite = self._forward.are_finite(written)
        for tensor, is_finite in zip(written, finite, strict=True):
            if not is_finite or self._tainted:
                self._note_written(call, tensor, is_finite, earlier)
        are_new_finite = self._check_new(call, call.results[len(call.written) :])
        if bad_operands and ((all(finite) and are_new_finite) or call.op.can_replace_nan):
            self._uses.note_finite_result(call, bad_operands)

    def after_op(self, call: Call) -> None:
        if call.targets:
            return
        results = call.results
        if self._backlog.entries or (results and not results[0].is_cpu):
            if self._backlog.can_take(call):
                self._put_off(call)
                return
            if not all(each.is_cpu for each in (*call.operands, *results)):
                self._backlog.flush()
        if self._tainted:
            self._examine_op(call)
        elif not call.op.stays_finite:
            self._check_new(call, results)

    def _put_off(self, call: Call) -> None:
        new = [each for each in call.results if self._has_new_values(call, each)]
        examine = partial(self._examine_op, detached_call(self.engine, call))
        self._backlog.add(new, [*call.operands, *new], examine)

    def _examine_op(self, call: Call, is_finite: bool | None = None) -> None:
        """`is_finite` is what is known of the results."""
        op = call.op
        bad_operands = self._uses.note(call) if self._tainted else ()
        if op.exposes_memory:
            self._forward.forget_garbage(call.operands[0])
        elif not op.stays_finite or (
            self._tainted and any(map(self._forward.taints_of, call.operands))
        ):
            if is_finite is False and len(call.results) == 1:
                is_finite = not self._explain_new(call, call.results[0], 0)
            else:
                is_finite = is_finite or self._check_new(call, call.results)
            if is_finite and bad_operands:
                self._uses.note_finite_result(call, bad_operands)

    def op_failed(self, call: Call, error: EngineError) -> None:
        if self._tainted and not call.targets:
            self._uses.note(call)

    def backward_started(self, backward: Backward) -> None:
        in_pass, engine = PassTaints.of(backward), self.engine
        if backward.outer is not None:
            outer = PassTaints.of(backward.outer)
            in_pass.is_scaled, in_pass.loss = outer.is_scaled, outer.loss
            return
        self._sinks.backward_started(backward)
        self._forward.numbers.clear()
        records = [record_of(engine, root) for root in backward.roots]
        in_pass.is_scaled = any(r and actor_at(r.site) is Actor.LOSS_SCALER for r in records)
        for root in backward.roots:
            if not engine.is_finite(root):
                self.collector.saw_non_finite = True
                in_pass.loss += self._loss_taints(backward, root, in_pass.is_scaled)
        for root, gradient in zip(backward.roots, backward.gradients, strict=False):
            node = engine.grad_fn(root)
            if node is not None and gradient is not None and not engine.is_finite(gradient):
                in_pass.send(node, self._forward.of(gradient, backward.site))

    def node_finished(self, run: NodeRun) -> None:
        for gradient in run.grad_inputs:
            if gradient is not None and not gradient.is_cpu:
                if self._put_off_node(run):
                    return
                break
        if self._backlog.entries:
            self._backlog.flush()
        self._examine_node(run)

    def _put_off_node(self, run: NodeRun) -> bool:
        """Say whether the backlog has taken a node."""
        saved = run.saved(self.engine)
        made = [each for each in run.grad_inputs if each is not None]
        held = [*made, *saved, *(each for each in run.grad_outputs or () if each is not None)]
        if not self._backlog.can_hold(held):
            return False
        self._backlog.add(made, held, partial(self._examine_node, detached_run(run, saved)))
        return True

    def _examine_node(self, run: NodeRun, is_finite: bool = False) -> None:
        """With `is_finite`, the node's gradients are already known to be finite."""
        if is_finite:
            return
        engine, record = self.engine, run.record
        is_fed = run.backward.check_data[PassTaints].sent or self._tainted
        if is_fed and self._has_tainted_input(run):
            given = None
        elif record is not None and op_named(record.site.op).stays_finite and not record.parent:
            return
        else:
            # What a node only passes on, as a view's does, is looked at where it is used.
            given = run.grad_outputs[0] if run.grad_outputs else None
        unsure = []
        for gradient in run.grad_inputs:
            if gradient is None or gradient is given:
                continue
            is_view = given is not None and gradient._base is not None
            if is_view and (gradient._base is given or shares_storage(engine, gradient, given)):
                continue
            if not (gradient.is_cpu and engine.is_finite(gradient)):
                unsure.append(gradient)
        if unsure and not all(finite := self.state.are_finite(unsure)):
            non_finite = [each for each, ok in zip(unsure, finite, strict=True) if not ok]
            self._explain_gradients(run, non_finite)

    def _explain_gradients(self, run: NodeRun, non_finite: list[Tensor]) -> None:
        kept = self.collector.kept_locals
        for position, gradient in enumerate(run.grad_inputs):
            if any(gradient is each for each in non_finite):
                values = kept.keep(Locals(values=node_values(self.engine, run))) if kept else None
                self._gradients.explain(run, position, values)
                # The leaves of a reentrant checkpoint only hand their gradients to the outer pass.
                self._sinks.gradients_repaired([gradient])

    def values_received(self, receipt: Receipt) -> None:
        if not self.engine.is_finite(receipt.tensor):
            self._forward.receipt = self.state.period, receipt.site
            if (run := self.state.thread.run) is not None:
                PassTaints.of(run.backward).receivers.add(run.node)

    def before_reduction(self, reduction: Reduction) -> None:
        """A NaN that this rank has made may end up in another rank's shard alone."""
        backward = reduction.backward
        finite = self.state.are_finite([gradient for _, gradient in reduction.gradients])
        for (shard, gradient), is_finite in zip(reduction.gradients, finite, strict=True):
            if not is_finite:
                known = self._sinks.taints_reduced_into(shard)
                taints = self._gradients.arrived(backward, shard, gradient, known)
                PassTaints.of(backward).reduced[id(shard)] = taints

    def backward_finished(self, backward: Backward) -> None:
        engine, in_pass = self.engine, PassTaints.of(backward)
        if backward.outer is not None and engine.is_distributed():
            # The outer pass may be the one that reduces these gradients.
            PassTaints.of(backward.outer).sent.update(in_pass.sent)
        has_spread = False
        gradients = [gradient for _, gradient in backward.arrivals if gradient is not None]
        finite = iter(self.state.are_finite(gradients))
        for tensor, gradient in backward.arrivals:
            taints = in_pass.reduced.get(id(tensor)) or self._sinks.taints_reduced_into(tensor)
            if gradient is not None and not next(finite):
                taints = self._gradients.arrived(backward, tensor, gradient, taints)
            elif gradient is not None and not taints:
                self._sinks.gradient_is_finite(tensor)
            if taints:
                has_spread = self.collector.saw_non_finite = True
                if not in_pass.is_scaled:
                    self._sinks.gradient_arrived(backward, tensor, gradient, taints)
        if in_pass.loss and backward.outer is None and not has_spread:
            self._sinks.loss_did_not_spread(backward, in_pass.loss)

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        in_pass = PassTaints.of(backward)
        if error.problem is Problem.NAN_IN_ANOMALY_MODE and (in_pass.loss or in_pass.newest):
            victim = "the loss" if in_pass.loss else ""
            diagnosis = self._sinks.explain(in_pass.loss or in_pass.newest, victim, backward.site)
            self.collector.explain(error.exception, diagnosis)

    def gradients_cleared(self, clearing: Clearing) -> None:
        self._sinks.gradients_cleared(clearing.leaves)

    def after_step(self, step: OptimizerEvent) -> None:
        self._sinks.step_taken(step)
        self._sinks.program_went_on()

    def after_scaled_step(self, step: OptimizerEvent) -> None:
        self._sinks.scaler_stepped(step, self._taints_of_gradients(step))

    def program_failed(self, failure: Failure) -> None:
        self._uses.program_failed(failure.statements)

    def program_ended(self) -> None:
        self._sinks.program_ended()

    def _taints_of_gradients(self, step: OptimizerEvent) -> Taints:
        gradients = [tensor.grad for tensor, _ in step.parameters] if self._tainted else []
        tainted = (each for each in gradients if each is not None and self._forward.taints_of(each))
        gradient = next((each for each in tainted if not self.engine.is_finite(each)), None)
        return () if gradient is None else self._forward.taints_of(gradient)

    def _check_new(self, call: Call, results: Sequence[Tensor]) -> bool:
        """Say whether a call's new results are finite. Those that are not get their taints."""
        if len(results) == 1:  # Most ops have one, and every call counts here.
            result = results[0]
            if not self._has_new_values(call, result) or self.engine.is_finite(result):
                return True
            return not self._explain_new(call, result, 0)
        lanes = [lane for lane, result in enumerate(results) if self._has_new_values(call, result)]
        finite = self.state.are_finite([results[lane] for lane in lanes])
        has_made_some = False
        for lane, is_finite in zip(lanes, finite, strict=True):
            has_made_some |= not is_finite and self._explain_new(call, results[lane], lane)
        return not has_made_some

    def _has_new_values(self, call: Call, result: Tensor) -> bool:
        op = call.op
        if call.operands and result is call.operands[0]:  # `to` may have had nothing to do.
            return False
        # A view has no values of its own, and may be vast, as after `expand`.
        may_be_alias = result._base is not None or op.aliases or op.makes_leaf
        if may_be_alias and self._is_alias(call, result):
            return False
        record = self.state.known_storage(result) if op.shares_with_numpy else None
        return record is None or not record.is_borrowed  # The program has not read that yet.

    def _is_alias(self, call: Call, result: Tensor) -> bool:
        for operand in call.operands:
            if result._base is operand or shares_storage(self.engine, result, operand):
                return True
        return False

    def _explain_new(self, call: Call, result: Tensor, lane: int) -> bool:
        """Give a non-finite result its taints. Say whether its values are indeed new."""
        if self._is_alias(call, result):
            return False
        if call.custom_function is not None:
            record = self.state.known_storage(result)
            if record is None or record.last_write is None:  # Only a kernel can have filled it.
                self._forward.forget_garbage(result)
            if self._forward.taints_of(result):  # The ops inside the Function have explained it.
                return True
        if isinstance(call, CompiledCall) and self._forward.taints_of(result):
            return True  # An eager run of it has explained it.
        self._forward.explain(call, result, lane, {})
        return True

    def _has_stayed_finite(self, call: Call, target: Tensor) -> bool:
        """Only the assigned values are looked at, or filling a buffer would be quadratic."""
        if call.name != "__setitem__" or self._forward.taints_of(target):
            return False
        value: Tensor = call.args[-1]
        if any(value is operand for operand in call.operands):
            return bool(value.dtype == target.dtype) and self.engine.is_finite(value)
        return is_safe_number(value)

    def _note_written(self, call: Call, tensor: Tensor, is_finite: bool, earlier: Earlier) -> None:
        """Mend the taints of a written tensor, or add to them."""
        engine, forward = self.engine, self._forward
        before = forward.taints_of(tensor)
        if is_finite and not before:
            return
        owner = tensor if tensor._base is None else tensor._base
        storage = self.state.known_storage(tensor)
        leaf = None if storage is None else storage.leaf
        if is_tracked_leaf(engine, owner):
            leaf = self.state.leaf(owner)
        if is_finite:
            if forward.mend(tensor) and leaf is not None:
                self._sinks.parameter_mended(leaf)
            return
        # An inf that a parameter was made with, such as the log of a zero, may stay.
        old_infs = {taint.origin for taint in before if not taint.is_nan}
        if earlier.get(id(tensor)) is None and forward.fills_a_table(call):
            taints = forward.pass_on_to_table(call)
        else:
            lane = next(lane for lane, target in enumerate(call.targets) if target is tensor)
            taints = forward.explain(call, tensor, lane, earlier)
        if leaf is not None:
            new = tuple(taint for taint in taints if taint.is_nan or taint.origin not in old_infs)
            self._sinks.parameter_written(leaf, new, call)

    def _has_tainted_input(self, run: NodeRun) -> bool:
        in_pass: PassTaints = run.backward.check_data[PassTaints]
        if in_pass.loss or run.node in in_pass.sent:
            return True
        given = [each for each in run.grad_outputs or () if each is not None]
        return any(map(self._forward.taints_of, [*given, *run.saved(self.engine)]))

    def _loss_taints(self, backward: Backward, root: Tensor, is_scaled: bool) -> Taints:
        """Return the origins that count as a bad loss. A mask in a non-scalar output does not."""
        # `jacobian` and its like give `grad()` an output's elements one by one.
        is_loss = root.numel() == 1 and (
            backward.accumulates or self.spans.is_direct(backward.site)
        )
        return tuple(
            taint
            for taint in self._forward.of(root, backward.site)
            if (is_loss or not taint.is_deliberate)
            and actor_at(taint.origin.site) is not Actor.LOSS_SCALER
            and not (is_scaled and taint.origin.is_gradient)  # That is a gradient penalty.
        )
