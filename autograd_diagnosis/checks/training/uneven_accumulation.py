"""`uneven-accumulation`: the passes of a step do not add up to what one large batch would give."""

import functools
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import StepRecord, TermOrigin, TermRecord
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.loss_terms import LossTerms
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.events import Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import LONG_RUN, EvidenceCheck
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable

_UNEVEN = 1.2  # The largest pass of an uneven step has at least this many times the smallest's.
_TOLERANCE = 0.02  # Weights in half precision are this exact.


class _Rescaling(Recorder):
    """Sees a program correct its divisor on the gradients, as with `weight.grad *= 4 / passes`."""

    level = Level.STEPS
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.was_seen = False
        self._storages: WeakTable[Site] = WeakTable()

    def wants(self, op: Op) -> bool:
        return op.plain in ("mul", "div") and op.writes is not None

    def after_op(self, call: Call) -> None:
        if call.written and (storage := self.engine.storage(call.written[0])) is not None:
            self._storages.put(storage, call.site)

    def before_step(self, step: OptimizerEvent) -> None:
        if self._storages and len(step.record.passes) > 1:
            gradients = (x.tensor.grad for x in step.record.weights if x.gradient_norm)
            sites = filter(None, map(self._storages.find, map(self.engine.storage, gradients)))
            self.was_seen |= any(map(self.spans.is_direct, sites))
        self._storages.clear()


@dataclass
class _Tally:
    """The steps in which one term was accumulated."""

    first_counts: list[int]
    steps: int = 0
    uneven_steps: int = 0
    repeats: int = 0  # The later steps that had the first one's counts.
    has_grown: bool = False  # A later step had a larger pass in some place.


class UnevenCounts(EvidenceCheck):
    """Finds means over different numbers of elements that all get the same weight."""

    kinds = (Kind.UNEVEN_ACCUMULATION,)
    patience = LONG_RUN  # The tally decides when a suspicion is dropped.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.check(LossTerms)
        self._rescaling = context.check(_Rescaling)
        self._tallies: dict[TermOrigin, _Tally] = {}

    def before_step(self, step: OptimizerEvent) -> None:
        if not (terms := _accumulated_term(step.record)):
            return
        origin, counts = terms[0].origin, [each.count for each in terms]
        tally = self._tallies.setdefault(origin, _Tally(counts))
        is_misdivided = _are_misdivided(terms) and not self._rescaling.was_seen
        is_uneven = is_misdivided or _ignore_their_counts(terms)
        tally.repeats += tally.steps > 0 and counts == tally.first_counts
        tally.has_grown |= any(a > b for a, b in zip(counts, tally.first_counts, strict=False))
        tally.steps += 1
        tally.uneven_steps += is_uneven
        # Passes of fixed, different sizes are different sources of data, weighted on purpose.
        has_fixed_sizes = 2 * tally.repeats > tally.steps - 1 and not tally.has_grown
        is_one_source = is_misdivided or not has_fixed_sizes or _are_one_batch(terms)
        # An epoch's short last batch makes at most every other step uneven.
        if tally.uneven_steps < 0.6 * tally.steps or (is_uneven and not is_one_source):
            self.refute(origin)
        elif is_uneven:
            self.weigh(origin, {"counts": functools.partial(self._explain, step, terms, tally)})

    def _explain(
        self, step: OptimizerEvent, terms: list[TermRecord], tally: _Tally, _: int
    ) -> Diagnosis | None:
        site, backward = terms[0].origin.site, step.record.passes[0].site
        if self.spans.library_spans(site) and self.spans.library_spans(backward):
            return None  # A library does both the averaging and the accumulation.
        counts, weights = [each.count for each in terms], _element_weights(terms)
        ratio = max(weights) / min(weights)
        message = "each pass of a step counts the same, although their numbers of elements differ"
        label = "this is averaged within each pass"
        evidence = f"had {min(counts)} to {max(counts)} elements"
        if not _are_equal(_shares(terms)):
            message = "the passes of a step are not weighted by their numbers of elements"
            label = "its weight changes from pass to pass"
            evidence = f"had the weights {', '.join(f'{x:.2g}' for x in _shares(terms)[:8])}"
        return self.diagnose(
            Kind.UNEVEN_ACCUMULATION,
            message,
            site,
            label,
            help="weight each pass's mean by `count / total`: its own number of elements, over "
            "that of all passes of the step",
            notes=[
                f"the {len(terms)} passes of one step {evidence}, "
                f"so some elements counted {ratio:.2g} times as much as others",
                f"it was uneven in {tally.uneven_steps} of {self.steps_of(step, tally.steps)}",
            ],
            others=[self.spans.span(backward, Role.STEP, "the passes are added up here")],
        )


@dataclass
class _Windows:
    """The numbers of passes in one optimizer's steps."""

    latest: deque[int] = field(default_factory=lambda: deque(maxlen=8))
    divisor: int = 0  # A step of this many passes gave each the weight 1 / divisor.
    is_fixed: bool | None = None  # Another length gave them the same. None until one is traced.
    weights: dict[int, float] = field(default_factory=dict)  # Of a pass's mean, by the length.

    def infer_divisor(self) -> None:
        """No step may have as many passes as the divisor, while some have more and some fewer."""
        weights = list(self.weights.values())
        if len(weights) > 2 and _are_equal(weights):
            divisor = round(1 / weights[0])
            is_between = max(min(self.weights), 2) < divisor < max(self.weights)
            if is_between and _are_equal([divisor * weights[0], 1]):
                self.divisor, self.is_fixed = divisor, True


class UnevenWindows(EvidenceCheck):
    """Finds steps of other lengths under a fixed divisor. One short one is an epoch's end."""

    kinds = (Kind.UNEVEN_ACCUMULATION,)
    level = Level.STEPS
    patience = LONG_RUN

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.check(LossTerms)
        self._rescaling = context.check(_Rescaling)
        self._windows: dict[str, _Windows] = defaultdict(_Windows)

    def before_step(self, step: OptimizerEvent) -> None:
        passes, windows = step.record.passes, self._windows[step.record.optimizer]
        if not passes or self._rescaling.was_seen:
            return
        windows.latest.append(len(passes))
        if len(passes) == 1 and not windows.divisor:
            return
        terms = _accumulated_term(step.record, least_passes=1)
        if len(passes) > windows.divisor and _have_weight(terms, 1 / len(passes)):
            windows.divisor = len(passes)
        elif windows.divisor not in (0, len(passes)) and terms:
            windows.is_fixed = _have_weight(terms, 1 / windows.divisor)
        elif terms and not windows.divisor:
            windows.weights[len(passes)] = _shares(terms)[0]
            windows.infer_divisor()
        latest = list(windows.latest)[-2:]
        is_long = 1 < windows.divisor < len(passes)
        is_long &= windows.divisor in windows.latest or len(set(windows.latest)) > 2
        if not (is_long or (len(latest) == 2 and max(latest) < windows.divisor)):
            return
        if windows.is_fixed is None:
            self.collector.is_suspect = True
        elif windows.is_fixed:
            explain = functools.partial(self._explain, step, windows)
            # The step that it is compared with is evidence too.
            self.weigh(step.record.optimizer, {"windows": explain}, unseen=1)

    def _explain(self, step: OptimizerEvent, windows: _Windows, _: int) -> Diagnosis:
        divisor = windows.divisor
        help = f"step after every {divisor} passes, as with `if (index + 1) % {divisor} == 0`"
        if windows.latest[-1] > divisor:
            help = f"step after every {divisor} passes, and also after an epoch's last batch"
        return self.diagnose(
            Kind.UNEVEN_ACCUMULATION,
            f"each loss is divided by {divisor}, but steps come after other numbers of passes",
            step.site,
            f"this does not always follow {divisor} passes",
            help=f"{help}, or divide each loss by the number of passes that its step really has",
            notes=[f"the latest steps had {', '.join(map(str, windows.latest))} passes"],
        )


def _accumulated_term(record: StepRecord, least_passes: int = 2) -> list[TermRecord]:
    """Return the largest term from each pass, if all have it once and train the same weights."""
    passes = record.passes
    if len(passes) < least_passes or len({each.leaves_hash for each in passes}) > 1:
        return []
    largest = max(passes[0].terms, key=lambda term: abs(term.weight * term.value), default=None)
    found = [[x for x in each.terms if largest and x.origin is largest.origin] for each in passes]
    return [each[0] for each in found] if all(len(each) == 1 for each in found) else []


def _element_weights(terms: list[TermRecord]) -> list[float]:
    return [abs(x.weight / x.divisor) if x.divisor else 0.0 for x in terms]


def _shares(terms: list[TermRecord]) -> list[float]:
    """Return the weight that the elements of each pass have in total."""
    return [weight * x.count for weight, x in zip(_element_weights(terms), terms, strict=True)]


def _are_equal(numbers: Sequence[float]) -> bool:
    return all(each and math.isclose(each, numbers[0], rel_tol=_TOLERANCE) for each in numbers)


def _ignore_their_counts(terms: list[TermRecord]) -> bool:
    """Say whether the passes count the same, or by their sizes with the masked elements."""
    weights, shares = _element_weights(terms), _shares(terms)
    by_size = [share / (x.size or 1) for share, x in zip(shares, terms, strict=True)]
    is_uneven = max(weights) >= (_UNEVEN - 1e-6) * min(weights)
    return is_uneven and (_are_equal(shares) or _are_equal(by_size))


def _are_misdivided(terms: list[TermRecord]) -> bool:
    """Say whether the divisor is a count that still grows, or is missing from some passes."""
    weights, shares, length = _element_weights(terms), _shares(terms), len(terms)
    if length < 3:
        return False  # Two weights fit any pattern.
    totals = itertools.accumulate(each.count for each in terms)
    return (
        _are_equal([weight * total for weight, total in zip(weights, totals, strict=True)])
        or _are_equal([share * number for number, share in enumerate(shares, 1)])
        or _are_equal([*shares[:-1], shares[-1] * length])
        or _are_equal([*shares[:-1], shares[-1] / length])
    )


def _are_one_batch(terms: list[TermRecord]) -> bool:
    """Say whether the passes differ only by their masks, or are cut from one batch."""
    sizes, batches = [each.size for each in terms], {each.batch for each in terms}
    has_a_rest = len(sizes) > 2 and len(set(sizes[:-1])) == 1 and sizes[-1] < sizes[0]
    return len(set(sizes)) == 1 or has_a_rest or (len(batches) == 1 and 0 not in batches)


def _have_weight(terms: list[TermRecord], wanted: float) -> bool:
    return bool(terms) and all(
        math.isclose(x.weight, wanted, rel_tol=_TOLERANCE / 4) for x in terms
    )
