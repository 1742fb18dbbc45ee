"""Gathers the weights that get gradients, belong to no optimizer and never change."""

import functools
from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.accidents import Accident, Accidents
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.trace.check import Context
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, listed, weights
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable


@dataclass
class Unheld:
    """A leaf that has got a gradient while no optimizer held it."""

    since: int
    steps: int = 0
    is_wanted: bool = False  # The program asks for its gradient.
    accident: Accident | None = None


class UntrainedParameter(EvidenceCheck):
    """Warns where the program shows that leaving a weight out was not meant."""

    kinds = (Kind.UNTRAINED_PARAMETER,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._accidents = context.check(Accidents)
        self._unheld: WeakTable[Unheld] = WeakTable()
        self._graded: WeakTable[bool] = WeakTable()  # Those that got a gradient in this step.

    def wants(self, op: Op) -> bool:
        return op.name == "grad"

    def after_op(self, call: Call) -> None:
        unheld = self._unheld.find(call.operands[0])
        if unheld is not None and not unheld.is_wanted:
            unheld.is_wanted = self.spans.is_direct(call.site)

    def backward_finished(self, backward: Backward) -> None:
        for tensor, gradient in backward.arrivals:
            if gradient is None or self.engine.grad_fn(tensor) is not None:
                continue
            if not self.state.leaf(tensor).is_in_optimizer:
                unheld = self._unheld.find(tensor)
                unheld = unheld or self._unheld.put(tensor, Unheld(backward.serial))
                unheld.is_wanted |= not backward.accumulates
                self._graded.put(tensor, True)

    def before_step(self, step: OptimizerEvent) -> None:
        groups: dict[object, list[tuple[Accident, Tensor]]] = {}
        newly_graded = False
        for tensor, unheld in self._unheld.pairs():
            leaf = self.state.leaf(tensor)
            if leaf.is_in_optimizer or leaf.written_at > unheld.since or not tensor.requires_grad:
                continue
            is_graded = id(tensor) in self._graded
            unheld.steps += is_graded
            # The search is left to a leaf's second step, since an input has only one.
            is_due = unheld.steps == (1 if self.state.extras.is_parameter(tensor) else 2)
            if is_graded and is_due:
                unheld.accident = self._accidents.find(tensor, step)
            accident = unheld.accident
            if accident is None:
                continue
            # What each pass makes anew counts only in its own step.
            if not (accident.may_be_an_input and (unheld.is_wanted or not is_graded)):
                groups.setdefault(accident.key, []).append((accident, tensor))
                newly_graded |= is_graded
        self._graded.clear()
        if newly_graded or not groups:
            causes = {key: functools.partial(self._explain, step, g) for key, g in groups.items()}
            self.weigh(None, causes)

    def _explain(
        self, step: OptimizerEvent, group: list[tuple[Accident, Tensor]], count: int
    ) -> Diagnosis:
        group.sort(key=lambda pair: self.state.leaf(pair[1]).made_at)
        accident = group[0][0]
        names = listed([each.name or self.name_of(tensor) for each, tensor in group])
        some = weights(len(group), "gets", "get")
        return self.diagnose(
            Kind.UNTRAINED_PARAMETER,
            f"{some} gradients, but no optimizer holds {'it' if len(group) == 1 else 'them'}",
            accident.site,
            accident.label,
            location=accident.location,
            help=accident.help,
            fix=accident.fix,
            notes=[f"{names} did not change in {self.steps_of(step, count)}"],
        )
