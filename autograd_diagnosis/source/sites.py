"""Where an op ran, recorded cheaply. `spans.py` turns a call site into lines and text."""

import ctypes
import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from autograd_diagnosis.model.errors import traceback_entries

# A stack ends below the files of whatever runs the user's code, such as pytest.
RUNNER_FILES: set[str] = set()

Variables = tuple[dict[str, Any], dict[str, Any]]  # A frame's globals and locals.


@dataclass(eq=False)
class Locals:
    """What a debugger stop shows of a call site. It is kept in debug mode only."""

    scopes: list[Variables | None] = field(default_factory=list)  # One a frame, innermost first.
    values: dict[str, Any] = field(default_factory=dict)  # Such as `node` and `grad_outputs`.

    def release(self) -> None:
        self.scopes, self.values = [], {}


class Site:
    """The stack at a call, as code objects and offsets."""

    __slots__ = ("locals", "module", "op", "stack")

    def __init__(self, op: str, stack: Sequence[Any], module: str = "") -> None:
        self.op = op
        self.stack = stack  # A code object and an offset for each frame, innermost first.
        self.module = module  # The path and class of the running module, as "trunk.2: Dropout".
        self.locals: Locals | None = None

    def frames(self) -> Iterator[tuple[CodeType, int]]:
        return zip(self.stack[::2], self.stack[1::2], strict=True)

    def outer(self, depth: int) -> "Site":
        """Return this site without its `depth` innermost frames."""
        return Site(self.op, self.stack[2 * depth :])

    @property
    def key(self) -> tuple[int, ...]:
        """A value that is equal for equal stacks. It uses ids, as hashing code is slow."""
        return (*map(id, self.stack[::2]), *self.stack[1::2])


def stack_of_error(error: BaseException) -> list[Any]:
    """Return the frames of an error's traceback, in the form of a site's `stack`."""
    entries = reversed(traceback_entries(error.__traceback__))
    return [part for entry in entries for part in (entry.tb_frame.f_code, entry.tb_lasti)]


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Return a copy of a frame's locals, and leave none behind to keep deleted values alive."""
    shown = frame.f_locals
    variables = dict(shown)
    # Before Python 3.13, a function's frame keeps that dict. The program may hold it too.
    is_ours = type(shown) is dict and sys.getrefcount(shown) <= 3
    is_debugged = frame.f_trace is not None and sys.gettrace() is not None
    if is_ours and frame.f_code.co_flags & inspect.CO_OPTIMIZED and not is_debugged:
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars):
            shown.pop(name, None)
    return variables


def set_variable(frame: FrameType, name: str, value: object) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # Until then, `f_locals` is only a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        variables_of(frame)  # This empties the copy again.


def live_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield `frame` and its callers, up to whatever runs the user's code."""
    while frame is not None and frame.f_code.co_filename not in RUNNER_FILES:
        yield frame
        frame = frame.f_back
