"""Gathers the weights that get gradients, belong to no optimizer and never change."""

import functools

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.accidents import Accident, Accidents
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed, weights
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context


class UntrainedParameter(EvidenceCheck):
    """Warns where the program shows that leaving a weight out was not meant."""

    kinds = (Kind.UNTRAINED_PARAMETER,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._accidents = context.check(Accidents)

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        # An input is new in each step. A weight that a forward pass makes is a parameter.
        return any(each.is_parameter or each.steps_with_gradient > 1 for each in record.outsiders)

    def before_step(self, step: OptimizerEvent) -> None:
        groups: dict[object, list[tuple[Accident, Tensor]]] = {}
        has_new_evidence = False
        for outsider in step.record.outsiders:
            accident = self._accidents.find(outsider, step)
            if accident is None:
                continue
            # What each pass makes anew counts only in its own step.
            is_input = outsider.is_gradient_requested or not outsider.got_gradient
            if not (accident.may_be_an_input and is_input):
                groups.setdefault(accident.key, []).append((accident, outsider.tensor))
                has_new_evidence |= outsider.got_gradient
        if has_new_evidence or not groups:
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
