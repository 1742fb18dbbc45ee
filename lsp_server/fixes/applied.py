"""Detects a fix that was made on another line than the marked one."""

import ast
import contextlib
import functools
import re

from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.syntax import parse

from ..static.program import Program
from ..static.silent import silent_faults
from ..tracking import follow_line, outline
from .layers import maker_of
from .zero_grad import has_another_order

_COPY = re.compile(r"\s*(\S+) = \1\.clone\(\)")


def is_fixed_elsewhere(finding: Finding, then: str, now: str, line_now: int) -> bool:
    """`then` is the file as it ran, and `line_now` is where the cause stands in `now`."""
    if finding.kind is Kind.INPLACE_CONFLICT:
        above = _line_above(now, line_now)
        if _COPY.fullmatch(above) and above != _line_above(then, finding.cause.line):
            return True
    is_about_clearing = finding.kind in (Kind.STALE_GRADIENT, Kind.LOST_GRADIENT)
    if is_about_clearing and has_another_order(then, now, finding.cause.line, line_now):
        return True
    lines = _lines_to_fix(finding.kind, finding.cause, then)
    return any(follow_line(line, then, now) is None for line in lines)


def _line_above(text: str, line: int) -> str:
    lines = outline(text).lines
    above = (lines[at] for at in reversed(range(min(line - 1, len(lines)))) if lines[at].strip())
    return next((each for each in above if not each.lstrip().startswith("#")), "")


@functools.lru_cache(maxsize=256)
def _lines_to_fix(kind: Kind, cause: Span, text: str) -> list[int]:
    """Return the other lines that a quick fix for this cause would edit."""
    with contextlib.suppress(RecursionError):
        if kind is Kind.INPLACE_CONFLICT:
            return _lines_of_inplace_flag(cause, text)
        return [
            each.cause.line
            for each in _silent_faults(text)
            if each.kind is kind
            and any(span.role is Role.STEP and span.line == cause.line for span in each.spans)
        ]
    return []


def _lines_of_inplace_flag(cause: Span, text: str) -> list[int]:
    if "inplace" not in text or not (syntax := parse(text)):
        return []
    path = syntax.enclosing((cause.line, cause.column), (cause.end_line, cause.end_column))
    is_call = path and isinstance(path[-1], ast.Call)
    maker = maker_of(syntax, path, cause.module) if is_call else None
    keywords = getattr(maker[-1], "keywords", []) if maker else []
    return [keyword.lineno for keyword in keywords if keyword.arg == "inplace"]


@functools.lru_cache(maxsize=16)
def _silent_faults(text: str) -> list[Finding]:
    syntax = parse(text)
    return list(silent_faults(Program(syntax), "")) if syntax else []
