"""How much of one test, script or block was watched."""

from dataclasses import dataclass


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
