"""Takes a call site from a live stack. This runs for nearly every op, so it does little."""

from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any

from autograd_diagnosis.debugger.kept_locals import KeptLocals
from autograd_diagnosis.source.sites import RUNNER_FILES, Site
from autograd_diagnosis.trace.modules import ModuleTree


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
        stack: list[Any] = []
        module_call = self._module_call
        inner = outer = None
        frame = innermost
        while frame is not None:
            code = frame.f_code
            if code is module_call:
                inner, outer = inner or frame, frame
            elif code.co_filename in RUNNER_FILES:
                break
            stack += code, frame.f_lasti
            frame = frame.f_back
        else:
            stack += self._callers()
        site = Site(op, tuple(stack))  # The garbage collector leaves a tuple of these alone.
        if inner is not None and outer is not None:
            module = inner.f_locals["self"]
            labelled = self.modules.labels.get(id(module))
            if labelled is None:
                site.module = self.modules.label(module, outer.f_locals["self"])
            else:
                site.module = labelled.value
        if self.kept_locals is not None:
            site.locals = self.kept_locals.snapshot(innermost, len(stack) // 2)
        return site
