"""Compares the data that enters the graph, across its rows and from step to step."""

import ast
import functools

from autograd_diagnosis.checks.training.repeated_batch.data import DRAWS, Data, StepData
from autograd_diagnosis.checks.training.repeated_batch.reseeding import reseeding_before
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.events import Call, Fetch, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck, Explain
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import WeakTable

_MIN_ROWS = 4
_STEPS_AWAKE, _STEPS_ASLEEP = 3, 100  # After a few healthy steps, it rests for many.


class RepeatedBatch(EvidenceCheck):
    """One batch in each step is full-batch training, unless the program tries to get others."""

    kinds = (Kind.REPEATED_BATCH,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._recorder = context.check(StepRecorder)
        # It holds the data of the current step, and is empty while the check rests.
        self._current = [StepData(self._recorder)] if self.collector.has_optimizer else []
        self._previous: WeakTable[StepData] = WeakTable()  # By optimizer.
        self._healthy_steps = 0

    def parameters_held(self, event: OptimizerEvent) -> None:
        self._current[:], self._healthy_steps = [StepData(self._recorder)], 0

    def batch_fetched(self, fetch: Fetch) -> None:
        for data in self._current:
            if not data.is_unclear:
                data.add_fetch(fetch)

    def wants(self, op: Op) -> Gate:
        return self._current

    def after_op(self, call: Call) -> None:
        for data in self._current:
            if not data.is_unclear and not self.state.thread.step_depth:
                data.add_op(call)

    def before_step(self, step: OptimizerEvent) -> None:
        data = next(iter(self._current), None)
        self._healthy_steps += 1
        if data is not None and data.used and not data.is_unclear:
            previous = self._previous.find(step.optimizer)
            self._previous.put(step.optimizer, data)
            explain = self._fault(step, data, previous) if previous else None
            self.weigh(step.identity, {"batch": explain} if explain else {})
            if explain:
                self._healthy_steps = 0
        self._healthy_steps %= _STEPS_ASLEEP
        self._current[:] = [StepData(self._recorder)] if self._healthy_steps < _STEPS_AWAKE else []

    def _fault(self, step: OptimizerEvent, data: StepData, previous: StepData) -> Explain | None:
        first, earlier = data.used[0], _checksums(previous.used)
        if _checksums(data.used) == earlier:
            return self._why_the_same(step, data, previous)
        changing = [each for each in data.used if each.checksum not in earlier]
        if first not in changing:
            if _ignores_its_inputs(data, previous):
                return functools.partial(self._explain_call, step, first, data.fetched[0].site)
            return None
        if _is_fetched(first) and 0 < len(data.indices) == len(set(data.indices)):
            changing = [each for each in changing if len(each.shape) > 1]  # Labels may differ.
        if _is_one_sample(first, changing):
            return functools.partial(self._explain_rows, step, first)
        return None

    def _why_the_same(
        self, step: OptimizerEvent, data: StepData, previous: StepData
    ) -> Explain | None:
        first, source = data.used[0], data.used[0].source
        has_other_rows = sorted(data.indices) != sorted(previous.indices)
        if (
            source is not None
            and not _is_fetched(first)
            and (seeding := self._reseeding(source, step))
        ):
            return functools.partial(self._explain_seeding, step, source, seeding)
        if data.has_other_uses:
            return None
        if source is not None and _is_fetched(first):
            if has_other_rows and _is_one_sample(first, [first]):
                return functools.partial(self._explain_rows, step, first)
            has_more = len(data.fetched) < data.batches_per_epoch and not has_other_rows
            if has_more and not self.spans.library_spans(source):  # A trainer may overfit a batch.
                return functools.partial(self._explain_fetch, step, data)
            return None
        is_other = _checksums(data.fetched) != _checksums(previous.fetched)
        if data.fetched and is_other and (has_other_rows or not data.indices):
            return functools.partial(self._explain_call, step, first, data.fetched[0].site)
        other = _unused_batch(data, previous)
        if other is not None and first.shape and not any(map(_is_drawn, data.used)):
            return functools.partial(self._explain_call, step, first, other)
        return None

    def _reseeding(self, source: Site, step: OptimizerEvent) -> Location | None:
        seeding = reseeding_before(source, step.site, self.spans)
        if (
            seeding
            and op_named(source.op).plain not in DRAWS
            and isinstance(seeding.expression, ast.Call)
        ):
            # The engine's seed does not reach values that come from NumPy or Python.
            return None if last_name(seeding.expression.func) == "manual_seed" else seeding
        return seeding

    def _explain_call(self, step: OptimizerEvent, data: Data, other: Site, count: int) -> Diagnosis:
        verb = "drawn" if op_named(other.op).plain in DRAWS else "fetched"
        return self.diagnose(
            Kind.REPEATED_BATCH,
            f"each step trains on the same batch, though others are {verb}",
            data.site,
            f"this gets the same {data.rows} rows each time",
            help=f"pass it the batch that is {verb} at {self.spans.place(other)}",
            notes=[self._no_change(step, count)],
        )

    def _explain_fetch(self, step: OptimizerEvent, data: StepData, count: int) -> Diagnosis:
        fetch = data.fetched[0].site
        if seeding := reseeding_before(fetch, step.site, self.spans):
            return self._explain_seeding(step, fetch, seeding, count)
        return self.diagnose(
            Kind.REPEATED_BATCH,
            "each step trains on the same batch, because the loader starts again each time",
            fetch,
            f"this gives only the first of {data.batches_per_epoch} batches",
            help="loop over the loader with `for`, or call `iter` on it once, before the loop",
            notes=[self._no_change(step, count)],
        )

    def _explain_seeding(
        self, step: OptimizerEvent, draw: Site, seeding: Location, count: int
    ) -> Diagnosis:
        is_one_line = self.spans.locate(draw).statement is seeding.statement
        return self.diagnose(
            Kind.REPEATED_BATCH,
            "each step trains on the same batch, because each draws it from the same seed",
            draw,
            "this runs again for each step",
            help="seed once, before the loop",
            location=seeding,
            notes=[self._no_change(step, count)],
            others=[] if is_one_line else [self.spans.span(draw, Role.STEP, "the batch")],
        )

    def _explain_rows(self, step: OptimizerEvent, data: Data, count: int) -> Diagnosis:
        help = "store a copy of each sample: a list or array that is reused holds only the last"
        if _is_fetched(data):
            help = "make the data set return a sample of its own for each index, in a new object"
        return self.diagnose(
            Kind.REPEATED_BATCH,
            f"all {data.rows} rows of each batch are equal",
            data.origin or data.site,
            "this batch holds one sample many times",
            help=help,
            notes=[f"the inputs had equal rows in {self.steps_of(step, count)}"],
        )

    def _no_change(self, step: OptimizerEvent, count: int) -> str:
        return f"the inputs did not change in {self.steps_of(step, count)}"


def _is_one_sample(inputs: Data, tensors: list[Data]) -> bool:
    """Rows that the program repeats itself, and constant test data, are no fault."""
    if inputs.origin is None or inputs.rows < _MIN_ROWS:
        return False
    return bool(inputs.row_varies) and all(each.rows_differ == 0 for each in tensors)


def _ignores_its_inputs(data: StepData, previous: StepData) -> bool:
    """Say whether a batch's targets are used, with old inputs of the same shape as its own."""
    if not data.fetched or data.uses_fetched_inputs or data.has_other_uses:
        return False
    is_other = _checksums(data.fetched) != _checksums(previous.fetched)
    return is_other and data.used[0].shape == data.fetched[0].shape


def _unused_batch(data: StepData, previous: StepData) -> Site | None:
    """Return where the step has drawn or picked something that could have been its batch."""
    first = data.used[0]
    if (rows := data.drawn.get((first.rows,))) and rows.op in ("randint", "randperm"):
        return rows
    is_old = all(each.origin is None for each in data.used)
    (site, start), (_, earlier) = (x.sliced.get(first.shape, (None, 0)) for x in (data, previous))
    return data.drawn.get(first.shape) or (site if is_old and start != earlier else None)


def _is_fetched(data: Data) -> bool:
    return data.source is not None and data.source.op == Fetch.name


def _is_drawn(data: Data) -> bool:
    return data.source is not None and op_named(data.source.op).plain in DRAWS


def _checksums(tensors: list[Data]) -> list[float | None]:
    return [each.checksum for each in tensors]
