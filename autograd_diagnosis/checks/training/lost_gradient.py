"""`lost-gradient`: a backward pass's gradients are cleared, and none of them was used."""

import ast
import functools
from collections import Counter
from dataclasses import dataclass, field

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.check import Context
from autograd_diagnosis.trace.engine import is_all_zero
from autograd_diagnosis.trace.events import Backward, Call, Clearing, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, listed, weights
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable

MAX_WAITING = 64
# A program that skips bad batches loses a pass now and then, but not before nearly every step.
MIN_SHARE_OF_STEPS = 0.8


@dataclass(eq=False)
class Pass:
    """A backward pass whose gradients no step has applied yet."""

    site: Site
    time: int
    leaves: set[LeafRecord]
    uncleared: set[LeafRecord]  # Those of its leaves that an optimizer holds, until cleared.
    is_read: bool = False  # An op has read one of its gradients.
    is_looked_at: bool = False  # The program has asked for a `.grad`, or has tested a tensor.
    is_clipped: bool = False  # The last op on its gradients has written them.
    cleared_at: Site | None = None


@dataclass
class Steps:
    """The steps of one optimizer, and for each clearing call those that it has robbed."""

    count: int = 0
    robbed: Counter[object] = field(default_factory=Counter)


class LostGradient(EvidenceCheck):
    """Follows each pass until a step applies one of its gradients, or all are cleared."""

    kinds = (Kind.LOST_GRADIENT,)
    wants_ops_with_nodes = False
    patience = 1  # An epoch's last step may have only one batch to accumulate.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._waiting: list[Pass] = []
        self._lost: list[Pass] = []
        self._inner_leaves: set[LeafRecord] = set()
        self._steps: WeakTable[Steps] = WeakTable()  # By optimizer.
        self._is_in_step = False  # An optimizer may call its closure again, and read the gradients.

    def after_op(self, call: Call) -> None:
        if not self._waiting or call.op.aliases or call.name == "step":
            return
        if call.name == "__bool__":
            self._waiting[-1].is_looked_at = True
        elif call.name == "grad":
            self._note_getter(call)
        elif call.name != "set_grad":
            for operand in call.operands:
                storage = self.state.known_storage(operand)
                if storage is not None and storage.gradient_of is not None:
                    self._note_use(storage.gradient_of, call.has_written(operand))

    def backward_finished(self, backward: Backward) -> None:
        if not backward.accumulates or (self._is_in_step and self.state.thread.step_depth):
            return
        arrived = [tensor for tensor, gradient in backward.arrivals if gradient is not None]
        self._inner_leaves.update(map(self.state.leaf, arrived))
        if backward.outer is None:
            leaves, self._inner_leaves = self._inner_leaves, set()
            held = {leaf for leaf in leaves if leaf.is_in_optimizer}
            # A hook gets the gradients as they pass, and a graph of them is there to be used.
            if held and not backward.has_run_hooks and not backward.builds_graph:
                self._waiting = self._waiting[-MAX_WAITING:]
                self._waiting.append(Pass(backward.site, backward.serial, leaves, held))

    def gradients_cleared(self, clearing: Clearing) -> None:
        for each in list(self._waiting):
            each.uncleared.difference_update(clearing.leaves)
            if each.uncleared:
                continue
            self._waiting.remove(each)
            each.cleared_at = clearing.site
            self._lost = [*self._lost[-MAX_WAITING:], each]
            if clearing.optimizer is not None:
                self._weigh_idle_optimizer(clearing.optimizer, each)

    def before_step(self, step: OptimizerEvent) -> None:
        self._is_in_step = True
        self.refute(("idle", step.identity))
        steps = self._steps.find(step.optimizer) or self._steps.put(step.optimizer, Steps())
        steps.count += 1
        held = {leaf for _, leaf in step.parameters}
        applied = [each for each in self._waiting if each.uncleared & held]
        self._waiting = [each for each in self._waiting if each not in applied]
        lost = [each for each in self._lost if each.leaves & held]
        self._lost = [each for each in self._lost if each not in lost]
        is_empty = not applied and not self._has_new_gradients(step)
        if is_empty and not lost and self._waiting:
            # The last pass was meant for this optimizer, and another check says why it missed.
            self._waiting.pop()

        causes = {}
        for each in lost:
            # Clipping reads the gradients too, which is no use if a like pass is then applied.
            is_only_clipped = each.is_clipped and any(x.site.key == each.site.key for x in applied)
            # A step that finds no gradient at all shows that reading them was not their purpose.
            is_used = ((each.is_read and not is_only_clipped) or each.is_looked_at) and not is_empty
            is_updated_by_hand = any(leaf.written_at > each.time for leaf in each.leaves)
            if each.cleared_at is not None and not (is_used or is_updated_by_hand):
                causes[each.cleared_at.key] = functools.partial(self._explain, each, step, is_empty)
        steps.robbed.update(causes.keys())
        self.weigh(step.identity, causes)

    def after_step(self, step: OptimizerEvent) -> None:
        self._is_in_step = False

    def after_scaled_step(self, step: OptimizerEvent) -> None:
        """A loss scaler reads the gradients, also where it then skips the step."""
        held = {leaf for _, leaf in step.parameters}
        self._waiting = [each for each in self._waiting if not each.uncleared & held]

    def _note_use(self, leaf: LeafRecord, is_write: bool) -> None:
        for each in self._waiting:
            if leaf in each.leaves:
                each.is_read |= not is_write
                each.is_clipped = is_write

    def _note_getter(self, call: Call) -> None:
        leaf = self.state.leaves.find(call.operands[0])
        if (
            leaf is None or not leaf.is_in_optimizer
        ):  # The gradient is wanted for an input or a feature.
            for each in self._waiting:
                each.is_read |= call.result is not None and (leaf is None or leaf in each.leaves)

    def _has_new_gradients(self, step: OptimizerEvent) -> bool:
        """The program may have set the gradients itself, as gradient surgery does."""
        gradients = (tensor.grad for tensor, _ in step.parameters)
        return any(each is not None and not is_all_zero(self.engine, each) for each in gradients)

    def _weigh_idle_optimizer(self, optimizer: object, lost: Pass) -> None:
        """An optimizer that only ever clears gradients lacks the call of its `step`."""
        identity = self.state.optimizers.find(optimizer)
        if identity is None or id(optimizer) in self._steps:
            return
        is_used = lost.is_read or lost.is_looked_at
        is_used |= any(leaf.written_at > lost.time for leaf in lost.leaves)
        causes = {} if is_used else {"idle": functools.partial(self._explain_idle, lost, optimizer)}
        self.weigh(("idle", identity), causes)

    def _explain(
        self, lost: Pass, step: OptimizerEvent, is_empty: bool, count: int
    ) -> Diagnosis | None:
        assert lost.cleared_at is not None
        steps = self._steps.find(step.optimizer) or Steps()
        if steps.robbed[lost.cleared_at.key] < MIN_SHARE_OF_STEPS * (steps.count - 1):
            return None
        step_place = self.spans.place(step.site)
        outcome = "found no gradient to apply" if is_empty else "went without them"
        return self._diagnose(
            lost,
            f"{self.steps_of(step, count)} {outcome}",
            f"take this call out, and clear the gradients right after the step at {step_place}",
        )

    def _explain_idle(self, lost: Pass, optimizer: object, count: int) -> Diagnosis | None:
        assert lost.cleared_at is not None
        if _has_a_step_to_come(self.spans.locate(lost.cleared_at)):
            return None
        return self._diagnose(
            lost,
            f"{type(optimizer).__name__} cleared those of {count} passes, and never took a step",
            f"call the optimizer's `step()` after the backward at {self.spans.place(lost.site)}",
        )

    def _diagnose(self, lost: Pass, evidence: str, help: str) -> Diagnosis:
        assert lost.cleared_at is not None
        leaves = sorted(lost.leaves, key=lambda leaf: leaf.made_at)
        held = [leaf.tensor for leaf in leaves if leaf.is_in_optimizer and leaf.tensor is not None]
        names = listed([self.name_of(tensor) for tensor in held])
        return self.diagnose(
            Kind.LOST_GRADIENT,
            f"the gradients of {weights(len(held))} are cleared before anything uses them",
            lost.cleared_at,
            "they are cleared here",
            help=help,
            notes=[f"they are those of {names}; {evidence}"],
            others=[self.spans.span(lost.site, Role.STEP, "they are computed here")],
        )


def _has_a_step_to_come(clearing: Location) -> bool:
    """Say whether the function that clears also steps under an `if`, as after a warm-up."""
    match clearing.expression:
        case ast.Call(func=ast.Attribute(value=optimizer)) if clearing.scope is not None:
            branches = [node for node in ast.walk(clearing.scope) if isinstance(node, ast.If)]
            return any(f"{ast.unparse(optimizer)}.step(" in ast.unparse(x) for x in branches)
    return False
