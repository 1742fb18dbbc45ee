"""Decides whether a write to a saved tensor has changed a gradient."""

from collections.abc import Sequence

from autograd_diagnosis.checks.errors.overwrite.explain import explain_overwrite
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.nodes import in_backward, when_called
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders import reads
from autograd_diagnosis.recorders.saved_tensors import Need, Saved, SavedTensors, Write
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.errors import EngineError, Problem
from autograd_diagnosis.trace.events import Backward, NodeRun
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.tables import NodeRecord


class Overwrite(Check):
    """Explains the engine's version error, and finds the writes that the engine misses."""

    kinds = (Kind.INPLACE_CONFLICT, Kind.SILENT_WRITE)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tracker = context.check(SavedTensors)
        self.wants_nodes = self._tracker.checksummed
        # For each running node, the saved tensors that changed and the inputs that this affects.
        self._changed: dict[NodeRun, list[tuple[Saved, Sequence[int]]]] = {}

    def node_started(self, run: NodeRun) -> None:
        if run.record is None:
            return
        for saved in run.record.saved:
            if saved.checksum is not None and (inputs := self._affected_inputs(run, saved)):
                self._changed.setdefault(run, []).append((saved, inputs))

    def node_finished(self, run: NodeRun) -> None:
        if run.record is None:
            return
        # Only now is it known which gradients this pass computes.
        for saved, inputs in self._changed.pop(run, ()) if self._changed else ():
            if any(run.grad_inputs[position] is not None for position in inputs):
                writes = [write for write in saved.writes if write.changed]
                self.report(self._explain(Kind.SILENT_WRITE, run, run.record, saved, writes))

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        self._changed.clear()
        run = backward.run
        if error.problem is Problem.OVERWRITTEN and run is not None and run.record is not None:
            self.collector.explain(error.exception, self._explain_conflict(run, run.record, error))

    def _affected_inputs(self, run: NodeRun, saved: Saved) -> Sequence[int]:
        tensor = saved()
        if tensor is None:
            return ()
        is_versioned = saved.need is not Need.UNVERSIONED
        if is_versioned and self.engine.version(tensor) != saved.version:
            return ()  # The engine will raise.
        all_inputs = range(len(run.node.next_functions))
        inputs = reads.read_for(self.engine, run.node, tensor) if is_versioned else all_inputs
        return inputs if inputs and self._tracker.has_changed(saved) else ()

    def _explain_conflict(
        self, run: NodeRun, record: NodeRecord, error: EngineError
    ) -> Diagnosis | None:
        expected, now = int(error.details["expected"]), int(error.details["now"])

        def fit(saved: Saved) -> tuple[bool, bool, bool]:
            tensor = saved()
            if tensor is None:
                return bool(saved.writes), saved.version == expected, False
            same_shape = str(list(tensor.shape)) == error.details["shape"]
            return self.engine.version(tensor) == now, saved.version == expected, same_shape

        saved = max(record.saved, key=fit, default=None)
        if saved is None or not fit(saved)[0]:
            return None
        # DistributedDataParallel puts the version back after its writes.
        next_versions = [write.version_before for write in saved.writes[1:]] + [now]
        writes = [
            write
            for write, next_version in zip(saved.writes, next_versions, strict=False)
            if write.noticed and write.version_before != next_version
        ]
        if saved.version is not None and saved.version > expected:
            # The op saved an operand, and then wrote to the same storage.
            writes.insert(0, Write(record.site, noticed=True))
        return self._explain(Kind.INPLACE_CONFLICT, run, record, saved, writes, expected)

    def _explain(
        self,
        kind: Kind,
        run: NodeRun,
        record: NodeRecord,
        saved: Saved,
        writes: Sequence[Write],
        version: int | None = None,
    ) -> Diagnosis:
        backward, forward = run.backward, record.forward_site
        notes = [f"{run.node.name()} needed it {when_called(self.spans, backward.site)}"]
        if saved.need is Need.UNVERSIONED:
            notes.append("`ctx` keeps it as a plain attribute, so the gradient is silently wrong")
        elif kind is Kind.SILENT_WRITE:
            notes.append(
                "the write did not count as a new version, so the gradient is silently wrong"
            )
        writes = writes or [Write(backward.site, noticed=False, seen=False)]
        diagnosis = explain_overwrite(
            self, kind, saved, writes, forward, backward.site, notes, version, backward.roots
        )
        return in_backward(self, diagnosis, backward, run, forward)
