"""Words the onset of a divergence, and picks the help that its evidence supports."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from autograd_diagnosis.history.clues import Account, Change, Clues, Reading, Term
from autograd_diagnosis.history.onset import (
    GROWTH,
    RANGE,
    WINDOW,
    Onset,
    find_onset,
    since_last_calm,
)
from autograd_diagnosis.history.timeline import JUMP, Sample
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.collector import Collector

_RATE_RISE = 2.0
_RATE_WINDOW = 50  # A new rate may take this many samples to push a norm out of its range.
_LOWER_THE_RATE = (
    "the values have grown over the steps: lower the learning rate, or clip the gradients"
)


def explain_onset(collector: Collector, jump_until: int | None = None) -> Account:
    """Return an empty account where the run had not been diverging.

    A jump may leave a model useless, with small gradients. Then give a step soon after that jump.
    """
    clues, timelines, spans = collector.clues, collector.history.timelines, collector.spans
    if clues.recalled is not None:
        return clues.recalled
    found = []
    for timeline in timelines:
        samples = timeline.samples if jump_until is None else _to_peak(timeline.samples, jump_until)
        if onset := _lasting_onset(clues, samples):
            found.append((onset, samples))
            collector.history.onsets[timeline.optimizer] = onset
    if not found:
        # A loop that updates its weights by hand has losses, but no steps.
        has_risen = not timelines and _has_risen([_total(r) for r in _readings(clues)])
        return Account(help=_LOWER_THE_RATE if has_risen else "")
    onset, samples = min(found, key=lambda each: each[0].step)
    first = f", first in `{onset.parameter}`" if onset.parameter else ""
    began = (
        f"the gradients began to grow at step {onset.step}{first}: "
        f"their norm went from about {onset.usual:.3g} to {onset.peak:.3g}"
    )
    change = (
        _outlier(clues, onset)
        or _rate(samples, onset)
        or _term(clues, onset, spans)
        or _no_change(samples, onset)
    )
    return change._replace(notes=(began, *change.notes))


def _to_peak(samples: Sequence[Sample], last_step: int) -> Sequence[Sample]:
    """Cut the samples off at the largest norm of the few steps up to `last_step`."""
    near = [x for x in samples if x.first <= last_step and x.last >= last_step - 2 * WINDOW]
    peak = max(near, key=lambda each: each.norm.high if each.norm else 0.0, default=None)
    return [each for each in samples if peak and each.first <= peak.first]


def _lasting_onset(clues: Clues, samples: Sequence[Sample]) -> Onset | None:
    """Return the onset of a growth that has lasted until the latest step."""
    samples = since_last_calm(samples)
    finite = [(each, each.norm.high) for each in samples if each.norm and each.norm.is_finite]
    onset = find_onset(samples)
    if onset is None or finite[-1][1] <= RANGE * onset.usual:
        return None
    # In a long run, a norm drifts and is noisy. Then a jump with no way back dates it better.
    for jump in clues.jumps:
        at = next((i for i, (each, _) in enumerate(finite) if each.first == jump.step), 0)
        if at and jump.step >= onset.step:
            usual = statistics.median(norm for _, norm in finite[max(at - WINDOW, 0) : at])
            has_lasted = all(norm > RANGE * usual for _, norm in finite[at:])
            if has_lasted and usual < JUMP * onset.usual and (jump.outlier or at > 2 * WINDOW):
                near = find_onset([each for each, _ in finite[max(at - WINDOW, 0) :]]) or onset
                return replace(near, step=jump.step) if jump.outlier else near
    return onset if finite[-1][1] > GROWTH * onset.usual else None


def _outlier(clues: Clues, onset: Onset) -> Account | None:
    outlier = next((each.outlier for each in clues.jumps if each.step == onset.step), None)
    if outlier is None:
        return None
    return Account(
        (f"the batch of step {onset.step} has an outlier: {outlier.words}",),
        "mend, scale or drop that sample, or clip the gradients so that no batch can do such harm",
        Change.OUTLIER,
        outlier.site,
        outlier.variable,
    )


def _rate(samples: Sequence[Sample], onset: Onset) -> Account | None:
    rated = [(each.first, each.rate.high) for each in samples if each.rate]
    before = [each for each in rated if each[0] <= onset.step][-_RATE_WINDOW:]
    if not before:
        return None
    low = min(rate for _, rate in before)
    step, high = max(before, key=lambda each: each[1])
    is_rise = any(rate == low for first, rate in before if first < step)
    if not is_rise or high < _RATE_RISE * low:
        return None
    return Account(
        (f"the learning rate had risen from {low:.3g} to {high:.3g} at step {step}",),
        "lower the learning rate that the schedule rises to",
        Change.RATE,
    )


def _term(clues: Clues, onset: Onset, spans: Spans) -> Account | None:
    """Find a term that the steps drive towards -inf, or one that has overtaken the others."""
    readings = _readings(clues)
    if not readings:
        return None
    calm = next((each for each in reversed(readings) if each.step < onset.step), readings[0])
    main = max(calm.terms, key=lambda key: abs(calm.terms[key].value))
    for reading in readings:
        if reading.step < onset.step or len(reading.terms) < 2:
            continue
        key, term = max(reading.terms.items(), key=lambda each: abs(each[1].value))
        was = calm.terms[key].value if key in calm.terms else 0.0
        rest = sum(abs(each.value) for each in reading.terms.values() if each is not term)
        if abs(term.value) < RANGE * max(abs(was), rest):
            continue
        went = f"went from {was:.3g} at step {calm.step} to" if key in calm.terms else "came in as"
        note = (
            f"one term of the loss, {_named(term, spans)}, {went} {term.value:.3g} "
            f"at step {reading.step}, when the others made {rest:.3g}"
        )
        if term.value < 0:
            advice = "that term has no lower bound, so the steps drive it on: check its sign"
            return Account((note,), advice, Change.TERM, term.site)
        if key != main:
            advice = "give that term a smaller weight, or a bound"
            return Account((note,), advice, Change.TERM, term.site)
        break
    return None


def _no_change(samples: Sequence[Sample], onset: Onset) -> Account:
    """Small steps lower a loss, so one that they keep raising shows that they are too large."""
    start = max(sum(each.last < onset.step for each in samples) - 1, 0)
    losses = [each.loss.high for each in samples[start:] if each.loss and each.loss.is_finite]
    if _has_risen(losses):
        note = "the loss rose with them, and no outlier, new rate or single term was seen then"
        return Account((note,), _LOWER_THE_RATE)
    if losses and losses[-1] < -GROWTH * abs(losses[0]):
        return Account(
            (f"the loss fell from {losses[0]:.3g} to {losses[-1]:.3g} meanwhile",),
            "the loss has no lower bound, so the steps drive it on: check its sign",
        )
    return Account(("no outlier, new rate or single term of the loss was seen then",))


def _has_risen(losses: Sequence[float]) -> bool:
    """A loss that falls far below zero first has another fault than its steps' size."""
    if len(losses) < 2:
        return False
    size = abs(losses[0])
    return losses[-1] > JUMP * size and min(losses) > -JUMP * size


def _readings(clues: Clues) -> list[Reading]:
    readings = [each for each in (clues.first_reading, *clues.readings) if each is not None]
    return [each for each in readings if math.isfinite(_total(each))]


def _total(reading: Reading) -> float:
    return sum(term.value for term in reading.terms.values())


def _named(term: Term, spans: Spans) -> str:
    location, place = spans.locate(term.site), spans.place(term.site)
    if location.expression is None:
        return f"the one at {place}"
    return f"`{location.text(location.expression)}` ({place})"
