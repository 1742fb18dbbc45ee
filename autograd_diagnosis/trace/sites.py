"""Takes a call site from a live stack. This runs for nearly every op, so it does little."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from autograd_diagnosis.debugger.kept_locals import KeptLocals
from autograd_diagnosis.source.sites import RUNNER_FILES, Site, live_frames
from autograd_diagnosis.trace.modules import ModuleTree

_NEAR_FRAMES = range(32)  # So many are read for each op. The rest of a deep stack is remembered.
_CAN_CHANGE_CALLERS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class _Callers(NamedTuple):
    """The callers of a running function, which stay as they are until it returns.

    They are kept in the frame's `f_trace`, the one place that lasts exactly as long as the frame
    does. Python reads it only under a tracer, and then this is one that does nothing.
    """

    recorder: "SiteRecorder"
    stack: tuple[Any, ...]
    module: str

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        pass


class SiteRecorder:
    """Makes sites, with the path of the running module and, in debug mode, the locals."""

    def __init__(
        self, module_call: CodeType | None, callers: Callable[[], Sequence[Any]] = tuple
    ) -> None:
        """`callers` gives the rest of the stack for a thread that works for another."""
        self.modules = ModuleTree()
        self.kept_locals: KeptLocals | None = None
        self._module_call = module_call
        self._callers = callers

    def capture(self, op: str, innermost: FrameType | None) -> Site:
        near: list[Any] = []
        far: tuple[Any, ...] = ()
        module, module_call = "", self._module_call
        frame = innermost
        for _ in _NEAR_FRAMES:
            if frame is None:
                near += self._callers()
                break
            code = frame.f_code
            if code is module_call:
                module = module or self._label(frame)
            elif code.co_filename in RUNNER_FILES:
                break
            near += code, frame.f_lasti
            last, frame = frame, frame.f_back
        else:
            _, far, outer_module = self._callers_of(last)
            module = module or outer_module
        # The garbage collector leaves a tuple of code objects and numbers alone.
        site = Site(op, tuple(near) + far, module)
        if self.kept_locals is not None:
            site.locals = self.kept_locals.snapshot(innermost, len(site.stack) // 2)
        return site

    def module_frames(self, innermost: FrameType | None) -> Iterator[FrameType]:
        """Yield a frame for each running module, innermost first. The module is its `self`."""
        for frame in live_frames(innermost):
            if frame.f_code is self._module_call:
                yield frame

    def _callers_of(self, start: FrameType) -> _Callers:
        """Read the frames outside `start`, up to the first one whose callers are known."""
        stack: list[Any] = []
        module, frame = "", start
        while True:
            known: Any = frame.f_trace
            if isinstance(known, _Callers) and known.recorder is self:
                break
            caller = frame.f_back
            if caller is None or caller.f_code.co_filename in RUNNER_FILES:
                known = _Callers(self, () if caller else tuple(self._callers()), "")
                break
            if caller.f_code is self._module_call:
                module = module or self._label(caller)
            stack += caller.f_code, caller.f_lasti
            frame = caller
        callers = _Callers(self, tuple(stack) + known.stack, module or known.module)
        is_free = start.f_trace is None and sys.gettrace() is None
        if is_free and not start.f_code.co_flags & _CAN_CHANGE_CALLERS:
            start.f_trace = callers  # type: ignore[assignment]
        return callers

    def _label(self, module_call: FrameType) -> str:
        module = module_call.f_locals["self"]
        if (labelled := self.modules.labels.get(id(module))) is not None:
            return labelled.value
        *_, outermost = self.module_frames(module_call)
        return self.modules.label(module, outermost.f_locals["self"])
