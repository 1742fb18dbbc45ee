"""`repeated-batch`: a batch's rows are all equal, or steps get one batch over and over."""

import functools
from dataclasses import dataclass, field

import numpy as np

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.sites import Site, live_frames
from autograd_diagnosis.trace.containers import tensors_of
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, Fetch, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, Explain
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import WeakTable

_MAX_TENSORS = 16  # A step that uses more data tensors than this is not judged.
_MAX_OPS = 2000
_MIN_ROWS = 4
_STEPS_AWAKE, _STEPS_ASLEEP = 3, 100  # After a few healthy steps, it rests for many.
_REPEATS = {"broadcast_to", "expand", "expand_as", "repeat", "repeat_interleave", "tile"}


@dataclass
class _Data:
    """A summary of one tensor. Its numbers are read with those of the step."""

    site: Site  # The call that it was given to.
    origin: Site | None  # The call that put its rows together, if that was in this step.
    rows: int
    checksum: float | None = None
    rows_differ: float | None = None
    row_varies: float | None = None

    def receive(self, numbers: list[float | None]) -> None:
        self.checksum, self.rows_differ, self.row_varies = numbers


@dataclass
class _Step:
    """The data of one step."""

    used: list[_Data] = field(default_factory=list)  # All that has met the graph.
    fetched: list[_Data] = field(default_factory=list)
    indices: list[int] = field(default_factory=list)
    origins: WeakTable[Site] = field(default_factory=WeakTable)
    seen: WeakTable[int | None] = field(default_factory=WeakTable)  # With each one's version.
    ops: int = 0
    is_unclear: bool = False


class RepeatedBatch(EvidenceCheck):
    """Compares all the data that enters the graph, across its rows and from step to step."""

    kinds = (Kind.REPEATED_BATCH,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._recorder = context.check(StepRecorder)
        self._step = _Step() if self.collector.has_optimizer else None  # None while it rests.
        self._previous: WeakTable[_Step] = WeakTable()  # By optimizer.
        self._healthy_steps = 0

    def parameters_held(self, event: OptimizerEvent) -> None:
        self._step, self._healthy_steps = _Step(), 0

    def batch_fetched(self, fetch: Fetch) -> None:
        if (step := self._step) is None or step.is_unclear:
            return
        tensors = list(tensors_of(fetch.batch, self.engine.tensor_type))
        for tensor in tensors:
            step.origins.put(tensor, fetch.site)
        step.indices += fetch.indices
        if tensors:
            self._add(step, step.fetched, tensors[0], fetch.site)

    def after_op(self, call: Call) -> None:
        if (step := self._step) is None or step.is_unclear or self.state.thread.step_depth:
            return
        step.ops += 1
        step.is_unclear = step.ops > _MAX_OPS
        if call.records:
            for tensor in call.operands:
                if self._is_new_data(step, call, tensor):
                    self._add(step, step.used, tensor, self._outermost_call(call))
        elif call.results and len(call.operands) > 1 and not self.engine.is_grad_enabled():
            # What was fetched may be for this evaluation.
            step.is_unclear |= not call.written and any(x.requires_grad for x in call.operands)
        elif call.results:
            source = call.operands[0] if call.operands and call.op.plain not in _REPEATS else None
            keeps_rows = source is not None and source.shape[:1] == call.results[0].shape[:1]
            if origin := step.origins.find(source) if keeps_rows else call.site:
                step.origins.put(call.results[0], origin)
        elif call.op.exits and call.name != "item":  # A batch may steer the step through Python.
            step.is_unclear |= any(id(each) in step.origins for each in call.operands)

    def before_step(self, step: OptimizerEvent) -> None:
        data, self._healthy_steps = self._step, self._healthy_steps + 1
        if data is not None and data.used and not data.is_unclear:
            previous = self._previous.find(step.optimizer)
            self._previous.put(step.optimizer, data)
            causes = self._causes(step, data, previous) if previous else {}
            self.weigh(step.identity, causes)
            if causes:
                self._healthy_steps = 0
        self._healthy_steps %= _STEPS_ASLEEP
        self._step = _Step() if self._healthy_steps < _STEPS_AWAKE else None

    def _causes(self, step: OptimizerEvent, data: _Step, previous: _Step) -> dict[str, Explain]:
        first = data.used[0]
        if _checksums(data.used) == _checksums(previous.used):
            has_other_rows = not data.indices or sorted(data.indices) != sorted(previous.indices)
            is_other = _checksums(data.fetched) != _checksums(previous.fetched) and has_other_rows
            if data.fetched and is_other and first.origin is None:
                return {"same": functools.partial(self._explain_same, step, data)}
            return {}
        if first.origin is None or first.origin.op in _REPEATS or first.rows < _MIN_ROWS:
            return {}
        constants = _checksums(previous.used)
        changing = [each for each in data.used if each.checksum not in constants]
        is_one_sample = first in changing and all(x.rows_differ == 0 for x in changing)
        if is_one_sample and first.row_varies:
            return {"rows": functools.partial(self._explain_rows, step, first)}
        return {}

    def _is_new_data(self, step: _Step, call: Call, tensor: Tensor) -> bool:
        if self.engine.grad_fn(tensor) is not None or self.state.extras.is_parameter(tensor):
            return False
        leaf, version = self.state.leaves.find(tensor), self.engine.version(tensor)
        if (leaf and leaf.is_in_optimizer) or call.has_written(tensor):
            return False
        is_new = id(tensor) not in step.seen or step.seen.find(tensor) != version
        step.seen.put(tensor, version)
        return is_new

    def _outermost_call(self, call: Call) -> Site:
        frames = [x for x in live_frames(call.frame) if x.f_code is self.engine.module_call]
        return self.state.sites.capture("forward", frames[-1].f_back) if frames else call.site

    def _add(self, step: _Step, found: list[_Data], tensor: Tensor, site: Site) -> None:
        is_plain = not tensor.is_complex() and tensor.__class__ is self.engine.tensor_type
        is_readable = is_plain and self.engine.storage(tensor) is not None and not tensor.is_nested
        if not is_readable or not tensor.numel() or len(found) >= _MAX_TENSORS:
            step.is_unclear = True
            return
        space, rows = self.state.workspace([tensor]), tensor.shape[0] if tensor.ndim else 1
        with np.errstate(all="ignore"):
            values = space.xp.asarray(space.values(tensor), dtype=space.xp.float32).reshape(
                rows, -1
            )
            # Running sums make the checksum depend on where each value stands.
            checksum = values.sum(0).cumsum(0).sum() + values.sum(1).cumsum(0).sum()
        numbers = checksum, (values != values[:1]).any(), (values[0] != values[0, 0]).any()
        found.append(_Data(site, step.origins.find(tensor), rows))
        self._recorder.read_later([each * 1.0 for each in numbers], found[-1].receive)

    def _explain_same(self, step: OptimizerEvent, data: _Step, count: int) -> Diagnosis:
        fetch = self.spans.place(data.fetched[0].site)
        return self.diagnose(
            Kind.REPEATED_BATCH,
            "each step trains on the same batch, though others are fetched",
            data.used[0].site,
            f"this gets the same {data.used[0].rows} rows each time",
            help=f"pass it the batch that is fetched at {fetch}",
            notes=[f"no data that entered the loss changed in {self.steps_of(step, count)}"],
        )

    def _explain_rows(self, step: OptimizerEvent, data: _Data, count: int) -> Diagnosis:
        return self.diagnose(
            Kind.REPEATED_BATCH,
            f"all {data.rows} rows of each batch are equal",
            data.origin or data.site,
            "this batch holds one sample many times",
            help="store a copy of each sample: a list or array that is reused holds only the last",
            notes=[f"the inputs and targets had equal rows in {self.steps_of(step, count)}"],
        )


def _checksums(tensors: list[_Data]) -> list[float | None]:
    return [each.checksum for each in tensors]
