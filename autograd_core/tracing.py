"""The adapter for this engine: it passes what the observer is told on to the trace."""

import contextlib
import functools
import inspect
import math
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from types import CodeType
from typing import Any

import numpy as np

import autograd_core
from autograd_core import observer
from autograd_core._tensor import Tensor
from autograd_core.autograd.node import AccumulateGrad, Node, peek_sequence_nr
from autograd_core.autograd.saved import SavedTensor
from autograd_core.autograd.state import state
from autograd_core.dtypes import FLOAT32, INEXACT_KINDS
from autograd_core.nn import Module
from autograd_core.tensor_base import wrap
from autograd_diagnosis.output import text
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.engine import Array, Extras
from autograd_diagnosis.trace.errors import NAN_PHRASE
from autograd_diagnosis.trace.events import Backward, Region
from autograd_diagnosis.trace.graph import graph_behind
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import NodeRecord

__tracebackhide__ = True

# Unlike `dot`, it warns of no overflow. NumPy's dispatch around it costs as much as a small sum.
_dot = inspect.unwrap(np.vdot)


class BundledEngine:
    """Answers the trace's questions about this engine's tensors and nodes."""

    name = "autograd_core"
    tensor_type: type = Tensor
    module_call: CodeType | None = Module.__call__.__code__

    def __init__(self) -> None:
        # Bound here, as a method around each would cost more than the call itself.
        self.storage = attrgetter("_storage")
        self.is_shared_with_numpy = attrgetter("shared_with_numpy")
        self.version = attrgetter("_counter.version")
        self.sequence_nr = attrgetter("_number")
        self.record = attrgetter("_trace_record")
        self.next_sequence_nr = peek_sequence_nr
        self.is_grad_enabled = functools.partial(getattr, state, "recording")
        # The trace works on the arrays, so there is nothing to hide. Threads only take turns.
        self._lock = threading.RLock()
        self.unobserved = functools.partial(getattr, self, "_lock")
        # Anomaly mode sets this, to fill the `metadata` of each new node.
        self.describe: Callable[[Node, NodeRecord], None] | None = None

    def is_distributed(self) -> bool:
        return False

    def is_finite(self, tensor: Tensor) -> bool:
        values = tensor._array
        if values.dtype.kind not in INEXACT_KINDS:
            return True
        # The quickest pass over all values, and finite nearly whenever they are.
        flat = values.ravel("K")
        if values.itemsize > 2 and math.isfinite(_dot(flat, flat).real):
            return True
        return bool(np.isfinite(values).all())

    def copy(self, tensor: Tensor) -> Tensor:
        return wrap(tensor._array.copy())

    def array(self, tensor: Tensor) -> Array:
        # NumPy's own functions do not all know bfloat16, whose kind is "V".
        values = tensor._array
        return values.astype(FLOAT32) if values.dtype.kind == "V" else values

    def grad_fn(self, tensor: Tensor) -> Node | None:
        if tensor._base is None:
            return tensor._grad_fn
        try:
            return tensor.grad_fn
        except RuntimeError:  # a view whose base was written in a way that is forbidden
            return None

    def leaf(self, node: Node) -> Tensor | None:
        return node.variable if isinstance(node, AccumulateGrad) else None

    def saved(self, node: Node) -> list[Tensor]:
        tensors = []
        for item in node._saved or ():
            if type(item) is not SavedTensor:  # rare, and slower to take apart
                return [saved[0] for saved in node.saved_values()]
            if item.data is not None:
                tensors.append(item.data)
        return tensors

    def saved_as(self, node: Node, name: str) -> Any:
        item = getattr(node, f"_raw_saved_{name}", None)
        if item is None and name == "input":
            item = getattr(node, "_raw_saved_self", None)
        if not isinstance(item, SavedTensor):
            return item
        return getattr(item, "_packed", None) if item.data is None else item.data

    def attach(self, node: Node, record: NodeRecord) -> None:
        node._trace_record = record
        if self.describe is not None:
            self.describe(node, record)


def _norm(values: Array) -> float:
    flat = values.ravel("K")
    if flat.itemsize > 2 and math.isfinite(square := abs(_dot(flat, flat))):
        return math.sqrt(square)
    # Squares overflow long before the values do, so these are taken of scaled values.
    sizes = np.abs(flat).astype(np.float64)
    peak = float(sizes.max(initial=0.0))
    if not 0 < peak < math.inf:
        return peak
    return min(peak * math.sqrt(_dot(sizes / peak, sizes / peak)), sys.float_info.max)


class BundledExtras(Extras):
    """What this engine can answer beyond that."""

    api = autograd_core

    def set_version(self, tensor: Tensor, version: int) -> None:
        tensor._counter.version = version

    def packed(self, node: Node) -> list[Tensor]:
        items = [each for each in node._saved or () if type(each) is SavedTensor]
        return [x._packed for x in items if x.data is None and isinstance(x._packed, Tensor)]

    def measure(
        self, gradients: Sequence[Tensor | None], scalars: Sequence[Any]
    ) -> tuple[list[float], list[Any]]:
        norms = [0.0 if each is None else _norm(each._array) for each in gradients]
        return norms, [float(x._array.sum()) if isinstance(x, Tensor) else x for x in scalars]


class _Thread(threading.local):
    """What one thread is in the middle of."""

    is_inside = False  # It is in an op or a backward pass, whose own calls are not the user's.


class BundledAdapter(Adapter):
    """The engine's observer."""

    def __init__(self) -> None:
        self._engine = BundledEngine()
        super().__init__(self._engine, BundledExtras())
        self.adds_notes = False
        self.raises_at_nan = False
        self.wants_module_calls = False
        self._thread = _Thread()

    def set_anomaly_mode(self, enabled: bool, check_nan: bool) -> None:
        self.adds_notes, self.raises_at_nan = enabled, enabled and check_nan
        self._engine.describe = self._describe if enabled else None

    def _describe(self, node: Node, record: NodeRecord) -> None:
        """Give `node` PyTorch's metadata: its stack, and the node whose backward made it."""
        spans, run = self.trace.collector.spans, self.trace.thread.run
        parent = {} if record.parent is None or run is None else {"parent_": run.node}

        def entries() -> dict[str, Any]:
            frames = [(f.path, f.line, f.function, f.source) for f in spans.stack(record.site)]
            return {"traceback_": traceback.format_list(frames), **parent}

        node.add_metadata(entries)

    def install(self) -> None:
        observer.training = self

    def uninstall(self) -> None:
        observer.current = observer.training = None

    def level_changed(self) -> None:
        self.wanted_ops_changed()
        self.wants_module_calls = self.trace.wants_module_calls

    def wanted_ops_changed(self) -> None:
        observer.current = self if self.wants_ops else None

    @contextlib.contextmanager
    def set_apart(self) -> Iterator[None]:
        was_inside, self._thread.is_inside = self._thread.is_inside, False
        try:
            yield
        finally:
            self._thread.is_inside = was_inside

    def call(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        thread = self._thread
        if thread.is_inside or not self.is_active:
            return function(*args, **kwargs)
        thread.is_inside = True
        try:
            return self.trace.op(name, function, args, kwargs)
        finally:
            thread.is_inside = False

    def apply(self, name: str, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        if self._thread.is_inside or not self.is_active:
            return function(*args)
        # The engine runs a Function through a partial, whose first argument is its class.
        given = getattr(function, "args", (None,))[0]
        return self.trace.apply(name, function, args, {}, given)

    def backward(
        self,
        run: Callable[[], Any],
        roots: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        inputs: Sequence[Tensor],
        retain_graph: bool,
        accumulate: bool,
    ) -> Any:
        if self.trace.thread.is_muted or not self.is_active:
            return run()
        failed: Node | None = None

        def run_pass(backward: Backward) -> Any:
            nonlocal failed
            if self.level is Level.STEPS:  # With ops, the leaves show as the pass reaches them.
                backward.leaves = graph_behind(self._engine, roots, inputs)[1]
            try:
                return run()
            finally:
                failed = backward.node

        was_inside, self._thread.is_inside = self._thread.is_inside, self.wants_ops
        try:
            return self.passes.run(run_pass, roots, gradients, inputs, retain_graph, accumulate)
        except Exception as error:
            if self.adds_notes and not was_inside:
                self._add_note(error, failed)
            raise
        finally:
            self._thread.is_inside, failed = was_inside, None

    def node_started(self, node: Node, grad_outputs: Sequence[Tensor | None]) -> None:
        if (backward := self.trace.thread.backward) is not None and self._reports_nodes():
            self.passes.node_started(backward, node, grad_outputs)
            if type(node) is AccumulateGrad:
                backward.leaves.append(node.variable)

    def node_finished(
        self,
        node: Node,
        grad_outputs: Sequence[Tensor | None],
        grad_inputs: Sequence[Tensor | None],
    ) -> None:
        if (backward := self.trace.thread.backward) is None or not self._reports_nodes():
            return
        self.passes.node_finished(backward, node, grad_inputs, grad_outputs)
        if self.raises_at_nan:
            for position, gradient in enumerate(grad_inputs):
                if gradient is not None and np.isnan(gradient._array).any():
                    self.passes.node_started(backward, node, grad_outputs)
                    message = f"Function '{node.name()}' {NAN_PHRASE} {position}th output."
                    raise RuntimeError(message)

    def user_code(self, function: Callable[..., Any], args: tuple[Any, ...], is_hook: bool) -> Any:
        if is_hook:
            self.passes.hook_started(function)
        was_inside, self._thread.is_inside = self._thread.is_inside, False
        try:
            return function(*args)
        finally:
            self._thread.is_inside = was_inside

    def parameters_held(self, optimizer: Any) -> None:
        if self._is_watching():
            self.optimizers.parameters_held(optimizer)

    def step(self, optimizer: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_watching():
            return run(*args, **kwargs)
        return self.optimizers.step(optimizer, run, *args, **kwargs)

    def gradients_clipped(
        self, parameters: list[Tensor], limit: float, total_norm: Tensor | None
    ) -> None:
        if self._is_watching():
            self.optimizers.gradients_clipped(parameters, limit, total_norm)

    def scheduler_step(self, scheduler: Any, run: Callable[[], Any]) -> Any:
        return self.optimizers.scheduler_step(scheduler, run) if self._is_watching() else run()

    def next_batch(self, loader: Any, load: Callable[[], tuple[Any, Any]]) -> Any:
        if not self._is_watching():
            return load()[0]
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        return self.loaders.next_batch(loader.dataset, sampler, load)

    def module_call(
        self, module: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        call = functools.partial(run, module, args, kwargs)
        return self.trace.module_call(module, call, args, kwargs) if self._is_watching() else call()

    def clear_gradients(
        self, run: Callable[[], None], parameters: Sequence[Tensor], optimizer: Any
    ) -> None:
        if self._is_watching():
            self.optimizers.clear_gradients(parameters, optimizer)
        run()

    def attribute_set(self, module: Any, name: str, value: object) -> None:
        if self._is_watching():
            self.trace.attribute_set(module, name, value)

    def scaled_step(self, scaler: Any, optimizer: Any, run: Callable[[], Any]) -> Any:
        if not self._is_watching():
            return run()
        return self.optimizers.scaled_step(scaler, optimizer, run)

    def checkpointed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self.trace.checkpointed(function, Region()) if self._is_watching() else function

    def _reports_nodes(self) -> bool:
        return self.is_active and self.trace.traces_ops

    def _is_watching(self) -> bool:
        return self.is_active and self.level >= Level.STEPS and not self._thread.is_inside

    def _add_note(self, error: Exception, node: Node | None) -> None:
        collector = self.trace.collector
        try:
            diagnosis = collector.explanation(error)
            notes = (
                [] if diagnosis is None else [text.render(diagnosis.finding, collector.spans.root)]
            )
            if node is not None and not isinstance(node, AccumulateGrad):
                if node._trace_record is None:
                    notes.append(
                        f"No forward pass information available for {node.name()}: its forward "
                        "ran with detection off. Turn detection on before the forward pass."
                    )
                elif diagnosis is None or diagnosis.finding.node != node.name():
                    stack = collector.spans.stack(node._trace_record.forward_site)
                    notes.append(text.render_stack(node.name(), stack, collector.spans.root))
            for note in notes:
                if note not in getattr(error, "__notes__", ()):
                    error.add_note(note)
        except Exception as fault:
            collector.fault(fault)


adapter = BundledAdapter()
