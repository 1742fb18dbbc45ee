"""How much of one test, script or block was watched."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class TermSummary:
    """The loss terms of one expression. Each pair holds the least and the greatest value."""

    path: str
    line: int
    weight: tuple[float, float] | None  # It is None where backward never came.
    count: tuple[int, int] | None
    source: str = ""
    optimizer: str | None = None
    # Its mean in the first step and in the last. None stands for one that is not finite.
    value: tuple[float | None, float | None] | None = None
    lines: tuple[str, ...] = ()  # The whole lines of the user's expression, as they ran.
    end_column: int = 0


@dataclass(frozen=True)
class RunSummary:
    """What ran, and how much of it was traced op by op. Child processes count too."""

    owner: str | None = None  # The test's id, or the name of the script or block.
    passes: int = 0
    steps: int = 0
    traced_passes: int = 0
    traced_steps: int = 0
    unwatched: tuple[str, ...] = ()  # A sentence for each thing that was not checked.
    rank: int | None = None
    terms: tuple[TermSummary, ...] = ()
    description: tuple[str, ...] = ()  # Its lines of text, where a page or a user asked for it.

    def undescribed(self) -> "RunSummary":
        """Return it as a report and the terminal have it, unless a description was asked for."""
        return replace(self, terms=(), description=())
