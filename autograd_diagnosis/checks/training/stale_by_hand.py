"""`stale-gradient`, for a leaf that the program updates itself."""

import functools

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor, is_all_zero
from autograd_diagnosis.trace.events import Backward, Call, Clearing, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable


class StaleByHand(EvidenceCheck):
    """Follows `.grad` into a write to its leaf, and looks whether the next pass adds to it."""

    kinds = (Kind.STALE_GRADIENT,)
    patience = 2  # A loop may clear them now and then, as at the start of an epoch.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._read: set[LeafRecord] = set()  # Those whose `.grad` was read since the last pass.
        self._from_gradients: WeakTable[bool] = WeakTable()
        self._updates: dict[LeafRecord, Site] = {}  # Their applied gradient is still there.
        self._stale: WeakTable[bool] = WeakTable()  # A pass has added to it, and it is still there.

    def wants(self, op: Op) -> Gate:
        return op.name in ("grad", "set_grad") or self._read

    def after_op(self, call: Call) -> None:
        if call.name == "grad":
            self._note_read(call)
        elif call.name == "set_grad":
            if leaf := self.state.leaves.find(call.operands[0]):
                self._forget(leaf)
        elif any(id(each) in self._from_gradients for each in call.operands):
            self._follow(call)

    def gradients_cleared(self, clearing: Clearing) -> None:
        for leaf in clearing.leaves if self._updates or self._stale else ():
            if (update := self._forget(leaf)) is not None:
                self.weigh(self._scope(leaf, update), {})

    def before_step(self, step: OptimizerEvent) -> None:
        self.refute(None)

    def backward_started(self, backward: Backward) -> None:
        # The program may have zeroed a gradient in a way that makes no event.
        for leaf in list(self._updates) if backward.record else ():
            gradient = getattr(leaf.tensor, "grad", None)
            if gradient is None or is_all_zero(self.engine, gradient):
                self._forget(leaf)

    def backward_finished(self, backward: Backward) -> None:
        if backward.record is None:
            return
        self._read.clear()
        stale = []
        for tensor, _ in backward.arrivals if self._updates else ():
            if (update := self._updates.pop(self.state.leaf(tensor), None)) is not None:
                # Once is no evidence: adversarial training adds a pass at perturbed weights.
                stale += [(tensor, update)] if id(tensor) in self._stale else []
                self._stale.put(tensor, True)
        if stale:
            (first, update), tensors = stale[0], [tensor for tensor, _ in stale]
            explain = functools.partial(self._explain, backward.site, update, tensors)
            self.weigh(self._scope(self.state.leaf(first), update), {"stale": explain}, unseen=1)

    def _scope(self, leaf: LeafRecord, update: Site) -> str | None:
        """An optimizer's weights share a scope, which any step refutes."""
        return None if leaf.is_in_optimizer else self.spans.place(update)

    def _forget(self, leaf: LeafRecord) -> Site | None:
        self._stale.discard(leaf.tensor)
        return self._updates.pop(leaf, None)

    def _note_read(self, call: Call) -> None:
        """The weights of an optimizer that steps are judged from the step's record."""
        leaf = self.state.leaves.find(call.operands[0])
        has_steps = self.collector.step_count or self.state.thread.step_depth
        if leaf and call.result is not None and not (leaf.is_in_optimizer and has_steps):
            self._read.add(leaf)
            self._from_gradients.put(call.result, True)

    def _follow(self, call: Call) -> None:
        for result in call.results if call.name != "step" else ():
            storage = self.state.known_storage(result) if call.has_written(result) else None
            leaf = (self.state.leaves.find(result) or storage.leaf) if storage else None
            if storage and storage.gradient_of:  # It is scaled on purpose, as for momentum.
                self._forget(storage.gradient_of)
            elif leaf and leaf in self._read:
                self._updates[leaf] = call.site
            else:
                self._from_gradients.put(result, True)

    def _explain(self, backward: Site, update: Site, stale: list[Tensor], count: int) -> Diagnosis:
        names = [self.name_of(each) for each in stale]
        which = f"`{names[0]}.grad = None`" if len(names) == 1 and names[0].isidentifier() else ""
        return self.diagnose(
            Kind.STALE_GRADIENT,
            f"each update of {listed(names)} applies the earlier updates' gradients again",
            backward,
            "this adds to a gradient that was already applied",
            help=f"after the update at {self.spans.place(update)}, "
            f"set {which or 'the `.grad` of each to None'}",
            notes=[f"nothing cleared the gradient after {count} updates"],
            others=[self.spans.span(update, Role.STEP, "it is applied here")],
        )
