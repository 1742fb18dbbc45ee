"""The history of a run: the numbers of its step records, in bounded space."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from autograd_diagnosis.history.description_text import SectionText
from autograd_diagnosis.history.onset import Onset
from autograd_diagnosis.history.timeline import Timeline
from autograd_diagnosis.model.finding import Frame

MAX_TIMELINES = 8  # The latest optimizers are kept.


@dataclass
class Parameter:
    """One row of the table of parameters."""

    name: str
    shape: str
    is_frozen: bool = False
    optimizers: list[str] = field(default_factory=list)
    gradient: float | None = None  # Its norm at the last step, or None if there was no gradient.
    change: float | None = None  # The root mean square of how far its values have moved.
    model: str = ""  # Such as "Sequential" or "Sequential (2)". It is "" for a tensor in no model.
    path: str = ""  # Its name within that model.
    is_in_optimizer: bool = False  # Even in one that has taken no step.


@dataclass(frozen=True)
class Layer:
    """A module or a parameter."""

    kind: str = ""  # A module's class.
    made_at: tuple[Frame, ...] = ()  # After a library's line comes the user's that led there.


@dataclass
class History:
    """What one test, script or process has trained."""

    test: str | None = None
    process: str = ""  # Such as "rank 1", where a run has several.
    timelines: list[Timeline] = field(default_factory=list)
    onsets: dict[str, Onset] = field(default_factory=dict)  # As findings tell them, by optimizer.
    # The rest is filled only for a page.
    parameters: list[Parameter] = field(default_factory=list)
    layers: dict[str, dict[str, Layer]] = field(default_factory=dict)  # By model, then by path.
    descriptions: list[SectionText] = field(default_factory=list)
    passes_before: int = 0  # Under `--from-step`, the steps among these passes are not counted.

    def timeline_of(self, optimizer_class: str, first_weight: str) -> Timeline:
        """An optimizer that is made anew for the same weights goes on with their timeline."""
        key = f"{optimizer_class} {first_weight}"
        for timeline in self.timelines:
            if timeline.key == key:
                return timeline
        del self.timelines[: 1 - MAX_TIMELINES]
        taken = {each.optimizer for each in self.timelines}
        name = next(each for each in numbered(optimizer_class) if each not in taken)
        self.timelines.append(Timeline(name, key))
        return self.timelines[-1]


def numbered(name: str) -> Iterator[str]:
    """Yield "name", "name (2)", "name (3)" and so on."""
    yield name
    for number in itertools.count(2):
        yield f"{name} ({number})"


def encode_history(history: History) -> Any:
    """Return lists and dicts, in which a history passes between the processes of one run."""
    return msgspec.to_builtins(history)


def decode_history(data: Any) -> History:
    return msgspec.convert(data, History)
