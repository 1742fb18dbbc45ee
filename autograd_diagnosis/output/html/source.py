"""Source text for the page: highlighted, with a finding's spans marked."""

import functools
import itertools
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pygments.lexers.python import PythonLexer
from pygments.token import Token

from autograd_diagnosis.model.finding import Finding, Frame, Role, Span
from autograd_diagnosis.model.graph import GraphNode
from autograd_diagnosis.output.text import in_package, shown_lines
from autograd_diagnosis.source.paths import relative_path

MAX_LINE = 400
MAX_FRAMES = 40
_STYLES = {
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Builtin: "builtin",
    Token.String: "string",
    Token.Number: "number",
    Token.Comment: "comment",
}


class Piece(NamedTuple):
    """Some characters of a line that have one style."""

    text: str
    style: str


class Stretch(NamedTuple):
    """A part of a line, with the role of the span that marks it, or ""."""

    role: str
    pieces: list[Piece]


@dataclass
class Line:
    """One line of an excerpt, with the spans that end on it."""

    number: int
    stretches: list[Stretch]
    labels: list[Span]
    follows_gap: bool


@dataclass
class Excerpt:
    """The marked lines of one file."""

    lead: Span
    lines: list[Line] = field(default_factory=list)


def shown_path(path: str, root: Path) -> str:
    is_installed = f"site-packages{os.sep}" in path
    return in_package(path if is_installed else relative_path(path, root))


def prose(text: str) -> list[Piece]:
    """Split a message at its backticks, into words and code."""
    parts = text.split("`")
    if len(parts) % 2 == 0:
        return [Piece(text, "")]
    return [Piece(part, "code" if index % 2 else "") for index, part in enumerate(parts) if part]


def excerpts(finding: Finding) -> list[Excerpt]:
    """Return an excerpt for each file, that of the cause first."""
    file_of = operator.attrgetter("path", "in_other_run")
    files = dict.fromkeys(map(file_of, [finding.cause, *finding.spans]))
    return [_excerpt([span for span in finding.spans if file_of(span) == file]) for file in files]


def stacks(finding: Finding) -> list[tuple[str, Sequence[Frame | None]]]:
    """Return each stack with its title. None stands for frames that are left out."""
    nodes = [finding.node, *(node for node, _ in finding.parents)]
    found = [(f"Forward stack of {nodes[-1]}".removesuffix(" of "), finding.forward.stack)]
    for made, (parent, stack) in zip(nodes, finding.parents, strict=False):
        found.append((f"The backward of {parent} made {made}", stack))
    if finding.cause.stack != finding.forward.stack:
        found.append(("Stack of the cause", finding.cause.stack))
    half = MAX_FRAMES // 2
    return [
        (title, stack if len(stack) <= MAX_FRAMES else [*stack[:half], None, *stack[-half:]])
        for title, stack in found
        if stack
    ]


def line_of(node: GraphNode) -> list[Stretch]:
    """Return a node's line, with its expression marked."""
    text = node.source.lstrip()
    start = max(node.column - 1 - (len(node.source) - len(text)), 0)
    end = start + len(node.expression)
    return highlight(text, [(start, end, Role.CAUSE if node.role == Role.CAUSE else Role.STEP)])


def highlight(text: str, marks: Sequence[tuple[int, int, str]] = ()) -> list[Stretch]:
    """Each mark is a start, an end and a role. Where two overlap, the later one shows."""
    text = text if len(text) <= MAX_LINE else f"{text[:MAX_LINE]}…"
    roles = [""] * len(text)
    for start, end, role in marks:
        roles[start:end] = [role] * len(roles[start:end])
    stretches = []
    characters = zip(roles, _styles(text), text, strict=False)
    for role, stretch in itertools.groupby(characters, lambda each: each[0]):
        runs = itertools.groupby(stretch, lambda each: each[1])
        pieces = [Piece("".join(each[2] for each in run), style) for style, run in runs]
        stretches.append(Stretch(role, pieces))
    return stretches


@functools.lru_cache(maxsize=4096)
def _styles(text: str) -> list[str]:
    """Return the style of each character."""
    styles = [""] * len(text)
    for start, token, value in PythonLexer().get_tokens_unprocessed(text):
        style = next((name for kind, name in _STYLES.items() if token in kind), "")
        styles[start : start + len(value)] = [style] * len(value)
    return styles


def _excerpt(spans: list[Span]) -> Excerpt:
    spans = sorted(spans, key=lambda span: span.role is Role.CAUSE)
    excerpt = Excerpt(spans[-1] if spans[-1].role is Role.CAUSE else spans[0])
    texts = {number: text for span in spans for number, text in enumerate(span.source, span.line)}
    numbers = sorted({number for span in spans for number in shown_lines(span)})
    for previous, number in zip([numbers[0], *numbers], numbers, strict=False):
        whole = texts.get(number, "# The source is not available.")
        text = whole.lstrip()
        indent = len(whole) - len(text)
        marks = [
            (
                max(span.column - 1 - indent, 0) if number == span.line else 0,
                max(span.end_column - 1 - indent, 0) if number == span.end_line else len(text),
                span.role,
            )
            for span in spans
            if span.line <= number <= span.end_line and number in texts
        ]
        labels = [span for span in reversed(spans) if span.end_line == number and span.label]
        excerpt.lines.append(Line(number, highlight(text, marks), labels, number > previous + 1))
    return excerpt
