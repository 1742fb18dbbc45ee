"""Reduces an engine's calls to what a rewind decides on: one look and one end for each step."""

import os
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from autograd_diagnosis.source.sites import live_frames
from pytest_autograd.rerun.rewind.loop import Indices
from pytest_autograd.rerun.rewind.rewinder import Rewinder

__tracebackhide__ = True


class Hooks:
    """Sees through nested passes and steps, closures and loss scalers."""

    def __init__(self, rewinder: Rewinder) -> None:
        self._rewinder = rewinder
        self._pid = os.getpid()  # A forked child inherits the hooks, but not the job.
        self._running_passes = 0
        self._frame: FrameType | None = None  # That of the outermost step under way.
        self._scaler: Any = None
        self._has_stepped = False

    def backward(self, roots: Sequence[Any], accumulates: bool, run: Callable[[], Any]) -> Any:
        if not self._running_passes and os.getpid() == self._pid:
            self._rewinder.backward_started(roots, accumulates)
        self._running_passes += 1
        try:
            return run()
        finally:
            self._running_passes -= 1

    def before_step(self, optimizer: Any, closure: Any, frame: FrameType) -> Any:
        # A step that has raised leaves its frame here, but that is then no caller.
        if self._frame is not None and any(each is self._frame for each in live_frames(frame)):
            return closure
        if os.getpid() != self._pid:
            return closure
        if self._running_passes:
            self._rewinder.stepped_in_backward()
            return closure
        self._frame, self._has_stepped = frame, True
        self._rewinder.step_started(optimizer, self._scaler)
        if closure is None:
            self._rewinder.examine(optimizer)
            return None
        return _Closure(self._rewinder, optimizer, closure)

    def after_step(self, optimizer: Any, frame: FrameType) -> None:
        if frame is self._frame:
            self._frame = None
            self._rewinder.step_finished(optimizer)

    def scaled_step(self, scaler: Any, optimizer: Any, run: Callable[[], Any]) -> Any:
        self._scaler, self._has_stepped = scaler, False
        try:
            result = run()
        finally:
            self._scaler = None
        if not self._has_stepped and os.getpid() == self._pid:
            self._rewinder.step_started(optimizer, scaler)
            self._rewinder.examine(optimizer)
            self._rewinder.step_finished(optimizer, is_skipped=True)
        return result

    def next_batch(self, loader: str, fetch: Callable[[], tuple[Any, Indices]]) -> Any:
        if os.getpid() != self._pid:
            return fetch()[0]
        return self._rewinder.next_batch(loader, fetch)


class _Closure:
    """Stands in for a step's closure, after which the gradients are there to be looked at."""

    def __init__(self, rewinder: Rewinder, optimizer: Any, closure: Callable[..., Any]) -> None:
        self._rewinder = rewinder
        self._optimizer = optimizer
        self._closure = closure

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._rewinder.run_closure(self._optimizer, lambda: self._closure(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._closure, name)
