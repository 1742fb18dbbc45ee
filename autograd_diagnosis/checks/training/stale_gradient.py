"""`stale-gradient`: steps apply gradients that an earlier step has applied."""

import ast
from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.trace.check import Context
from autograd_diagnosis.trace.engine import Tensor, is_all_zero
from autograd_diagnosis.trace.events import Backward, Call, Clearing, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, listed, weights
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable, now


@dataclass
class Applied:
    """The gradients that one optimizer has applied, and that nobody has cleared since."""

    leaves: dict[LeafRecord, int]  # Each has the last pass that added to it before the step.
    has_met_a_pass: bool = False


class StaleGradient(EvidenceCheck):
    """Finds gradients that a pass adds to although their optimizer has already applied them."""

    kinds = (Kind.STALE_GRADIENT,)
    patience = 2  # A loop may clear them now and then, as at the start of an epoch.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._applied: WeakTable[Applied] = WeakTable()
        self._step_began_at = 0

    def wants(self, op: Op) -> bool:
        return op.name == "set_grad" or (op.writes is not None and op.name != "step")

    def after_op(self, call: Call) -> None:
        """A program that sets a gradient, or scales it right after a step, means to keep that."""
        if not self._applied:
            return
        if call.name == "set_grad":
            leaves = [self.state.leaves.find(call.operands[0])]
        else:
            storages = map(self.state.known_storage, call.written)
            leaves = [storage.gradient_of for storage in storages if storage is not None]
        for _, applied in self._applied.pairs():
            if call.name == "set_grad" or call.op.fills or not applied.has_met_a_pass:
                for leaf in filter(None, leaves):
                    applied.leaves.pop(leaf, None)

    def gradients_cleared(self, clearing: Clearing) -> None:
        for _, applied in self._applied.pairs():
            for leaf in clearing.leaves:
                applied.leaves.pop(leaf, None)

    def backward_started(self, backward: Backward) -> None:
        for _, applied in self._applied.pairs() if backward.accumulates else ():
            if applied.leaves and not applied.has_met_a_pass:
                # An optimizer may have zeroed them itself, which no op shows.
                gradients = (getattr(leaf.tensor, "grad", None) for leaf in applied.leaves)
                if all(each is None or is_all_zero(self.engine, each) for each in gradients):
                    applied.leaves.clear()
            applied.has_met_a_pass = True

    def before_step(self, step: OptimizerEvent) -> None:
        self._step_began_at = now()
        applied = self._applied.find(step.optimizer)
        earlier = applied.leaves if applied is not None else {}
        stale = [
            tensor
            for tensor, leaf in step.parameters
            if leaf in earlier and leaf.last_backward_with_gradient > earlier[leaf]
        ]
        causes = {"stale": lambda count: self._explain(step, stale, count)} if stale else {}
        self.weigh(step.identity, causes)

    def after_step(self, step: OptimizerEvent) -> None:
        # An optimizer may itself accumulate, and write only in every few of its steps.
        written = [leaf for _, leaf in step.parameters if leaf.written_at > self._step_began_at]
        leaves = {
            leaf: leaf.last_backward_with_gradient
            for leaf in written
            if leaf.tensor.grad is not None
        }
        self._applied.put(step.optimizer, Applied(leaves))

    def _explain(self, step: OptimizerEvent, stale: list[Tensor], count: int) -> Diagnosis:
        location = self.spans.locate(step.site)
        optimizer = "optimizer"
        match location.expression:
            case ast.Call(func=ast.Attribute(value=receiver, attr="step"), args=[]):
                optimizer = location.text(receiver)
        names = listed([self.name_of(tensor) for tensor in stale])
        notes = [f"the gradients of {names} piled up in {self.steps_of(step, count)}"]
        cleared = sum(tensor.grad is not None for tensor, _ in step.parameters) - len(stale)
        if cleared:
            notes.append(f"those of the other {weights(cleared)} are cleared")
        return self.diagnose(
            Kind.STALE_GRADIENT,
            f"each step applies the earlier steps' gradients of {weights(len(stale))} again",
            step.site,
            "nothing clears the gradients between two of these steps",
            help=f"call `{optimizer}.zero_grad()` after each step",
            notes=notes,
        )
