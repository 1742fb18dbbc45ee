"""Where the lines of an earlier version of a file are now."""

import bisect
import dataclasses
import difflib
import functools
import re
from collections import Counter

from autograd_diagnosis.model.finding import Span
from autograd_diagnosis.source.syntax import split_lines

_MAX_COMPARED = 50
_DEFINITION = re.compile(r"([ \t]*)(?:async[ \t]+def|def|class)[ \t]+(\w+)")
_BEFORE_COMMENT = re.compile(r"""((?:[^#'"]|'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+")*+)#""")


def code_of(line: str) -> str:
    """Return a line without its trailing comment, so that editing that does not count."""
    found = _BEFORE_COMMENT.match(line) if "#" in line else None
    return (found[1].rstrip() if found else "") or line.rstrip()


class Outline:
    """The functions and classes of a file, found by indentation so that it need not parse."""

    def __init__(self, text: str) -> None:
        self.lines = [code_of(line) for line in split_lines(text)]
        self.code = "\n".join(self.lines)
        self._starts = [0]
        self._paths: list[tuple[str, ...]] = [()]
        around: list[tuple[int, str]] = []
        for number, line in enumerate(self.lines, 1):
            if found := _DEFINITION.match(line):
                indent = len(found[1].expandtabs())
                around = [*(outer for outer in around if outer[0] < indent), (indent, found[2])]
                self._starts.append(number)
                self._paths.append(tuple(name for _, name in around))
        self.definitions = set(self._paths)
        counts = Counter(self._paths)
        self._unique = {path: at for at, path in enumerate(self._paths) if counts[path] == 1}
        self._ends = [*self._starts[1:], len(self.lines) + 1]
        self._text = text

    @functools.cached_property
    def words(self) -> set[str]:
        return set(re.findall(r"\w+", self._text))

    @functools.cached_property
    def imports_everything(self) -> bool:
        return bool(re.search(r"\bimport\s+\*", self._text))

    def definition_above(self, line: int) -> tuple[str, ...]:
        return self._paths[bisect.bisect_right(self._starts, line) - 1]

    def part(self, definition: tuple[str, ...]) -> tuple[int, str] | None:
        """The first line and the text of a definition, up to the next. None unless it is unique."""
        if not definition or (at := self._unique.get(definition)) is None:
            return None
        first, after = self._starts[at], self._ends[at]
        return first, "\n".join(self.lines[first - 1 : after - 1])


@functools.lru_cache(maxsize=64)
def outline(text: str) -> Outline:
    return Outline(text)


def follow_span(span: Span, then: str, now: str) -> Span | None:
    """The span in the text `now`, or None once any of its own lines was edited."""
    lines = outline(then).lines
    if span.end_line > len(lines):
        return None
    # A file that was saved during the run is no longer the code that ran.
    ran = [code_of(line).strip() for line in span.source]
    if ran != [line.strip() for line in lines[span.line - 1 : span.line - 1 + len(ran)]]:
        return None
    first = follow_line(span.line, then, now)
    if first is None:
        return None
    shift = first - span.line
    rest = range(span.line + 1, span.end_line + 1)
    if any(follow_line(line, then, now) != line + shift for line in rest):
        return None
    return dataclasses.replace(span, line=first, end_line=span.end_line + shift)


def follow_line(line: int, then: str, now: str) -> int | None:
    old, new = outline(then), outline(now)
    if old is new:
        return line if line <= len(old.lines) else None
    was = old.definition_above(line)
    # A diff of whole files loses a function that was moved past another.
    if (old_part := old.part(was)) and (new_part := new.part(was)):
        if old_part[1] == new_part[1] and line <= len(old.lines):
            return line + new_part[0] - old_part[0]
        inside = _unchanged_lines(old_part[1], new_part[1]).get(line - old_part[0] + 1)
        if inside is not None:
            return new_part[0] + inside - 1
    moved = _unchanged_lines(old.code, new.code).get(line)
    if moved is None:
        return None
    # A diff may match an equal line in another function. Accept that only after a rename.
    is_now = new.definition_above(moved)
    if was != is_now and (was in new.definitions or is_now in old.definitions):
        return None
    return moved


def line_in_place_of(line: int, then: str, now: str) -> int:
    """Return the line that now stands where an edited or deleted line stood."""
    old, new = outline(then), outline(now)
    above = ((number, follow_line(number, then, now)) for number in range(line, 0, -1))
    was, is_now = next(((number, moved) for number, moved in above if moved), (0, 0))
    below = (follow_line(number, then, now) for number in range(line + 1, len(old.lines) + 1))
    limit = next(filter(None, below), len(new.lines) + 1)
    # Of the lines that were put between those two, take the one that is most like it.
    between = [number for number in range(is_now + 1, limit) if new.lines[number - 1].strip()]
    if was == line or not between:
        return max(is_now, 1)
    return max(
        between[:_MAX_COMPARED],
        key=lambda n: difflib.SequenceMatcher(None, old.lines[line - 1], new.lines[n - 1]).ratio(),
    )


@functools.lru_cache(maxsize=256)
def _unchanged_lines(then: str, now: str) -> dict[int, int]:
    old, new = split_lines(then), split_lines(now)
    # Most edits are in one place, and the diff is slow: give it only the part that differs.
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    middle = difflib.SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail])
    blocks = [
        (0, 0, head),
        *((head + a, head + b, size) for a, b, size in middle.get_matching_blocks()),
        (len(old) - tail, len(new) - tail, tail),
    ]
    return {a + step: b + step for a, b, size in blocks for step in range(1, size + 1)}


def _common_length(old: list[str], new: list[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
