"""Sums up the data that one step fetches, draws and uses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.containers import tensors_of
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, Fetch
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.step_recorder import StepRecorder
from autograd_diagnosis.trace.tables import WeakTable

_SEQUENCES = list, np.ndarray
_REPEATS = {"broadcast_to", "expand", "expand_as", "repeat", "repeat_interleave", "tile"}
DRAWS = {
    *("bernoulli", "multinomial", "normal", "random", "randperm", "uniform"),
    *("rand", "rand_like", "randint", "randint_like", "randn", "randn_like"),
}
_MAX_TENSORS = 16  # A step that uses more data tensors than this is not judged.
_MAX_OPS = 2000


@dataclass
class Data:
    """A summary of one tensor. Its numbers are read with those of the step."""

    site: Site  # The call that it was given to.
    origin: Site | None  # The call in this step that put its rows together, but no repetition.
    source: Site | None  # The fetch, draw or conversion from NumPy in this step that led to it.
    shape: tuple[int, ...]
    checksum: float | None = None
    rows_differ: float | None = None
    row_varies: float | None = None

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    def receive(self, numbers: list[float | None]) -> None:
        self.checksum, self.rows_differ, self.row_varies = numbers


class StepData:
    """The data of one step."""

    def __init__(self, recorder: StepRecorder) -> None:
        self.used: list[Data] = []  # All that has met the graph.
        self.fetched: list[Data] = []  # The first tensor of each batch.
        self.indices: list[int] = []  # Of the fetched rows.
        self.batches_per_epoch = 0
        self.drawn: dict[tuple[int, ...], Site] = {}  # The draws, by the shapes that they led to.
        self.sliced: dict[tuple[int, ...], tuple[Site, object]] = {}  # With where they start.
        self.is_unclear = False
        # What was fetched or drawn may be for an evaluation, or steer the step through Python.
        self.has_other_uses = False
        self.uses_fetched_inputs = False
        self._from_inputs: WeakTable[bool] = WeakTable()  # From the first tensor of a batch.
        self._recorder, self._state, self._engine = recorder, recorder.state, recorder.engine
        self._origins: WeakTable[Site] = WeakTable()
        self._sources: WeakTable[Site] = WeakTable()
        self._seen: WeakTable[int | None] = WeakTable()  # With each one's version.
        self._ops = 0

    def add_fetch(self, fetch: Fetch) -> None:
        tensors = list(tensors_of(fetch.batch, self._engine.tensor_type))
        for tensor in tensors:
            self._origins.put(tensor, fetch.site)
            self._sources.put(tensor, fetch.site)
        self.indices += fetch.indices
        self.batches_per_epoch = fetch.batches_per_epoch
        if tensors:
            self._from_inputs.put(tensors[0], True)
            self._add(self.fetched, tensors[0], fetch.site)

    def add_op(self, call: Call) -> None:
        self._ops += 1
        self.is_unclear = self._ops > _MAX_OPS
        if call.records:
            for tensor in call.operands:
                self.uses_fetched_inputs |= id(tensor) in self._from_inputs
                if self._is_new_data(call, tensor):
                    self._add(self.used, tensor, self._outermost_call(call))
        elif call.results and len(call.operands) > 1 and self._evaluates(call):
            self.has_other_uses = True
        elif call.results:
            self._follow(call)
        elif call.op.exits and call.name != "item":
            self.has_other_uses |= any(id(each) in self._origins for each in call.operands)

    def _evaluates(self, call: Call) -> bool:
        uses_weights = any(map(self._state.extras.is_parameter, call.operands))
        return uses_weights and not (call.written or self._engine.is_grad_enabled())

    def _follow(self, call: Call) -> None:
        result, first = call.results[0], call.operands[0] if call.operands else None
        keeps_rows = first is not None and first.shape[:1] == result.shape[:1]
        origin = self._origins.find(first) if keeps_rows else call.site
        if origin and not self._repeats(call):
            self._origins.put(result, origin)
        if any(id(each) in self._from_inputs for each in call.operands):
            for each in call.results:
                self._from_inputs.put(each, True)
        picks_rows = call.op.selects and not keeps_rows and not result.is_nested
        if picks_rows:
            self.sliced.setdefault(tuple(result.shape), (call.site, self._start_of(call.args[-1])))
        sources = [each for each in map(self._sources.find, call.operands) if each is not None]
        is_from_python = call.op.enters or (picks_rows and isinstance(call.args[-1], _SEQUENCES))
        if call.op.plain in DRAWS or (is_from_python and not sources):
            sources.append(call.site)
        if sources:
            for each in call.results:
                self._sources.put(each, sources[0])
            if op_named(sources[0].op).plain in DRAWS and not result.is_nested:
                self.drawn.setdefault(tuple(result.shape), sources[0])

    def _start_of(self, index: Any) -> object:
        """Return a value that differs from step to step if `index` picks other rows each time."""
        if id(index) in self._origins:
            return object()
        start = index.start if isinstance(index, slice) else index
        return start if isinstance(start, int) else None

    def _repeats(self, call: Call) -> bool:
        """One tensor that is joined to itself is repeated on purpose, unless it was refilled."""
        if call.op.plain in ("cat", "stack") and len(set(map(id, call.operands))) == 1:
            return not self._engine.version(call.operands[0])
        return call.op.plain in _REPEATS

    def _is_new_data(self, call: Call, tensor: Tensor) -> bool:
        if self._engine.grad_fn(tensor) is not None or self._state.extras.is_parameter(tensor):
            return False
        leaf, version = self._state.leaves.find(tensor), self._engine.version(tensor)
        if (leaf and leaf.is_in_optimizer) or call.has_written(tensor):
            return False
        is_new = id(tensor) not in self._seen or self._seen.find(tensor) != version
        self._seen.put(tensor, version)
        return is_new

    def _outermost_call(self, call: Call) -> Site:
        frames = list(call.sites.module_frames(call.frame))
        return self._state.sites.capture("forward", frames[-1].f_back) if frames else call.site

    def _add(self, found: list[Data], tensor: Tensor, site: Site) -> None:
        is_plain = not tensor.is_complex() and tensor.__class__ is self._engine.tensor_type
        is_readable = is_plain and self._engine.storage(tensor) is not None and not tensor.is_nested
        if not is_readable or not tensor.numel() or len(found) >= _MAX_TENSORS:
            self.is_unclear = True
            return
        data = Data(site, self._origins.find(tensor), self._sources.find(tensor), (*tensor.shape,))
        found.append(data)
        self._recorder.read_later(self._summary(tensor, data.rows), data.receive)

    def _summary(self, tensor: Tensor, rows: int) -> list[Any]:
        space = self._state.workspace([tensor])
        with np.errstate(all="ignore"):
            values = space.xp.asarray(space.values(tensor), dtype=space.xp.float32)
            values = values.reshape(rows, -1)
            # Running sums make the checksum depend on where each value stands.
            checksum = values.sum(0).cumsum(0).sum() + values.sum(1).cumsum(0).sum()
        numbers = checksum, (values != values[:1]).any(), (values[0] != values[0, 0]).any()
        return [each * 1.0 for each in numbers]
