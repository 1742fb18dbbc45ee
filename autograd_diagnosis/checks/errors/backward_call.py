"""`backward-error`, where the engine refuses the arguments of `backward()` or `grad()`."""

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.nodes import describe
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site, stack_of_error
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import Problem
from autograd_diagnosis.trace.events import Failure
from autograd_diagnosis.trace.graph import parents_of
from autograd_diagnosis.trace.ops import op_named


class BackwardCall(Check):
    """No pass begins at these errors, so they are explained once they have ended the program."""

    kinds = (Kind.BACKWARD_ERROR,)

    def program_failed(self, failure: Failure) -> None:
        error = failure.error
        tensors = [each for each in error.tensors if isinstance(each, self.engine.tensor_type)]
        call = Site("backward", stack_of_error(error.exception))
        if error.problem is Problem.NOT_A_SCALAR and tensors:
            self.report(self._explain_no_scalar(call, tensors[0]))
        elif error.problem is Problem.GIVEN_GRADIENT_SHAPE and len(tensors) == 2:
            self.report(self._explain_given_gradient(call, *tensors))

    def _explain_no_scalar(self, call: Site, root: Tensor) -> Diagnosis:
        made = self._maker(root)
        help = "reduce it to one number, with `.mean()` or `.sum()`"
        if not root.numel():
            help = "it is empty: skip the backward pass and the step for such a batch"
        return self.diagnose(
            Kind.BACKWARD_ERROR,
            f"a backward pass needs a scalar, but is given {describe(root)}",
            made or call,
            f"this is {describe(root)}",
            help=help,
            others=[self.spans.span(call, Role.BACKWARD, "the pass starts here")] if made else [],
        )

    def _explain_given_gradient(self, call: Site, root: Tensor, gradient: Tensor) -> Diagnosis:
        made = self._maker(root)
        help = f"give it a gradient of the result's own shape, {tuple(root.shape)}"
        if root.numel() == 1:
            help = "leave the gradient out: a scalar needs none"
        label = f"the result is {describe(root)}"
        return self.diagnose(
            Kind.BACKWARD_ERROR,
            f"a backward pass from {describe(root)} is given a gradient of another shape",
            call,
            f"the given gradient is {describe(gradient)}",
            help=help,
            others=[self.spans.span(made, Role.FORWARD, label)] if made else [],
        )

    def _maker(self, root: Tensor) -> Site | None:
        """Return the op that made a loss, from before a library has scaled it."""
        node, site = self.engine.grad_fn(root), None
        while node is not None and (record := self.engine.record(node)) is not None:
            site, parents = record.forward_site, parents_of(node)
            op = op_named(site.op)
            is_own = self.spans.is_direct(site) and actor_at(site) is not Actor.LOSS_SCALER
            if is_own or not (op.is_linear or op.plain in ("float", "to")):
                break
            node = parents[0]
        return site
