"""A finding as text for a terminal."""

import itertools
import operator
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from autograd_diagnosis.model.finding import Finding, Frame, Role, Span
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.source.paths import relative_path
from autograd_diagnosis.source.user_code import INSTALLED_IN

MAX_FRAMES = 30
MAX_SPAN_LINES = 4
_BLUE, _BOLD = "1;34", "1"
_COLOURS = {Severity.ERROR: "1;31", Severity.WARNING: "1;33"}


def printable(text: str) -> str:
    """Users' text, with the characters that would steer a terminal spelled out."""
    return "".join(
        ascii(character)[1:-1]
        if unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
        else character
        for character in text.replace("\t", "    ")
    )


def render(finding: Finding, root: Path, colour: bool = False) -> str:
    return "\n".join(_Page(root, colour, finding).lines())


def render_stack(node: str, stack: Sequence[Frame], root: Path) -> str:
    return "\n".join(_Printer(root, False).stack(f"Forward stack of {node}", stack)).lstrip()


def place(span: Span, root: Path) -> str:
    return printable(f"{relative_path(span.path, root)}:{span.line}")


def in_package(path: str) -> str:
    return path.rpartition(f"site-packages{os.sep}")[2].removeprefix(f"{INSTALLED_IN}{os.sep}")


class _Printer:
    """Renders stacks, with or without colour."""

    def __init__(self, root: Path, colour: bool) -> None:
        self.root = root
        self.colour = colour

    def stack(self, title: str, stack: Sequence[Frame]) -> list[str]:
        entries = []
        for library, group in itertools.groupby(stack, lambda frame: frame.library):
            frames = list(group)
            # Of a run of library frames, only the innermost tells what the library did.
            if library and len(frames) > 2:
                entries.append([f"  ... {len(frames) - 1} library frames"])
                frames = frames[-1:]
            entries += [self._frame(frame) for frame in frames]
        if len(entries) > MAX_FRAMES:
            half = MAX_FRAMES // 2
            entries[half:-half] = [[f"  ... {len(entries) - MAX_FRAMES} more frames"]]
        heading = self._paint(f"{printable(title)} (most recent call last):", _BOLD)
        return ["", heading, *itertools.chain(*entries)] if entries else []

    def _frame(self, frame: Frame) -> list[str]:
        path = in_package(frame.path) if frame.library else relative_path(frame.path, self.root)
        lines = [printable(f"  {path}:{frame.line} in {frame.function}")]
        return [*lines, f"    {printable(frame.source)}"] if frame.source else lines

    def _paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour else text


class _Page(_Printer):
    """Renders one finding."""

    def __init__(self, root: Path, colour: bool, finding: Finding) -> None:
        super().__init__(root, colour)
        self.finding = finding
        self.accent = _COLOURS[finding.severity]
        # The failing call is named in a note: its line is already in the traceback.
        self.spans = [
            span
            for span in finding.spans
            if span.role is Role.CAUSE or (span.label and span.role is not Role.BACKWARD)
        ]
        self.margin = " " * len(str(max(span.end_line for span in self.spans)))

    def lines(self) -> list[str]:
        finding = self.finding
        title = self._paint(printable(f"{finding.severity}[{finding.kind}]"), self.accent)
        lines = [title + self._paint(f": {printable(finding.message)}", _BOLD)]
        file_of = operator.attrgetter("path", "in_other_run")
        for file in dict.fromkeys(map(file_of, [finding.cause, *self.spans])):
            lines += self._excerpt([span for span in self.spans if file_of(span) == file])
        remarks = [("note", note) for note in finding.notes]
        if finding.help:
            remarks.append(("help", finding.help))
        for word, remark in remarks:
            sign = self._paint(f"{self.margin} =", _BLUE)
            lines.append(f"{sign} {self._paint(word, _BOLD)}: {printable(remark)}")
        nodes = [finding.node, *(node for node, _ in finding.parents)]
        of_node = f" of {nodes[-1]}" if nodes[-1] else ""
        lines += self.stack(f"Forward stack{of_node}", finding.forward.stack)
        for made, (parent, stack) in reversed(list(zip(nodes, finding.parents, strict=False))):
            lines += self.stack(f"The backward of its parent {parent} made {made}", stack)
        return lines + self._stack_of_cause()

    def _stack_of_cause(self) -> list[str]:
        """From where it parts from the forward stack, if that says more than the excerpt does."""
        stack, forward = self.finding.cause.stack, self.finding.forward.stack
        shared = len(list(itertools.takewhile(bool, map(operator.eq, stack, forward))))
        own = stack[shared:]
        if not own or (len(own) == 1 and not own[0].library):
            return []
        lines = self.stack("Stack of the cause", own)
        if shared:
            lines.insert(2, "  ... as in the forward stack, then")
        return lines

    def _excerpt(self, spans: list[Span]) -> list[str]:
        lead = next((span for span in spans if span.role is Role.CAUSE), spans[0])
        arrow = "-->" if lead.role is Role.CAUSE else ":::"
        where = f"{place(lead, self.root)}:{lead.column}"
        if lead.role is Role.STEP and f"site-packages{os.sep}" in lead.path:
            where = printable(f"{in_package(lead.path)}:{lead.line}:{lead.column}")
        if lead.function:
            where += f" in {printable(lead.function)}"
        if lead.in_other_run:
            where += ", in the other run"
        bar = self._paint(f"{self.margin} |", _BLUE)
        lines = [f"{self._paint(self.margin + arrow, _BLUE)} {where}", bar]
        source = {
            number: text
            for span in spans
            for number, text in enumerate(span.source, span.line)
            if number in shown_lines(span)
        }
        previous = None
        for number in sorted({number for span in spans for number in shown_lines(span)}):
            if previous is not None and number > previous + 1:
                lines.append(self._paint("...", _BLUE))
            previous = number
            text = source.get(number, "<source not available>")
            gutter = self._paint(f"{number:>{len(self.margin)}} |", _BLUE)
            lines.append(f"{gutter} {printable(text)}".rstrip())
            lines += [
                f"{bar} {self._underline(span, number, text)}"
                for span in spans
                if number in shown_lines(span)
            ]
        return lines

    def _underline(self, span: Span, number: int, text: str) -> str:
        start = span.column - 1 if number == span.line else len(text) - len(text.lstrip())
        end = span.end_column - 1 if number == span.end_line else len(text)
        is_cause = span.role is Role.CAUSE
        mark = ("^" if is_cause else "-") * max(_width(text[start:end]), 1)
        if number == span.end_line:
            module = f" (in {span.module})" if span.module else ""
            mark = f"{mark} {printable(span.label + module)}".rstrip()
        return " " * _width(text[:start]) + self._paint(mark, self.accent if is_cause else _BLUE)


def wants_colour(stream: TextIO | None) -> bool:
    """A program may have closed the stream, or replaced it with something that only writes."""
    try:
        return stream is not None and stream.isatty() and not os.environ.get("NO_COLOR")
    except (AttributeError, ValueError):
        return False


def for_stream(content: str, stream: object) -> str:
    """With the characters that the stream's encoding lacks spelled out."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return content.encode(encoding, "backslashreplace").decode(encoding)


def shown_lines(span: Span) -> Sequence[int]:
    numbers = range(span.line, span.end_line + 1)
    if len(numbers) <= MAX_SPAN_LINES:
        return numbers
    return [*numbers[: MAX_SPAN_LINES - 1], span.end_line]


def _width(text: str) -> int:
    return sum(
        2 if unicodedata.east_asian_width(character) in "WF" else 1
        for character in printable(text)
        if not unicodedata.combining(character)
    )
