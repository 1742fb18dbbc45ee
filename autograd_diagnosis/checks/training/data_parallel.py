"""The errors that DistributedDataParallel raises. Nothing here talks to another process."""

from dataclasses import dataclass

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.cut_help import describe_cut, switch_of
from autograd_diagnosis.explain.nodes import in_backward
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.recorders.cuts import Cuts, leaves_behind, likeliest_first
from autograd_diagnosis.recorders.uses import Use, Uses
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Backward, Failure, ParallelForward
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable, now

_FIND_UNUSED = "if that is meant, pass `find_unused_parameters=True` to DistributedDataParallel"


@dataclass
class Replica:
    """What one wrapped model has done."""

    uses: dict[LeafRecord, Use]
    called_at: int = 0  # The last forward pass through the wrapper.
    synced_call_at: int = 0  # The last one before it, whose gradients the wrapper waits for.


class DataParallel(Check):
    """Explains the wrapper's two errors."""

    kinds = (Kind.BROKEN_GRAPH, Kind.BACKWARD_ERROR)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._uses = context.check(Uses)
        self._replicas: WeakTable[Replica] = WeakTable()
        self._last_pass = 0

    def model_wrapped(self, event: ParallelForward) -> None:
        self._replicas.put(event.wrapper, Replica(self._uses.watch_model(event.wrapper, self)))

    def wrapper_called(self, event: ParallelForward) -> None:
        if id(event.wrapper) not in self._replicas:
            self.model_wrapped(event)
        replica = self._replicas.find(event.wrapper)
        if replica is not None and self.engine.is_grad_enabled():
            replica.synced_call_at, replica.called_at = replica.called_at, now()

    def backward_started(self, backward: Backward) -> None:
        if backward.outer is None:
            self._last_pass = backward.serial

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        if error.problem is not Problem.READY_TWICE:
            return
        # The pass that failed has got to the parameter, and an earlier part of it has too.
        outermost = backward
        while outermost.outer is not None:
            outermost = outermost.outer
        twice = [
            (leaf, use)
            for _, replica in self._replicas.pairs()
            for leaf, use in replica.uses.items()
            if leaf.last_backward_with_gradient > replica.called_at
            and any(leaf.tensor is x for x in backward.leaves)
        ]
        if not twice or (site := twice[0][1].last_forward_site) is None:
            return
        names = self.names_of(leaf.tensor for leaf, _ in twice)
        help = "add the losses, and call backward once for each forward pass"
        if backward.outer is not None or outermost.serial < twice[0][0].last_backward_with_gradient:
            help = "pass `use_reentrant=False` to each checkpoint around these weights"
        diagnosis = self.diagnose(
            Kind.BACKWARD_ERROR,
            f"{names} got a gradient twice, but DistributedDataParallel reduces it only once",
            site,
            "this uses it a second time",
            help=help,
        )
        self.collector.explain(error.exception, in_backward(self, diagnosis, outermost))

    def program_failed(self, failure: Failure) -> None:
        if failure.error.problem is not Problem.UNFINISHED_REDUCTION:
            return
        for _, replica in self._replicas.pairs():
            missed = [
                leaf
                for leaf in replica.uses
                if leaf.last_backward_with_gradient < replica.synced_call_at
            ]
            if missed and replica.called_at > self._last_pass > replica.synced_call_at:
                self.report(self._explain_unfinished(replica, missed))

    def _explain_unfinished(self, replica: Replica, missed: list[LeafRecord]) -> Diagnosis | None:
        spans, leaf = self.spans, missed[0]
        use, location, others = replica.uses[leaf], None, []
        reached = [mark for mark, at in self._cuts.reached.items() if at >= self._last_pass]
        marks = likeliest_first(
            (m for m in reached if m.is_sure and leaf in leaves_behind(m.cut)), leaf
        )
        if marks:
            cut = marks[0].cut
            site, label, others = cut.site, "the graph is cut here", switch_of(spans, cut)
            what, help = describe_cut(spans, cut)
        elif use.site is not None and use.time > replica.synced_call_at:
            site, location = self._uses.dropped_result(use.site) or (use.site, None)
            what, label = "a result does not reach the loss", "the loss does not depend on this"
            help = "use this result in the loss, or do not compute it and freeze its weights"
        elif leaf.made is not None:
            site, what, label = leaf.made, "the forward pass leaves a layer out", "it is made here"
            help = "remove the layer, or freeze it with `requires_grad_(False)` before wrapping"
        else:
            return None
        names = self.names_of(each.tensor for each in missed)
        return self.diagnose(
            Kind.BROKEN_GRAPH,
            f"{what}, so DistributedDataParallel waits in vain for {weights(len(missed))}",
            site,
            label,
            location=location,
            help=f"{help}; {_FIND_UNUSED}",
            notes=[f"{names} got no gradient in the last backward pass"],
            others=others,
        )
