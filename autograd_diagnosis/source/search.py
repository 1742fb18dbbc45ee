"""Searches the source for a statement that the trace cannot see, such as a list's `append`."""

import ast
import linecache
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import FrameType, ModuleType

from autograd_diagnosis.source.cells import origin_of
from autograd_diagnosis.source.spans import Location, whole_file


def loaded_files(is_wanted: Callable[[str], bool]) -> list[str]:
    modules = (each for each in list(sys.modules.values()) if isinstance(each, ModuleType))
    files = (vars(module).get("__file__") for module in modules)
    return [file for file in files if isinstance(file, str) and is_wanted(file)]


def statements_in(
    frames: Sequence[FrameType],
    files: Iterable[str],
    word: str,
    matches: Callable[[ast.stmt], bool],
    owner: type | None = None,
) -> list[Location]:
    """Return the statements that have the name `word`, match, and are likeliest to have run.

    Those in a running function come first, then those in the class `owner` or in a function that
    a running one calls, then all others. Only the first group that is not empty is returned.
    """
    codes = [frame.f_code for frame in frames]
    running = {(origin_of(code).file, code.co_name) for code in codes}
    nearby = {name for code in codes for name in code.co_names}
    nearby |= {kind.__name__ for kind in owner.__mro__} if owner else set()
    groups: dict[int, list[Location]] = {}
    for file in dict.fromkeys([*(origin_of(code).file for code in codes), *files]):
        if not any(word in line for line in linecache.getlines(file)):
            continue
        whole = whole_file(file)
        if whole.syntax is None:
            continue
        names = whole.syntax.names(whole.syntax.tree)
        for node in filter(matches, dict.fromkeys(map(names.statement_of, names.with_word(word)))):
            location = whole.of(node)
            scopes = [getattr(each, "name", "") for each in location.enclosing()]
            function = getattr(location.scope, "name", "<module>")
            rank = 0 if (file, function) in running else 1 if nearby.intersection(scopes) else 2
            groups.setdefault(rank, []).append(replace(location, function=function))
    return groups[min(groups)] if groups else []
