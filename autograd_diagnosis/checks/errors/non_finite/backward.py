"""Follows non-finite gradients through a backward pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autograd_diagnosis.checks.errors.non_finite.forward import ForwardTaints
from autograd_diagnosis.checks.errors.non_finite.taint import (
    Input,
    Origin,
    Source,
    Taint,
    Taints,
    fits,
    likeliest_first,
    make_origin,
    propagate,
)
from autograd_diagnosis.source.sites import Locals
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.events import Backward, NodeRun
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import now


@dataclass
class PassTaints:
    """What is known to be non-finite in one backward pass."""

    began_at: int = field(default_factory=now)  # All earlier ops have been looked at by then.
    is_scaled: bool = False  # A loss scaler expects the gradients to overflow now and then.
    loss: Taints = ()
    sent: dict[Node, Taints] = field(default_factory=dict)  # These are on their way to a node.
    newest: Taints = ()
    receivers: set[Node] = field(default_factory=set)  # They got bad values from other ranks.
    # By the id of a shard, the taints of the gradient that this rank has added to its reduction.
    reduced: dict[int, Taints] = field(default_factory=dict)

    @classmethod
    def of(cls, backward: Backward) -> "PassTaints":
        data = backward.check_data
        in_pass: PassTaints = data.get(cls) or data.setdefault(cls, cls())
        return in_pass

    def send(self, node: Node, taints: Sequence[Taint]) -> None:
        self.sent[node] = likeliest_first([*self.sent.get(node, ()), *taints])


class GradientTaints:
    """Finds the node at which a non-finite gradient began."""

    def __init__(self, state: TraceState, forward: ForwardTaints) -> None:
        self._state = state
        self._engine = state.engine
        self._forward = forward

    def explain(self, run: NodeRun, position: int, kept: Locals | None) -> None:
        """The gradient that a node has made for its input at `position` is not finite."""
        receiver = run.node.next_functions[position][0]
        if receiver is None:
            return
        in_pass, gradient = PassTaints.of(run.backward), run.grad_inputs[position]
        # A reentrant checkpoint returns gradients that its nested pass has already explained.
        is_passed_on = any(gradient is each for each in run.grad_outputs or ())
        own = () if is_passed_on else self._forward.taints_of(gradient)
        taints = (
            in_pass.loss
            or tuple(taint for taint in own if taint.origin.is_gradient)
            or self._propagate(run, gradient, own, kept)
        )
        in_pass.newest = self._forward.taint(gradient, [replace(t, places=None) for t in taints])
        in_pass.send(receiver, in_pass.newest)

    def arrived(
        self, backward: Backward, tensor: Tensor, gradient: Tensor, known: Taints
    ) -> Taints:
        """Return the taints of a non-finite gradient that a pass has delivered for `tensor`.

        The `known` ones are those of the gradient that it was added to, or reduced from.
        """
        taints = known or PassTaints.of(backward).loss or self.sent_to(backward, tensor)
        if not taints:
            taints = self._from_outside(backward, None, gradient, "the sum of a leaf's gradients")
        return self._forward.taint(gradient, [replace(taint, places=None) for taint in taints])

    def sent_to(self, backward: Backward, tensor: Tensor) -> Taints:
        engine, sent = self._engine, PassTaints.of(backward).sent
        node = engine.grad_fn(tensor) or next((n for n in sent if engine.leaf(n) is tensor), None)
        return sent.get(node, ())

    def _propagate(
        self, run: NodeRun, gradient: Tensor, inner: Sequence[Taint], kept: Locals | None
    ) -> Taints:
        engine, node, record, backward = self._engine, run.node, run.record, run.backward
        given = [
            x for x in run.grad_outputs or () if x is not None and engine.storage(x) is not None
        ]
        saved = [each for each in run.saved(engine) if engine.storage(each) is not None]
        space = self._state.workspace([gradient, *given, *saved])
        values = space.values(gradient)
        shape = tuple(values.shape)
        finite = self._forward.are_finite([*given, *saved])
        inputs = []
        for each, is_finite in zip(given, finite, strict=False):
            taints: Taints = ()
            if not is_finite:
                taints = PassTaints.of(backward).sent.get(node) or self._from_outside(
                    backward, run, each, f"the sum of the gradients for {node.name()}"
                )
            inputs.append(Input(space.values(each), taints))
        site = backward.site if record is None else record.forward_site
        is_elementwise = record and not record.parent and op_named(site.op).is_elementwise
        elementwise = bool(is_elementwise) and fits([each.values for each in inputs], shape)
        made: list[Origin] = []

        def origin(bad: Any, only_became_nan: bool) -> Origin:
            numbers = [each.values for each in inputs[:1]] + [space.values(t) for t in saved[:3]]
            aligned = elementwise and fits(numbers, shape)
            source = Source.REMOTE if node in PassTaints.of(backward).receivers else Source.BACKWARD
            new = make_origin(space, site, source, values, bad, numbers, aligned)
            new.is_gradient = True
            first, *others = new.words or ["none"]
            new.formula = f"{node.name()}(gradient {first}"
            new.formula += f"; saved {', '.join(others)})" if others else ")"
            new.node, new.record, new.locals = node.name(), record, kept
            made.append(new)
            return new

        feeders = [*inner]
        for each, is_finite in zip(saved, finite[len(given) :], strict=True):
            feeders += () if is_finite else self._forward.taints_of(each)
        fed_by = tuple(taint.origin for taint in likeliest_first(feeders))
        return tuple(
            replace(taint, fed_by=taint.fed_by + fed_by) if taint.origin in made else taint
            for taint in propagate(space, values, inputs, elementwise, origin)
        )

    def _from_outside(
        self, backward: Backward, run: NodeRun | None, gradient: Tensor, what: str
    ) -> Taints:
        """Explain a gradient that came from a hook, the caller, another process or accumulation."""
        if taints := self._forward.taints_of(gradient):
            for taint in taints:
                taint.origin.is_gradient |= taint.origin.time > PassTaints.of(backward).began_at
            return taints
        if backward.outer is not None:
            sent = PassTaints.of(backward.outer).sent
            if taints := next((sent[n] for n in list(backward.outer.running) if n in sent), ()):
                return taints
        space = self._state.workspace([gradient])
        values = space.values(gradient)
        site = run.record.forward_site if run and run.record else backward.site
        source = Source.REMOTE if self._engine.is_distributed() else Source.BACKWARD
        origin = make_origin(space, site, source, values, ~space.xp.isfinite(values), (), False)
        origin.formula, origin.is_gradient = what, True
        return (Taint(origin, origin.is_nan),)
