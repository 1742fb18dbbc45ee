"""Lets compiled code run as it does without detection, and reports each call of it as one op."""

import functools
import inspect
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from autograd_diagnosis.source.sites import variables_of
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.compiled import CompiledOp
from autograd_diagnosis.trace.events import CompiledSite
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.policy import Finish
from autograd_diagnosis.trace.steps import Step
from pytest_autograd.engines.pytorch import private, private_compiler
from pytest_autograd.engines.pytorch.mode import Mode, stands_aside
from pytest_autograd.engines.pytorch.training import Training
from pytest_autograd.run.patches import STAND_IN_CODE, Function, Patches, caller, lifted

__tracebackhide__ = True


@dataclass
class _Running:
    """A compiled call that is under way."""

    frame: FrameType
    has_begun: bool = False
    step: Step | None = None
    op: CompiledOp | None = None
    outcome: "_Outcome | None" = None
    finish: Finish | None = None
    hiding: ExitStack = field(default_factory=ExitStack)


class _Outcome:
    """Stands in for the function of a compiled call whose frame would not show its result."""

    def __init__(self, frame: FrameType) -> None:
        function = private_compiler.called_with(variables_of(frame))[0]
        # Another thread may be in a call of the same function.
        self.function: Function = function.function if type(function) is _Outcome else function
        self.value: tuple[bool, Any] = False, None  # Whether it has returned, and with what.
        self._frame = frame

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.function(*args, **kwargs)
        if sys._getframe(1) is self._frame:
            self.value = True, result
        return result


class _Thread(threading.local):
    running: _Running | None = None  # The outermost call.


class Compiler:
    """The compiler knows PyTorch's functions by identity, and guards on modes and hooks.

    So for the length of a compiled call, ours are all taken away.
    """

    def __init__(self, adapter: Adapter, mode: Mode, training: Training) -> None:
        self._adapter = adapter
        self._trace = adapter.trace
        self._mode = mode
        self._training = training
        self._thread = _Thread()
        self._slots_that_stay = list(private_compiler.SLOTS_THAT_THE_COMPILER_IGNORES)

    def install(self, patches: Patches) -> None:
        def attach() -> None:
            _prepare_compiler()
            slots = private_compiler.compile_decision(), private_compiler.frame_evaluation()
            if None not in slots:
                self._slots_that_stay = [*private_compiler.SLOTS_THAT_THE_COMPILER_IGNORES, *slots]
                patches.wrap(slots[0], self._deciding)
                patches.wrap(slots[1], self._ending)

        patches.when_imported(private.COMPILER, attach, during=lifted)

    @contextmanager
    def backward(self, roots: Sequence[Any]) -> Iterator[None]:
        """Surround a backward pass. One that compiled code runs is watched like any other."""
        running = self._thread.running
        if running is None:
            yield
            return
        try:
            self._thread.running = None
            running.hiding.close()
            if running.op is not None:
                running.op.backward_started(x for x in roots if isinstance(x, torch.Tensor))
            yield
            if running.op is not None:
                running.op.backward_ended()
        finally:
            self._thread.running = running
            self._hide(running.hiding)

    def _deciding(self, original: Function) -> Function:
        def wrapper(callback: Any) -> Any:
            decision = original(callback)
            if decision is None or self._thread.running or torch.compiler.is_compiling():
                return decision
            frame = caller()
            if (
                frame is None
                or not private_compiler.is_compiled_call(frame)
                or private_compiler.is_compiler_off()
            ):
                return decision
            if self._is_on_the_side() and not private_compiler.needs_compiler(frame):
                private_compiler.excuse_from_compiling(frame)
                return None
            self._begin(frame)
            return decision

        return wrapper

    def _ending(self, original: Function) -> Function:
        """A compiled call sets the frame evaluation twice: to the compiler, and then back."""

        def wrapper(callback: Any) -> Any:
            running = self._thread.running
            try:
                if running is not None and running.frame is caller():
                    if running.has_begun:
                        self._end(running)
                    running.has_begun = True
            finally:
                earlier = original(callback)  # This comes last, or our own code would be compiled.
            return earlier

        return wrapper

    def _is_on_the_side(self) -> bool:
        thread = self._trace.thread
        is_device_thread = thread.host is not None and not thread.host.is_over
        return thread.is_on_the_side or (is_device_thread and self._trace.collector.is_on_the_side)

    def _begin(self, frame: FrameType) -> None:
        running, trace = _Running(frame), self._trace
        is_watched = self._adapter.is_active and not (trace.thread.is_muted or stands_aside())
        if is_watched and not private_compiler.needs_compiler(frame):
            trace.policy.compiled_call()
            self._report(running)
        if (running.op or running.step or running.finish) and not private_compiler.keeps_outcome(
            frame
        ):
            running.outcome = _Outcome(frame)
            private_compiler.replace_function(frame, running.outcome)
        self._thread.running = running
        self._hide(running.hiding)

    def _report(self, running: _Running) -> None:
        trace, frame = self._trace, running.frame
        function, args, kwargs = private_compiler.called_with(variables_of(frame))
        compiled = inspect.unwrap(function, stop=_is_bound)
        optimizer = _optimizer_that_steps(compiled)
        if optimizer is not None and self._adapter.level >= Level.STEPS and not (args or kwargs):
            running.step = Step(trace, optimizer, frame)
            try:
                running.step.begin((), {})
            except BaseException:  # A finding may end the program here.
                running.step.end(succeeded=False)
                raise
        elif finish := trace.outer_call("", function, args, kwargs):
            running.finish, trace.thread.is_in_outer_call = finish, True
        if running.step is None and trace.thread.is_in_outer_call and not trace.traces_ops:
            site = CompiledSite(_name_of(compiled), trace.sites.capture("compiled call", frame))
            trace.guarded(trace.emit, "untraced_compiled_call", site)
        if trace.traces_ops and not trace.thread.is_muted:
            extras = trace.state.extras
            eager = extras.in_modes(extras.modes())(functools.partial(function))
            running.op = CompiledOp(
                trace, _name_of(compiled), function, eager, (args, kwargs), frame
            )

    def _end(self, running: _Running) -> None:
        self._thread.running = None
        running.hiding.close()
        if running.outcome is None:
            succeeded, result = private_compiler.outcome_of(variables_of(running.frame))
        else:
            private_compiler.replace_function(running.frame, running.outcome.function)
            succeeded, result = running.outcome.value
        try:
            if running.finish is not None:
                self._trace.thread.is_in_outer_call = False
                self._trace.guarded(running.finish, result)
            if running.op is not None:
                running.op.end(result, None if succeeded else sys.exception())
        finally:
            if running.step is not None:
                running.step.end(succeeded)

    def _hide(self, stack: ExitStack) -> None:
        stack.enter_context(self._mode.taken_off())
        still_needed = stack.enter_context(self._training.without_new_steps())
        stack.enter_context(lifted(but=[*self._slots_that_stay, *still_needed]))
        patches = stack.enter_context(Patches())
        for owner, name in private_compiler.GLOBAL_HOOKS:
            hooks = getattr(owner, name)
            others = {key: hook for key, hook in hooks.items() if not _is_ours(hook)}
            if len(others) < len(hooks):
                patches.set(owner, name, type(hooks)(others))


@functools.cache
def _prepare_compiler() -> None:
    with lifted():
        private_compiler.fill_compiler_tables()
    private_compiler.never_compile(STAND_IN_CODE)
    private_compiler.never_compile(_Outcome.__call__.__code__, skip_callees=False)


def _is_ours(hook: Any) -> bool:
    return getattr(hook, "__module__", None) == f"{__package__}.training"


def _is_bound(function: Any) -> bool:
    is_scheduled_step = private_compiler.scheduled_optimizer(function) is not None
    return is_scheduled_step or inspect.ismethod(function) or isinstance(function, torch.nn.Module)


def _name_of(compiled: Any) -> str:
    """Return a function's name, or for a module that of its class."""
    owner = getattr(compiled, "__self__", compiled)
    name = getattr(compiled, "__name__", "")
    if isinstance(owner, torch.nn.Module) and (owner is compiled or "call" in name):
        return type(owner).__name__
    return name or type(compiled).__name__


def _optimizer_that_steps(compiled: Any) -> torch.optim.Optimizer | None:
    """Return the optimizer whose own `step` was compiled."""
    owner = private_compiler.scheduled_optimizer(compiled) or getattr(compiled, "__self__", None)
    is_step = isinstance(owner, torch.optim.Optimizer) and compiled.__name__ == "step"
    return owner if is_step else None
