"""`lost-update`, where the forward pass goes on using a copy of a weight from before its update."""

import functools

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.cut_help import blocks_around
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.events import Backward, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import nodes_behind, parents_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import LeafRecord

SEARCHED_STEPS = 4  # Later graphs are walked only while there is a suspicion.


class StaleCopy(EvidenceCheck):
    """Finds a node that has read a weight once, and that passes run again after each update.

    The usual one is a cast that `autocast` keeps until its outermost block ends.
    """

    kinds = (Kind.LOST_UPDATE,)
    patience = 3  # Other optimizers may step in between, and a block may last for one epoch.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._steps = 0
        # By weight, the op that has copied it. That is None for an op from before the trace.
        self._copies: dict[LeafRecord, Site | None] = {}
        self._is_autocast = False

    def backward_started(self, backward: Backward) -> None:
        is_due = self._steps < SEARCHED_STEPS or self.supported_steps()
        if not (is_due and backward.record and self.collector.step_count):
            return
        nodes = list(nodes_behind(map(self.engine.grad_fn, backward.roots)))
        records = list(map(self.engine.record, nodes))
        has_old_nodes = any(each and each.ran_in for each in records)
        # An op that also reads a weight anew sees its updates. Its old results are a history.
        anew = {
            (record.site.key, parent)
            for node, record in zip(nodes, records, strict=True)
            if has_old_nodes and record is not None and not record.ran_in
            for parent in parents_of(node)
        }
        for node, record in zip(nodes, records, strict=True):
            if record is None:
                if self.engine.sequence_nr(node) < self.state.first_sequence_nr:
                    self._note(node, None, 0)
            elif record.ran_in and not op_named(record.site.op).views:
                is_history = any((record.site.key, each) in anew for each in parents_of(node))
                if not is_history:
                    self._note(node, record.site, record.ran_in)

    def before_step(self, step: OptimizerEvent) -> None:
        copies, self._copies = self._copies, {}
        self._steps += 1
        stale = [tensor for tensor, leaf in step.parameters if leaf in copies]
        site = copies[self.state.leaf(stale[0])] if stale else None
        explain = functools.partial(self._explain, step, stale, site)
        self.weigh(step.identity, {"copy": explain} if stale else {})

    def _note(self, node: Node, site: Site | None, last_run: int) -> None:
        for tensor in map(self.engine.leaf, parents_of(node)):
            leaf = None if tensor is None else self.state.leaf(tensor)
            if leaf is not None and leaf.is_in_optimizer and leaf.written_at > last_run:
                self._copies[leaf] = site
                # Only autocast makes a cast inside an op such as `linear`.
                is_inside_an_op = site is not None and not op_named(site.op).is_elementwise
                self._is_autocast |= is_inside_an_op and node.name().startswith("ToCopy")

    def _explain(
        self, step: OptimizerEvent, stale: list[Tensor], site: Site | None, count: int
    ) -> Diagnosis | None:
        if site is None:
            return None
        label, help = "this ran once, before the updates", "compute this anew in each step"
        location, others = None, []
        if self._is_autocast:
            label = "autocast keeps its first cast of a weight until the block ends"
            help = "put only the forward pass and the loss under `autocast`, inside the loop"
            location = next(reversed(blocks_around(self.spans, step.site, ["autocast"])), None)
        if location is not None:
            others = [self.spans.span(site, Role.STEP, "this goes on using the first casts")]
        names = self.names_of(stale)
        return self.diagnose(
            Kind.LOST_UPDATE,
            f"the forward pass never sees the updates of {weights(len(stale))}",
            site,
            label,
            location=location,
            help=help,
            notes=[f"the loss came from old values of {names} in {self.steps_of(step, count)}"],
            others=others,
        )
