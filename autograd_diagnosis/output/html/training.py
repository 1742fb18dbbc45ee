"""What the page shows of one history: a card for each optimizer."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_diagnosis.history.description_text import SectionText, TermText
from autograd_diagnosis.history.history import History, Parameter
from autograd_diagnosis.history.onset import Onset, find_onset
from autograd_diagnosis.history.timeline import (
    CLIPPED_NORM,
    MAX_GROUPS,
    Sample,
    Timeline,
    rate_of_group,
)
from autograd_diagnosis.history.verdicts import Verdict, judge
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output.html.axis import Axis, Tick
from autograd_diagnosis.output.html.charts import Chart, Series, chart, number
from autograd_diagnosis.output.html.heat_map import Fault, HeatMap, heat_map


class Readings(NamedTuple):
    """The numbers of each column, as text. The first is its step; one that is not known is ""."""

    names: list[str]
    columns: list[list[str]]


class Card:
    """The steps of one optimizer."""

    def __init__(self, run: "Training", timeline: Timeline) -> None:
        self._run = run
        self.optimizer = timeline.optimizer
        self.samples = timeline.samples
        self.onset = run.history.onsets.get(self.optimizer) or find_onset(self.samples)
        self.is_alone = len(run.history.timelines) == 1
        self.axis = Axis(self.samples, self.samples[0].first if self.is_alone else 1)
        described = (x for x in run.history.descriptions if x.optimizer == self.optimizer)
        self.description: SectionText | None = next(described, None)

    @property
    def steps(self) -> int:
        """A run that was stopped at a bad loss has a last sample for a step that it never took."""
        return self.axis.columns[-1][-1] - (len(self.samples) > 1 and not self.samples[-1].norms)

    @property
    def marks(self) -> dict[str, Tick]:
        marks = {"onset": self.axis.mark(self.onset.step, "onset: step")} if self.onset else {}
        if (step := self._run.bad_step) and self._run.card_of(step) is self:
            marks["bad-step"] = self.axis.mark(step, "bad step:")
        return marks

    def charts(self) -> Iterator[tuple[str | TermText, Chart | None]]:
        """Yield each chart with its title or its term. A term may have no values."""
        if loss := chart({"": self._losses}):
            yield "Loss", loss
        for term in self.description.terms if self.description else ():
            yield term, chart({"": self._series(term.curve)})
        if norm := chart(self._norms):
            yield "Gradient norm", norm
        if rate := chart(self._rates, is_rate=True):
            yield "Learning rate", rate

    @functools.cached_property
    def heat_map(self) -> HeatMap:
        parameters = self._run.parameters_of(self)
        unused = {each.name for each in parameters if each.gradient is None}
        judgements = judge(self.samples, self.onset, unused)
        return heat_map(self.samples, parameters, self._run.history.layers, judgements)

    def readings(self) -> Readings:
        terms = self.description.terms if self.description else ()
        named = [
            ("loss", self._losses),
            *((term.source, self._series(term.curve)) for term in terms),
            *((f"norm {x}" if x else "gradient norm", each) for x, each in self._norms.items()),
            *((f"rate of {x}" if x else "learning rate", each) for x, each in self._rates.items()),
        ]
        columns = [
            [
                f"Steps {steps[0]:,} to {steps[-1]:,}" if steps[1:] else f"Step {steps[0]:,}",
                *(" to ".join(dict.fromkeys(map(number, x[column] or ()))) for _, x in named),
            ]
            for column, steps in enumerate(self.axis.columns)
        ]
        return Readings(["", *(name for name, _ in named)], columns)

    @property
    def _losses(self) -> Series:
        return [each.loss for each in self.samples]

    @property
    def _norms(self) -> dict[str, Series]:
        norms = [each.norm for each in self.samples]
        if not any(clipped := self._series(CLIPPED_NORM)):
            return {"": norms}
        return {"before clipping": norms, "after clipping": clipped}

    @functools.cached_property
    def _rates(self) -> dict[str, Series]:
        """Groups whose rates are always the same share a curve."""
        groups: dict[tuple[object, ...], tuple[Series, list[str]]] = {}
        for group in range(MAX_GROUPS):
            if any(series := self._series(rate_of_group(group))):
                groups.setdefault(tuple(series), (series, []))[1].append(str(group))
        if len(groups) <= 1:
            return {"": [each.rate for each in self.samples]}
        return {
            f"group{'s' * (len(numbers) > 1)} {', '.join(numbers)}": series
            for series, numbers in groups.values()
        }

    def _series(self, curve: str) -> Series:
        return [each.curves.get(curve) for each in self.samples]


@dataclass
class Training:
    """A history, with what the page says about it."""

    id: str
    history: History
    owner: str  # The script or block, for a history that is of no test.
    causes: list[tuple[str, Finding]] = field(default_factory=list)  # With their entries' ids.

    @functools.cached_property
    def cards(self) -> list[Card]:
        return [Card(self, each) for each in self.history.timelines if each.recent]

    @property
    def title(self) -> str:
        return " · ".join(filter(None, [self.history.test, self.history.process])) or self.owner

    @property
    def onset(self) -> Onset | None:
        onsets = (card.onset for card in self.cards if card.onset)
        return min(onsets, key=lambda onset: onset.step, default=None)

    @property
    def steps(self) -> str:
        """Words such as "20 steps", or "100 + 20 steps" for two optimizers."""
        counts = [f"{card.steps:,}" for card in self.cards]
        return f"{' + '.join(counts)} step{'s' * (counts != ['1'])}" if counts else "no optimizer"

    @property
    def bad_step(self) -> int | None:
        """The step of the first error, or else the first whose values are not finite."""
        errors = [f.step for _, f in self.causes if f.severity is Severity.ERROR and f.step]
        samples = [sample for card in self.cards for sample in card.samples]
        return min(errors or [s.first for s in samples if not s.is_finite], default=None)

    def faults(self, verdict: str) -> list[Fault]:
        return [each for card in self.cards for each in card.heat_map.faults(Verdict(verdict))]

    def card_of(self, step: int) -> Card | None:
        """Return the card of the optimizer that took a step of the run, where that is known."""
        if len(self.cards) == 1:
            return self.cards[0]
        found = [card for card in self.cards if _has_step(card.samples, step)]
        return found[0] if len(found) == 1 else None

    def parameters_of(self, card: Card) -> list[Parameter]:
        """A parameter that no optimizer has stepped goes with the first that trains its model."""
        rows = self.history.parameters
        optimizers = [each.optimizer for each in self.cards]
        first: dict[str, str] = {}
        for optimizer in optimizers:
            first |= {x.model: optimizer for x in rows if optimizer in x.optimizers} | first
        return [
            row
            for row in rows
            if card.optimizer in (row.optimizers or [first.get(row.model, optimizers[0])])
        ]


def _has_step(samples: Sequence[Sample], step: int) -> bool:
    return any(each.first <= step <= each.last for each in samples)
