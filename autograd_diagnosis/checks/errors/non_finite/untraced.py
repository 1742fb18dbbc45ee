"""Gives taints to the gradients of passes that were not traced, as a rewind finds them."""

from collections.abc import Sequence

from autograd_diagnosis.checks.errors.non_finite.forward import ForwardTaints
from autograd_diagnosis.checks.errors.non_finite.sinks import Pending, Sinks
from autograd_diagnosis.checks.errors.non_finite.taint import Source, Taints
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Engine, Tensor


class UntracedGradients:
    """Once these have taints, they are followed into the step like those of a traced pass."""

    def __init__(self, engine: Engine, forward: ForwardTaints, sinks: Sinks) -> None:
        self._engine = engine
        self._forward = forward
        self._sinks = sinks

    def adopt_origins(
        self, pairs: Sequence[tuple[Tensor, Tensor]], others: Sequence[Tensor]
    ) -> Taints:
        """Each pair is a gradient of the program's, and its twin from a second run of the pass.

        Return the taints of the twins. The gradients have them from now on, and so do `others`,
        which were computed from the gradients, as far as they are not finite.
        """
        forward, is_finite = self._forward, self._engine.is_finite
        first = next(filter(None, (forward.taints_of(twin) for _, twin in pairs)), ())
        for tensor in (*others, *(gradient for gradient, _ in pairs)):
            if not is_finite(tensor):
                forward.taint(tensor, first)
        for gradient, twin in pairs:
            if is_finite(gradient):
                self._sinks.gradients_repaired([twin])
            else:
                forward.taint(gradient, forward.taints_of(twin))
                self._sinks.gradient_replaced(twin, gradient)
        return first

    def follow_unexplained(self, leaves: Sequence[Tensor], diagnosis: Diagnosis) -> None:
        """The gradients of `leaves` are not finite, and `diagnosis` has all that is known of it."""
        taints = self._taint_gradients(leaves, diagnosis.stack.site, Source.UNSEEN)
        self._sinks.gradients_found(leaves, Pending(taints, diagnosis))

    def follow_received(self, leaves: Sequence[Tensor], site: Site) -> None:
        """In the pass at `site`, these gradients have got a NaN or inf from another rank."""
        origin = self._taint_gradients(leaves, site, Source.REMOTE)[0].origin
        origin.is_gradient, origin.is_first_sight = True, False

    def _taint_gradients(self, leaves: Sequence[Tensor], site: Site, source: Source) -> Taints:
        taints = self._forward.of(leaves[0].grad, site)
        taints[0].origin.source = source
        for leaf in leaves:
            self._forward.taint(leaf.grad, taints)
        return taints
