"""Records which op made which value in a run, and compares each with that of an earlier run."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autograd_diagnosis.source.sites import Site, live_frames
from autograd_diagnosis.source.spans import Spans, positions
from autograd_diagnosis.trace.engine import Array, Tensor, is_inexact
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.rerun.probe.confinement import (
    Confinement,
    Layout,
    common_part,
    moved_elements,
)

MAX_KEPT_BYTES = 2**31  # The earlier run's results are kept on the host, up to this size.
RESHAPES = ("view", "reshape", "view_as", "reshape_as")
_LENGTHENS = ("cat", "concat", "concatenate", "pad", "conv1d")
# An op's tolerance is this many times finer than an output's, so that no op on the way is missed.
_FINER = 16


@dataclass(eq=False)
class Value:
    """A tensor as one op left it."""

    shape: tuple[int, ...]
    is_inexact: bool
    has_graph: bool
    layout: Layout = Layout.UNMOVED
    maker: "OpRun | None" = None
    outside: Tensor | None = None  # Where no op of the run made it: an input, weight or buffer.
    is_detached: bool = False  # It comes from the weights but has no graph, as an argmax does.
    is_resized: bool = False  # It had another shape in the earlier run.


@dataclass(eq=False)
class OpRun:
    """One call of an op."""

    number: int
    op: Op
    site: Site
    module: Any  # The innermost that was running.
    layer: Any  # That module, if it is one of the engine's recurrent or attention layers.
    operands: list[Value]
    results: list[Value] = field(default_factory=list)


class Flow:
    """The first run only keeps its results. The second is given the first, and compares."""

    def __init__(
        self,
        state: TraceState,
        spans: Spans,
        earlier: "tuple[Flow, Confinement] | None" = None,
    ) -> None:
        self.outputs: dict[Hashable, Value] = {}
        self.has_diverged = False  # The two runs took other paths, as experts' routing does.
        self._state, self._spans, self._earlier = state, spans, earlier
        self._values: WeakTable[Value] = WeakTable()
        self._kept: dict[Hashable, Array | None] = {}
        self._kept_bytes = 0
        self._calls: Counter[Hashable] = Counter()
        self._ops = 0

    def add_input(self, tensor: Tensor, original: Tensor, is_changed: bool) -> None:
        value = self._value_of(tensor)
        value.outside, value.layout = original, Layout.AXIS if is_changed else Layout.UNMOVED

    def add_output(self, key: Hashable, tensor: Tensor) -> None:
        self.outputs[key] = self._value_of(tensor)

    def add_op(self, call: Call, tolerance: float) -> None:
        place = call.name, call.site.module, self._line_of(call.site)
        self._calls[place] += 1
        tensors = list(self._new_tensors(call))
        keys = [(place, self._calls[place], number) for number in range(len(tensors))]
        if self._earlier is None:
            self._kept.update(zip(keys, map(self._keep, tensors), strict=True))
            return
        self._ops += 1
        operands = call.operands
        if call.op.reads_no_tensor or call.op.reads_first_only:
            operands = operands[: call.op.reads_first_only]
        given = list(map(self._value_of, operands))
        given += [self._value_of(x._base) for x in call.written if x._base is not None]
        module = self._module_of(call)
        layer = module if self._is_layer(module) else None
        run = OpRun(self._ops, call.op, call.site, module, layer, given)
        for key, tensor in zip(keys, tensors, strict=True):
            value = self._describe(tensor)
            value.maker = run
            is_from_weights = any(each.has_graph or each.is_detached for each in given)
            value.is_detached = is_from_weights and not value.has_graph
            value.layout = self._compare(key, tensor, value, run, tolerance / _FINER)
            run.results.append(self._values.put(tensor, value))

    def _new_tensors(self, call: Call) -> Iterator[Tensor]:
        """Yield what the call has made or written. A write to a view changes its base too."""
        operands = set(map(id, call.operands))
        for tensor in call.results:
            is_written = call.has_written(tensor)
            # The ops inside a custom Function have been reported already.
            if is_written or not (id(tensor) in operands or call.custom_function):
                yield tensor
            if is_written and tensor._base is not None:
                yield tensor._base

    def _keep(self, tensor: Tensor) -> Array | None:
        if self._state.engine.storage(tensor) is None or self._kept_bytes > MAX_KEPT_BYTES:
            return None
        values = np.array(self._state.engine.array(tensor))
        self._kept_bytes += values.nbytes
        return values

    def _compare(
        self, key: Hashable, tensor: Tensor, value: Value, run: OpRun, tolerance: float
    ) -> Layout:
        assert self._earlier is not None
        (first, confinement), engine = self._earlier, self._state.engine
        if key not in first._kept:
            self.has_diverged = value.is_resized = True
        before = first._kept.pop(key, None)
        if before is None or engine.storage(tensor) is None or before.ndim != tensor.ndim:
            is_still = all(each.layout is Layout.UNMOVED for each in run.operands)
            return Layout.UNMOVED if is_still else Layout.UNKNOWN
        if before.shape != value.shape:
            self.has_diverged = value.is_resized = True
        moved = moved_elements(*common_part(before, engine.array(tensor)), tolerance)
        if run.op.plain in _LENGTHENS and all(each.layout.is_confined for each in run.operands):
            for operand in run.operands:
                if operand.layout is Layout.AXIS:
                    confinement.learn_longer_axis(moved, operand.shape)
        # A reshape that only permutes the sizes stands for a transpose, and merges no axes.
        is_swap = run.op.plain in RESHAPES and _are_permuted(run.operands[0].shape, value.shape)
        return confinement.layout(moved, may_merge=not is_swap)

    def _value_of(self, tensor: Tensor) -> Value:
        if (value := self._values.find(tensor)) is None:
            value = self._values.put(tensor, self._describe(tensor))
            value.outside = tensor
        return value

    def _describe(self, tensor: Tensor) -> Value:
        inexact = is_inexact(tensor)
        shape = () if getattr(tensor, "is_nested", False) else tuple(tensor.shape)
        has_graph = tensor.requires_grad or (inexact and self._state.thread.in_function)
        return Value(shape, inexact, has_graph)

    def _line_of(self, site: Site) -> Hashable:
        """A call's offset changes once Python has specialised it. Its position does not."""
        for code, offset in site.frames():
            if self._spans.is_user_code(code.co_filename):
                return id(code), positions(code, offset)
        return None

    def _module_of(self, call: Call) -> Any:
        module_call = self._state.engine.module_call
        frames = (each for each in live_frames(call.frame) if each.f_code is module_call)
        return next((frame.f_locals["self"] for frame in frames), None)

    def _is_layer(self, module: Any) -> bool:
        """One engine runs such a layer as one op, and another as many."""
        nn = self._state.extras.api.nn
        return isinstance(module, nn.RNNBase | nn.modules.rnn.RNNCellBase | nn.MultiheadAttention)


def _are_permuted(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    first, second = (tuple(size for size in shape if size > 1) for shape in (first, second))
    return first != second and sorted(first) == sorted(second)
