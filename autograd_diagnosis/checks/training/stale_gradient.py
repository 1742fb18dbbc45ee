"""`stale-gradient`: steps apply gradients that an earlier step has applied."""

import ast

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import StepRecord
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck


class StaleGradient(EvidenceCheck):
    """Finds gradients that a pass adds to although their optimizer has already applied them."""

    kinds = (Kind.STALE_GRADIENT,)
    patience = 2  # A loop may clear them now and then, as at the start of an epoch.

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        return any(weight.has_stale_gradient for weight in record.weights)

    def before_step(self, step: OptimizerEvent) -> None:
        is_stale = self.suspects(step.record)
        causes = {"stale": lambda count: self._explain(step, count)} if is_stale else {}
        self.weigh(step.identity, causes)

    def _explain(self, step: OptimizerEvent, count: int) -> Diagnosis:
        location = self.spans.locate(step.site)
        optimizer = "optimizer"
        match location.expression:
            case ast.Call(func=ast.Attribute(value=receiver, attr="step"), args=[]):
                optimizer = location.text(receiver)
        with_gradient = [each for each in step.record.weights if each.gradient_norm is not None]
        stale = [each.tensor for each in with_gradient if each.has_stale_gradient]
        names = self.names_of(stale)
        notes = [f"the gradients of {names} piled up in {self.steps_of(step, count)}"]
        if cleared := len(with_gradient) - len(stale):
            notes.append(f"the gradients of the other {weights(cleared)} are cleared")
        return self.diagnose(
            Kind.STALE_GRADIENT,
            f"each step applies the earlier steps' gradients of {weights(len(stale))} again",
            step.site,
            "nothing clears the gradients between two of these steps",
            help=f"call `{optimizer}.zero_grad()` after each step",
            notes=notes,
        )
