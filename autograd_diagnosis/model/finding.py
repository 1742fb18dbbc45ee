"""A finding: plain data that every renderer reads, with no tie to a tensor or a frame."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from autograd_diagnosis.model.graph import Graph
from autograd_diagnosis.model.kinds import Kind, Severity


class Role(StrEnum):
    """The part that a span plays in its finding."""

    CAUSE = "cause"
    FORWARD = "forward"
    STEP = "step"
    BACKWARD = "backward"


@dataclass(frozen=True)
class Frame:
    """One entry of a stack."""

    path: str
    line: int
    function: str = ""
    source: str = ""
    library: bool = False


@dataclass(frozen=True)
class Span:
    """An expression. Lines and columns count from 1, in code points; the end is exclusive."""

    role: Role
    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    label: str = ""
    stack: tuple[Frame, ...] = ()  # outermost first
    function: str = ""
    module: str = ""  # "trunk.2: Dropout"
    source: tuple[str, ...] = ()  # the whole lines, as they were when the code ran
    in_other_run: bool = False  # it is from the run compared with, and its file may have changed


@dataclass(frozen=True)
class Finding:
    """One cause, with its evidence and its help."""

    kind: Kind
    message: str
    help: str
    spans: tuple[Span, ...]
    notes: tuple[str, ...] = ()
    node: str = ""  # the backward node concerned
    # The node whose backward made `node`, with the stack at which it did; then that one's parent.
    parents: tuple[tuple[str, tuple[Frame, ...]], ...] = ()
    uncertain: bool = False
    engine: str = ""
    test: str | None = None
    backward_number: int = 0  # how many backward passes the test or script had begun
    rank: int | None = None  # of the process, in a distributed run
    severity: Severity = Severity.ERROR
    step: int = 0  # the optimizer's step in which it arose, from 1; 0 where there is no optimizer
    fix: str = ""  # the text to put in place of the cause span, where the edit is mechanical
    graph: Graph | None = field(default=None, compare=False)  # the ops around the fault

    @property
    def cause(self) -> Span:
        return next(span for span in self.spans if span.role is Role.CAUSE)

    @property
    def forward(self) -> Span:
        """The span whose stack is the forward stack."""
        return next((span for span in self.spans if span.role is Role.FORWARD), self.cause)

    @property
    def identity(self) -> tuple[Kind, str, int, int, int, int]:
        """Equal for findings that have one cause."""
        cause = self.cause
        return (self.kind, cause.path, cause.line, cause.column, cause.end_line, cause.end_column)


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Group findings by their cause. Errors come first, among the groups and in each."""
    groups: dict[object, list[Finding]] = {}
    for finding in sorted(findings, key=lambda each: each.severity is Severity.WARNING):
        groups.setdefault(finding.identity, []).append(finding)
    return list(groups.values())
