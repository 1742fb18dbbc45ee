"""Faults under a checkpoint: a recomputation that differs, and writes that go unnoticed."""

from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_diagnosis.checks.errors.overwrite.explain import explain_overwrite
from autograd_diagnosis.explain.nodes import describe, in_backward, when_called
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders import reads
from autograd_diagnosis.recorders.saved_tensors import Saved, SavedTensors, need_of
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Backward, Call, Region
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.tables import NodeRecord


class RegionOp(NamedTuple):
    """One op that a checkpointed function ran."""

    site: Site
    results: str  # Their dtypes and shapes.
    records: list[NodeRecord]


class SavedAgain(NamedTuple):
    """A tensor that a recomputation has saved for the op at `position`."""

    saved: Saved
    position: int


@dataclass
class RegionLog:
    """What a checkpointed function did in the forward pass, and where its recomputation is."""

    ops: list[RegionOp] = field(default_factory=list)
    own: set[int] = field(default_factory=set)  # The ids of the tensors that it made or wrote.
    outside: dict[int, tuple[Saved, Site]] = field(default_factory=dict)  # Its other operands.
    run: int = 1
    position: int = 0
    difference: tuple[RegionOp, RegionOp] | None = None
    saved_again: list[SavedAgain] = field(default_factory=list)


class Checkpoint(Check):
    """Compares each recomputation of a checkpointed function with its forward pass."""

    kinds = (Kind.SILENT_WRITE, Kind.BACKWARD_ERROR)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tracker = context.check(SavedTensors)
        self._thread = self.state.thread
        self.wants_nodes = self.state.running_regions
        self._recomputed: list[RegionLog] = []
        self._overwritten: list[tuple[Saved, RegionOp]] = []

    def node_created(self, node: Node, record: NodeRecord, call: Call | None) -> None:
        region = self._thread.region
        if region is None or region.runs == 1:
            return
        log, packed = self._log(region), self.state.extras.packed(node)
        needed = [each for each in packed if reads.read_for(self.engine, node, each)]
        for saved in self._tracker.track(needed, record.site, need_of(node)):
            log.saved_again.append(SavedAgain(saved, log.position))

    def wants(self, op: Op) -> Gate:
        return self.state.running_regions

    def after_op(self, call: Call) -> None:
        region = self._thread.region
        if region is None or not call.results or call.op.aliases:
            return
        log = self._log(region)
        ran = RegionOp(call.site, ", ".join(map(describe, call.results)), list(call.records))
        if region.runs == 1:
            self._note_forward(log, call, ran)
        else:
            self._note_recomputation(log, call, ran)

    def op_failed(self, call: Call, error: EngineError) -> None:
        """The engine ends a recomputation by raising from the last op that saves a tensor."""
        region = self._thread.region
        if region is not None and region.runs > 1:
            log = self._log(region)
            if log.position < len(log.ops):
                self._note_recomputation(
                    log, call, RegionOp(call.site, log.ops[log.position].results, [])
                )

    def backward_finished(self, backward: Backward) -> None:
        if backward.outer is not None:
            return
        for saved, ran in self._overwritten:
            if not ran.records or any(each.ran_in >= backward.serial for each in ran.records):
                self._report_write(saved, ran.site, backward)
        self._recomputed, self._overwritten = [], []

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        log = next((each for each in reversed(self._recomputed) if each.difference), None)
        self._recomputed, self._overwritten = [], []
        if error.problem is not Problem.RECOMPUTATION or log is None or log.difference is None:
            return
        first, again = log.difference
        op = op_named(again.site.op).spoken
        others = []
        if self.spans.is_same_line(first.site, again.site):
            label = f"{first.results} in the forward pass, {again.results} when recomputed"
            message = f"{op} gave another result when its checkpoint was recomputed"
        else:
            label = f"the recomputation ran this: {again.results}"
            message = "a checkpoint took another path when it was recomputed"
            others = [self.spans.span(first.site, Role.STEP, f"forward ran this: {first.results}")]
        diagnosis = self.diagnose(
            Kind.BACKWARD_ERROR,
            message,
            again.site,
            label,
            help="the function runs twice: move any state that it changes, such as a cache, a flag "
            "or a random draw, out of the checkpoint, and pass the result in",
            notes=[f"it was recomputed {when_called(self.spans, backward.site)}"],
            others=others,
        )
        self.collector.explain(error.exception, in_backward(self, diagnosis, backward))

    def _log(self, region: Region) -> RegionLog:
        data = region.check_data
        log: RegionLog = data.get(RegionLog) or data.setdefault(RegionLog, RegionLog())
        if log.run != region.runs:
            log.run, log.position, log.difference, log.saved_again = region.runs, 0, None, []
            self._recomputed.append(log)
        return log

    def _note_forward(self, log: RegionLog, call: Call, ran: RegionOp) -> None:
        log.ops.append(ran)
        log.own.update(map(id, call.results))
        for tensor in call.written:  # It may update its own state, as batch norm does.
            log.outside.pop(id(tensor), None)
            log.outside.pop(id(tensor._base), None)
        if call.op.reads_no_tensor:
            return
        for operand in call.operands:
            if id(operand) not in log.own and id(operand) not in log.outside:
                for saved in self._tracker.track([operand], call.site):
                    log.outside[id(operand)] = saved, call.site

    def _note_recomputation(self, log: RegionLog, call: Call, ran: RegionOp) -> None:
        if log.difference is not None or log.position >= len(log.ops):
            return
        first = log.ops[log.position]
        log.position += 1
        if (first.site.op, first.results) != (ran.site.op, ran.results):
            log.difference = first, ran
            return
        for operand in call.operands:
            saved, site = log.outside.pop(id(operand), (None, None))
            is_written = saved is not None and saved() is operand and saved.writes
            if saved and site and is_written and self._tracker.has_changed(saved):
                self._overwritten.append((saved, RegionOp(site, "", [])))
        for saved, position in log.saved_again if call.written else ():
            if saved.writes and self._tracker.has_changed(saved):
                self._overwritten.append((saved, log.ops[position]))

    def _report_write(self, saved: Saved, forward: Site, backward: Backward) -> None:
        notes = [
            f"a checkpoint recomputed it {when_called(self.spans, backward.site)}",
            "a checkpoint checks no versions, so the gradient is silently wrong",
        ]
        diagnosis = explain_overwrite(
            self, Kind.SILENT_WRITE, saved, saved.writes, forward, backward.site, notes
        )
        self.report(in_backward(self, diagnosis, backward, stop_at=forward))
