"""Runs a part of the program again under the full trace, and then puts back what that changed."""

import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from types import FrameType
from typing import Any

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Collector, Listener
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import (
    Assignment,
    Backward,
    Call,
    Clearing,
    OptimizerEvent,
    values_in,
)
from autograd_diagnosis.trace.graph import nodes_behind
from autograd_diagnosis.trace.handler import Context, EventHandler, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.random_state import RandomStreams
from autograd_diagnosis.trace.sites import SiteRecorder
from autograd_diagnosis.trace.state import TraceState
from pytest_autograd.rerun.python_state import PythonState
from pytest_autograd.run.patches import Patches

__tracebackhide__ = True

_IGNORE_WARNINGS: Any = ("ignore", None, Warning, None, 0)


class _StepReached(BaseException):
    """Ends a run on the side before an optimizer changes its weights and its own state."""


@contextmanager
def on_the_side(
    adapter: Adapter,
    run: Collector,
    checks: Iterable[type[EventHandler]],
    roots: Iterable[object] = (),
    streams: RandomStreams | None = None,
    handlers: Iterable[EventHandler] = (),
    runs_eagerly: bool = True,
) -> Iterator[Collector]:
    """Trace the block with `checks`, and leave the program and `run` as they were before it.

        with on_the_side(adapter, collector, checks, [model]) as side:
            model(batch.detach()).sum().backward()
        for diagnosis in side.diagnoses: ...

    The block starts without gradients, and ends early at an optimizer's step. Its findings go to
    the collector that is yielded, whose counts of passes and steps start at those of `run`. If it
    raises, the cause is in `side.explanations(error)`. `handlers` are checks of `run` itself. They
    take the block for a part of the program, and do not hear of its end.

    Afterwards the random `streams`, the gradients, and the values and versions of the tensors that
    it wrote are put back. So is the Python state that `roots` lead to: give it the modules,
    functions and arguments that will run. A graph cannot be put back, so detach the inputs.
    Compiled code runs eagerly, unless `runs_eagerly` is false.
    """
    state = adapter.state
    settings = replace(run.settings, from_backward=1, record_history=False)
    side = Collector(run.spans, settings, Listener())
    side.listener.subject = run.listener.subject
    side.backward_count, side.step_count = run.backward_count, run.step_count
    side.has_optimizer, side.is_on_the_side = run.has_optimizer, runs_eagerly
    streams = streams or RandomStreams(state.extras)

    with ExitStack() as stack:
        stack.callback(lambda: run.warnings.extend(side.warnings))
        stack.callback(setattr, state, "period", state.period)
        stack.callback(streams.restore, streams.read())
        stack.enter_context(_fresh_thread_state(state.thread))
        stack.enter_context(_without_warnings())
        undo = _Undo(Context(state, run))
        stack.callback(adapter.trace.guarded, undo.restore)
        adapter.trace.guarded(undo.add, roots)
        stack.callback(setattr, adapter, "is_active", adapter.is_active)
        stack.callback(adapter.stop, side)
        adapter.start(side, checks, recorders=[undo, *handlers])
        state.thread.is_on_the_side = runs_eagerly
        with adapter.set_apart(), suppress(_StepReached):
            yield side
        adapter.conclude()


def call_from(sites: SiteRecorder, site: Site, function: Callable[[], Any]) -> Any:
    """Call `function`, and give each of its ops the callers that it had in the first run."""
    capture, here = sites.capture, sys._getframe().f_code

    def capture_there(op: str, frame: FrameType | None) -> Site:
        inner = capture(op, frame)
        for depth, (code, _) in enumerate(inner.frames()):
            if code is here:
                inner.stack = (*inner.stack[: 2 * depth], *site.stack)
                if inner.locals is not None:
                    inner.locals.scopes[depth:] = site.locals.scopes if site.locals else ()
                break
        return inner

    with Patches() as patches:
        patches.set(sites, "capture", capture_there)
        return function()


@contextmanager
def untraced(state: TraceState) -> Iterator[None]:
    """Hide the block's ops from the trace. Unlike in `Trace.guarded`, its errors are raised."""
    was_muted = state.thread.is_muted
    try:
        state.thread.is_muted = True
        with state.engine.unobserved():
            yield
    finally:
        state.thread.is_muted = was_muted


def returned_tensors(result: Any, tensor_type: type) -> list[Tensor]:
    if type(result) is tensor_type:
        return [result]
    return [each for each in values_in(result) if isinstance(each, tensor_type)]


class _Undo(Recorder):
    """Notes each change just before it is made."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._python = PythonState(self.state, self.spans.is_user_code)
        self._thread = threading.get_ident()
        self._first_nr = self.engine.next_sequence_nr()
        self._written: set[int] = set()
        self._leaves: set[int] = set()
        self._undo = ExitStack()

    def add(self, roots: Iterable[object]) -> None:
        known = len(self._python.tensors)
        self._python.add(roots)
        for tensor in self._python.tensors[known:]:
            self._set_gradient_aside(tensor)

    def restore(self) -> None:
        with self._undo:
            self._python.restore()

    def attribute_set(self, assignment: Assignment) -> None:
        if self._is_ours():
            self.add([assignment.module])

    def before_write(self, call: Call) -> None:
        if not self._is_ours():
            return
        for tensor in call.operands[:1] if call.op.changes_flag else ():
            if self.engine.grad_fn(tensor) is None:
                self._undo.callback(tensor.requires_grad_, tensor.requires_grad)
        for tensor in call.targets:
            if id(tensor) not in self._written and not self._is_new(tensor):
                self._written.add(id(tensor))
                self._keep_values(tensor)

    def gradients_cleared(self, clearing: Clearing) -> None:
        for leaf in clearing.leaves if self._is_ours() else ():
            if leaf.tensor is not None:
                self._set_gradient_aside(leaf.tensor)

    def backward_started(self, backward: Backward) -> None:
        if self._is_ours():
            nodes = nodes_behind(map(self.engine.grad_fn, backward.roots))
            for tensor in (*backward.roots, *map(self.engine.leaf, nodes)):
                if tensor is not None:
                    self._set_gradient_aside(tensor)

    def before_step(self, step: OptimizerEvent) -> None:
        if self._is_ours():
            raise _StepReached

    def _is_ours(self) -> bool:
        """The program's other threads go on meanwhile, and what they do must stay."""
        return threading.get_ident() == self._thread or self.state.thread.host is not None

    def _is_new(self, tensor: Tensor) -> bool:
        node = self.engine.grad_fn(tensor if tensor._base is None else tensor._base)
        return node is not None and self.engine.sequence_nr(node) >= self._first_nr

    def _set_gradient_aside(self, tensor: Tensor) -> None:
        if id(tensor) in self._leaves or self.engine.grad_fn(tensor) is not None:
            return
        self._leaves.add(id(tensor))
        self._undo.callback(setattr, tensor, "grad", tensor.grad)
        tensor.grad = None
        self._keep_record(self.state.leaf(tensor))
        # Such a hook hands the finished gradient on, as to an optimizer that steps in backward.
        if hooks := tensor._post_accumulate_grad_hooks:
            self._undo.callback(hooks.update, dict(hooks))
            hooks.clear()

    def _keep_values(self, tensor: Tensor) -> None:
        engine = self.engine
        if engine.storage(tensor) is None:
            return
        self._keep_record(self.state.storage(tensor))
        if (version := engine.version(tensor)) is not None:
            self._undo.callback(self.state.extras.set_version, tensor, version)
        owner = tensor if tensor._base is None else tensor._base
        if engine.grad_fn(owner) is None:
            self._undo.callback(self._cut_new_graph, owner)
        self._undo.callback(self._put_back, tensor, tensor.data, engine.copy(tensor))

    def _put_back(self, tensor: Tensor, memory: Tensor, values: Tensor) -> None:
        storage = self.engine.storage
        if storage(tensor) is not storage(memory) or tensor.shape != memory.shape:
            tensor.data = memory
        if not memory.equal(values):  # An opaque op counts as writing all its operands.
            memory.copy_(values)

    def _cut_new_graph(self, tensor: Tensor) -> None:
        if self.engine.grad_fn(tensor) is not None:
            tensor.detach_()

    def _keep_record(self, record: object) -> None:
        self._undo.callback(setattr, record, "__dict__", dict(vars(record)))


@contextmanager
def _fresh_thread_state(thread: threading.local) -> Iterator[None]:
    """The block is no part of the pass, step or check that this thread is in the middle of."""
    earlier = dict(vars(thread))
    try:
        vars(thread).clear()
        yield
    finally:
        vars(thread).clear()
        vars(thread).update(earlier)


@contextmanager
def _without_warnings() -> Iterator[None]:
    """After `catch_warnings`, the program's once-only warnings would show again."""
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_WARNINGS)
    try:
        yield
    finally:
        filters[:] = [each for each in filters if each is not _IGNORE_WARNINGS]
