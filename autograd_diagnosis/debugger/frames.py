"""Frames that have long returned, built again for a debugger to stop in."""

import ast
import functools
from collections.abc import Callable, Iterator
from types import CodeType, TracebackType
from typing import Any, NamedTuple

from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.debugger.variables import readable
from autograd_diagnosis.model.errors import AutogradError, traceback_entries
from autograd_diagnosis.source.sites import Variables
from autograd_diagnosis.source.spans import Spans, positions

MAX_FRAMES = 100  # each costs a level of Python's own stack
_NODE_VALUES = ("node", "grad_outputs", "grad_inputs", "saved_tensors")
_PLACEHOLDER = "placeholder"


class _Frame(NamedTuple):
    """What is needed to build one frame again."""

    code: CodeType
    offset: int
    scope: Variables


def raised_in_forward_stack(diagnosis: Diagnosis, spans: Spans) -> AutogradError:
    """An exception whose traceback is the finding's stack, with its locals and our variables."""
    ours = {name: readable(diagnosis.values.get(name)) for name in _NODE_VALUES}
    ours["finding"] = readable(diagnosis.finding)
    if diagnosis.writer is not None and (writer := _frames(diagnosis.writer, spans)):
        ours["writer_locals"] = writer[0].scope[1]
    frames = _frames(diagnosis.stack, spans)[:MAX_FRAMES]
    _add(ours, frames[0].scope[1])

    error = AutogradError(diagnosis.finding)
    run: Any = error
    for depth, frame in enumerate(frames):
        run = functools.partial(exec, _stub(frame, run, raises=depth == 0), *frame.scope)
    catcher = _catch(run)
    traceback = next(catcher)
    error.__dict__["_catcher"] = catcher
    error.__context__ = None
    if diagnosis.raised is not None:
        traceback_entries(traceback)[-1].tb_next = diagnosis.raised
        real = [entry.tb_frame for entry in traceback_entries(diagnosis.raised)]
        innermost = next(f for f in reversed(real) if spans.is_user_code(f.f_code.co_filename))
        _add(ours, innermost.f_locals)
    return error.with_traceback(traceback)


def _frames(stack: Stack, spans: Spans) -> list[_Frame]:
    """The user's frames, innermost first. Where there is none, the innermost of all."""
    frames = []
    for depth, (code, offset) in enumerate(stack.site.frames()):
        scope = stack.scopes[depth] if depth < len(stack.scopes) else None
        frames.append(_Frame(code, offset, (scope[0], dict(scope[1])) if scope else ({}, {})))
    return [each for each in frames if spans.is_user_code(each.code.co_filename)] or frames[:1]


def _add(ours: dict[str, Any], names: dict[str, Any]) -> None:
    for name, value in ours.items():
        while name in names:
            name += "_"
        names[name] = value


def _stub(frame: _Frame, constant: Any, raises: bool) -> CodeType:
    """Code at the frame's file, function and line, that raises or calls `constant`."""
    original = frame.code
    line, end_line, column, end_column = positions(original, frame.offset)
    first_line = min(original.co_firstlineno, line)
    tree = ast.parse(f"raise {_PLACEHOLDER!r}" if raises else f"{_PLACEHOLDER!r}.__call__()")
    for node in ast.walk(tree):
        if isinstance(node, ast.expr | ast.stmt):
            # Relative to the function's first line, which pdb's `longlist` starts from.
            node.lineno = node.end_lineno = line - first_line + 1
            node.col_offset = column or 0
            node.end_col_offset = (end_column if end_line == line else column) or 0
    code = compile(tree, original.co_filename, "exec", dont_inherit=True)
    return code.replace(
        co_name=original.co_name,
        co_qualname=original.co_qualname,
        co_firstlineno=first_line,
        co_consts=tuple(constant if each == _PLACEHOLDER else each for each in code.co_consts),
    )


def _catch(run: Callable[[], None]) -> Iterator[TracebackType | None]:
    """A suspended generator has no caller, so a debugger shows nothing above the stubs."""
    traceback = None
    try:
        run()
    except AutogradError as error:
        traceback = traceback_entries(error.__traceback__)[1]
    yield traceback
