"""The names and the source of a notebook's cells.

A magic such as `%%time` compiles the rest of its cell by itself. That code has no file, or one that
IPython names after the wrong cell, and its lines count from the magic's.
"""

import itertools
import linecache
import sys
import weakref
from types import CodeType
from typing import NamedTuple


class Origin(NamedTuple):
    """Where the source of some code is."""

    file: str  # `linecache` has its lines.
    lines_above: int = 0  # Those that the code's own line numbers leave out.


_origins: dict[int, Origin] = {}  # By the code's id, as equal code may stand in two cells.
_names: dict[str, str] = {}  # By the made-up file.
_serials = itertools.count(1)


def origin_of(code: CodeType) -> Origin:
    return _origins.get(id(code)) or Origin(code.co_filename)


def cell_name(path: str) -> str:
    """Return a name such as "Cell In[4]" for the made-up file of a notebook's cell, or ""."""
    if path in _names:
        return _names[path]
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    compiler = getattr(get_shell and get_shell(), "compile", None)
    format_name = getattr(compiler, "format_code_name", None)
    return " ".join((format_name and format_name(path)) or ())


def keep_inner_source(source: str, cell: str, name: str) -> Origin:
    """Keep the source that the cell called `name` runs by a magic or by `run_cell`."""
    lines = source.splitlines()
    above = _position_in(cell.splitlines(), lines)
    origin = Origin(f"<inner code {next(_serials)}>", above or 0)
    _names[origin.file] = f"{name} (inner code)" if above is None else name
    padded = ["\n"] * origin.lines_above + [f"{line}\n" for line in lines]
    linecache.cache[origin.file] = (len(source), None, padded, origin.file)
    return origin


def set_origin(code: CodeType, origin: Origin) -> None:
    """This also covers the functions and classes that the code defines."""
    _origins[id(code)] = origin
    weakref.finalize(code, _origins.pop, id(code), None)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            set_origin(each, origin)


def _position_in(cell: list[str], lines: list[str]) -> int | None:
    """Return how many of the cell's lines stand above `lines`, or None if it has none of them.

    Not all need to match, as IPython has rewritten those that hold a magic.
    """

    def matching_characters(above: int) -> int:
        pairs = zip(map(str.strip, lines), cell[above:], strict=False)
        return sum(len(line) for line, in_cell in pairs if line in in_cell)

    best = max(range(len(cell)), key=matching_characters, default=0)
    return best if matching_characters(best) else None
