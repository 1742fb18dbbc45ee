"""Detects that a file was edited after it was loaded, as happens while a model trains."""

import ast
import dis
import os
import time
from collections.abc import Sequence
from types import CodeType

_STARTED = time.time()
_LOADS_A_NAME = {
    *("LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"),
    *("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"),
}


def was_edited(code: CodeType, lines: Sequence[str], first: int, last: int) -> bool:
    """Say whether the lines `first` to `last` no longer hold what `code` was compiled from."""
    if last > len(lines):
        return True
    try:
        if os.stat(code.co_filename).st_mtime < _STARTED:
            return False
    except (OSError, ValueError):  # A notebook's cell has no file, and cannot change.
        return False
    if code.co_name == "__annotate__":  # From Python 3.14, the compiler writes this function.
        return False
    # pytest compiles an assertion from a tree of its own.
    is_rewritten = any(name.startswith("@py") for name in (*code.co_varnames, *code.co_names))
    for instruction in dis.get_instructions(code):
        line, end_line, column, end_column = instruction.positions or (None,) * 4
        if line is None or line != end_line or not first <= line <= last or not end_column:
            continue
        if is_rewritten and _is_in_assertion(lines, line):
            continue
        text = lines[line - 1].encode(errors="replace")[column:end_column].decode(errors="ignore")
        if not _could_compile_to(text, instruction):
            return True
    return False


def _is_in_assertion(lines: Sequence[str], number: int) -> bool:
    """Look at the line itself, and at the less indented lines above it that it continues."""
    indent = float("inf")
    for line in reversed(lines[:number]):
        if line.strip() and (own := len(line) - len(line.lstrip())) < indent:
            if line.lstrip().startswith("assert"):
                return True
            indent = own
    return False


def _could_compile_to(text: str, instruction: dis.Instruction) -> bool:
    value = instruction.argval
    if instruction.opname in _LOADS_A_NAME:
        if text.startswith("super"):  # From Python 3.12, a bare `super()` also loads `self`.
            return True
        # The compiler mangles private names, and makes up some of its own.
        is_as_typed = value.isascii() and value.isidentifier() and "__" not in value
        return not is_as_typed or value in text
    if instruction.opname == "BINARY_OP" and instruction.argrepr != "[]":
        return instruction.argrepr in text or text.startswith("[*")  # as a pattern of `match` does
    if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and type(value) in (int, float):
        try:
            typed = ast.literal_eval(text)
        except (ValueError, SyntaxError):  # The compiler has folded an expression such as `2 * 3`.
            return True
        # The compiler has numbers of its own, as for the length of a pattern.
        return bool(typed == value) or isinstance(typed, list | tuple | dict)
    return True
