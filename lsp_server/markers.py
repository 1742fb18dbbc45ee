"""A marker is a finding, located in the current text of its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from lsprotocol import types

from autograd_diagnosis.model.finding import Finding, Frame, Span
from autograd_diagnosis.model.kinds import RAISED_BY_THE_ENGINE

from .files import real_path
from .runs import StoredRun
from .scripts import Script, ScriptTarget
from .sources import Document, Sources
from .targets import Target, Test
from .tracking import follow_line


class MarkerState(Enum):
    """What has become of a finding's cause since the run."""

    FOUND = auto()  # It is still the code that ran.
    EDITED = auto()  # Only another run can tell whether it is fixed.
    IGNORED = auto()  # It has gained an ignore comment.


@dataclass(frozen=True)
class Place:
    """A span in a document."""

    document: Document
    span: Span  # where it is now

    @property
    def start(self) -> tuple[int, int]:
        return self.span.line, self.span.column

    @property
    def end(self) -> tuple[int, int]:
        return self.span.end_line, self.span.end_column

    @property
    def range(self) -> types.Range:
        return self.document.range(self.start, self.end)

    @property
    def lines(self) -> Sequence[int]:
        return range(self.span.line, self.span.end_line + 1)


@dataclass(frozen=True, eq=False)
class Marker:
    """One cause, with all the runs that found it."""

    finding: Finding  # the newest of those with this cause
    cause: Place
    others: list[Place]
    run: StoredRun
    is_static: bool  # It comes from the static check, not from a run.
    state: MarkerState = MarkerState.FOUND
    tests: list[Test] = field(default_factory=list)
    scripts: list[Script] = field(default_factory=list)
    static_markers: list["Marker"] = field(default_factory=list)  # Those with the same cause.

    @property
    def marked_places(self) -> list[Place]:
        has_others = self.state is MarkerState.FOUND and not self.is_static
        return [self.cause, *self.others] if has_others else [self.cause]

    @property
    def fails_if_ignored(self) -> bool:
        return not self.is_static and self.finding.kind in RAISED_BY_THE_ENGINE

    def finder(self) -> Test | Script | None:
        """Return the test that found it last, else the script, if that can be run again."""
        finders: list[Test | Script] = [*self.tests, *self.scripts]
        return next((each for each in finders if each.target()), None)

    def target(self) -> Target | ScriptTarget | None:
        finder = self.finder()
        return finder.target() if finder else None

    def line_of(self, frame: Frame, sources: Sources) -> int | None:
        """Where a frame's line is now, or None where it is gone."""
        document = sources.get(real_path(frame.path))
        if document is None:
            return None
        baseline = self.run.baselines.get(frame.path)
        if baseline and baseline.text is not None:
            return follow_line(frame.line, baseline.text, document.text)
        if not frame.source:
            return frame.line
        same = (n for n, line in enumerate(document.lines, 1) if line.strip() == frame.source)
        return min(same, key=lambda number: abs(number - frame.line), default=None)
