"""The static check: finds faults in source text, without running it."""

import ast
import gc
import warnings

from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.ignores import ignored_kinds
from autograd_diagnosis.source.syntax import Syntax

from ..files import TooBig, Unreadable, check_size
from .graph import Conflict
from .memory import CleanFunctions
from .program import Program
from .silent import silent_faults
from .statements import Reader

_TOO_DEEP = "it is nested too deeply"


def check_source(text: str, path: str, memory: CleanFunctions | None = None) -> list[Finding]:
    """Raises Unreadable, or its subclass TooBig. `memory` saves time, and changes no result."""
    check_size(len(text.encode(errors="replace")))
    was_collecting = gc.isenabled()
    gc.disable()  # Otherwise the collector scans the growing syntax tree again and again.
    try:
        program = Program(_parse(text))
        conflicts = _conflicts(program, memory or CleanFunctions())
        findings = [_finding(conflict, program, path) for conflict in conflicts]
        findings += silent_faults(program, path)
    except (RecursionError, MemoryError):
        raise TooBig(_TOO_DEEP) from None
    finally:
        if was_collecting:
            gc.enable()
    wanted = (each for each in findings if not _is_ignored(each))
    return sorted(wanted, key=lambda finding: finding.identity)


def _is_ignored(finding: Finding) -> bool:
    lines = finding.cause.source
    return any("#" in line for line in lines) and finding.kind in ignored_kinds(lines)[0]


def _parse(text: str) -> Syntax:
    try:
        with warnings.catch_warnings(action="ignore"):
            return Syntax(text, ast.parse(text))
    except SyntaxError as error:
        if error.msg.startswith("too many"):
            raise TooBig(_TOO_DEEP) from None
        where = f"line {error.lineno}" if error.lineno else "it"
        raise Unreadable(f"{where} is not valid Python ({error.msg})") from None
    except ValueError as error:
        raise Unreadable(f"it is not valid Python ({error})") from None


def _conflicts(program: Program, memory: CleanFunctions) -> list[Conflict]:
    if not program.uses_autograd:
        return []
    conflicts = Reader(program).read_top_level()
    for entry in memory.to_read(program):
        if found := Reader(program).read_entry(entry):
            conflicts += found
        else:
            memory.found_clean(program, entry)
    return list({conflict.write.site: conflict for conflict in reversed(conflicts)}.values())


def _finding(conflict: Conflict, program: Program, path: str) -> Finding:
    save, write = conflict.save, conflict.write
    saved = f"the {save.what} that {save.op} saved for backward"
    if write.by_optimizer:
        message = f"this step overwrites {saved}"
        advice = "step after the last backward call that needs these weights"
    else:
        message = f"this overwrites {saved}"
        advice = "use the out-of-place form, or write to a `.clone()`"
    spans = (
        program.span(path, Role.CAUSE, write.site, "overwritten here"),
        program.span(path, Role.FORWARD, save.site, f"{save.op} saves its {save.what} here"),
    )
    return Finding(Kind.INPLACE_CONFLICT, message, advice, spans, engine="static")
