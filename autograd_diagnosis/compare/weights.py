"""Pairs the weights of two runs by their values, and judges their gradients and updates."""

import math
from collections import defaultdict
from typing import NamedTuple

from autograd_diagnosis.compare import fingerprint, rounding
from autograd_diagnosis.compare.fingerprint import Fingerprint, relative_distance
from autograd_diagnosis.compare.gradients import Gradients
from autograd_diagnosis.compare.recording import Weight
from autograd_diagnosis.compare.sides import Side
from autograd_diagnosis.compare.twins import Twins

_MAX_CANDIDATES = 256
# A gradient counts as different only at this many times the tolerance that finds the line.
_VERDICT_MARGIN = 2
# In a small weight, one element whose step changes its sign is a large part of the update. This
# many may do so, where the chance for any of them is above `_LIKELY_FLIP`.
_FLIPS, _LIKELY_FLIP = 3, 1e-3


class Pair(NamedTuple):
    """The same weight in the two runs."""

    expected: Weight
    actual: Weight
    is_reordered: bool  # One is stored as the other's transpose.


class WeightPairs:
    """Lasts over the steps, since weights that were equal once stay the same weights."""

    def __init__(self, same_objects: dict[int, int]) -> None:
        """`same_objects` has the expected weight's number for an actual one, where it is known."""
        self.pairs: list[Pair] = []
        self.unpaired_expected: list[Weight] = []
        self.unpaired_actual: list[Weight] = []
        self._same_objects = same_objects
        self._partners: dict[int, tuple[int, bool]] = {}  # By the actual weight's number.
        self._pooled: set[int] = set()
        self._update_errors: dict[int, float] = defaultdict(float)

    def begin_step(self, twins: Twins) -> None:
        expected, actual = twins.expected, twins.actual
        self._pair_new_weights(twins)
        by_number = {weight.number: weight for weight in expected.step.weights}
        self.pairs, self.unpaired_actual = [], []
        for weight in actual.step.weights:
            number, is_reordered = self._partners.get(weight.number, (-1, False))
            other = by_number.pop(number, None)
            if other is None:
                self.unpaired_actual.append(weight)
                continue
            self.pairs.append(Pair(other, weight, is_reordered))
            if twins.twins.get(weight.before) != [other.before] and self._is_unchanged(twins):
                twins.pair(weight.before, other.before, _own_error(twins, weight), is_reordered)
        self.unpaired_expected = list(by_number.values())
        self._pool(twins)

    def _is_unchanged(self, twins: Twins) -> bool:
        """Say whether the newest pair still holds the same values."""
        other, weight, is_reordered = self.pairs[-1]
        own, error = twins.actual.prints[weight.before], _own_error(twins, weight)
        error = max(error, twins.errors.get(weight.before, 0.0))
        same = twins.tolerance.have_same_elements if is_reordered else twins.tolerance.are_same
        return same(own, twins.expected.prints[other.before], error)

    def _pair_new_weights(self, twins: Twins) -> None:
        expected, actual, tolerance = twins.expected, twins.actual, twins.tolerance
        taken = {number for number, _ in self._partners.values()}
        by_count = defaultdict(list)
        for other in expected.step.weights:
            if other.number not in taken:
                by_count[expected.count(other.before)].append(other)
        new = [each for each in actual.step.weights if each.number not in self._partners]
        positions: dict[float, int] = defaultdict(int)
        choices = []
        for weight in new:
            own, error = actual.prints[weight.before], _own_error(twins, weight)
            count = actual.count(weight.before)
            start = max(positions[count] - _MAX_CANDIDATES // 2, 0)
            for offset, other in enumerate(by_count[count][start : start + _MAX_CANDIDATES], start):
                theirs = expected.prints[other.before]
                is_reordered = not tolerance.are_same(own, theirs, error)
                if is_reordered and not self._is_transposed(twins, weight, other):
                    continue
                cost = is_reordered, *self._unlikeness(twins, weight, other)
                choices.append((*cost, abs(offset - positions[count]), weight.number, other.number))
            positions[count] += 1
        for is_reordered, *_, number, other_number in sorted(choices):
            if number not in self._partners and other_number not in taken:
                self._partners[int(number)] = int(other_number), bool(is_reordered)
                taken.add(int(other_number))

    def _is_transposed(self, twins: Twins, weight: Weight, other: Weight) -> bool:
        own, theirs = twins.actual.prints[weight.before], twins.expected.prints[other.before]
        is_similar = fingerprint.distance(own, theirs) < fingerprint.norm(own) / 8
        error = _own_error(twins, weight)
        return not is_similar and twins.tolerance.have_same_elements(own, theirs, error)

    def _unlikeness(self, twins: Twins, weight: Weight, other: Weight) -> tuple[bool, float, bool]:
        """Many weights start as zeros or ones, so only their gradients or names tell them apart."""
        actual, expected = twins.actual, twins.expected
        apart = relative_distance(actual.gradient(weight.before), expected.gradient(other.before))
        return (
            self._same_objects.get(weight.number) != other.number,
            min(apart, 0.3),
            actual.values[weight.before].name != expected.values[other.before].name,
        )

    def _pool(self, twins: Twins) -> None:
        """Weights that one run has joined, as for one projection of q, k and v, have no partner."""
        actual, expected = twins.actual, twins.expected
        own = fingerprint.joined(actual.prints[each.before] for each in self.unpaired_actual)
        theirs = fingerprint.joined(expected.prints[each.before] for each in self.unpaired_expected)
        error = math.hypot(*(_own_error(twins, each) for each in self.unpaired_actual))
        numbers = {each.number for each in self.unpaired_actual}
        if not (numbers and self.unpaired_expected):
            return
        if numbers <= self._pooled or twins.tolerance.have_same_elements(own, theirs, error):
            self._pooled |= numbers
            for weight in self.unpaired_actual:
                earlier = twins.errors.get(weight.before, 0.0)
                twins.errors[weight.before] = max(earlier, _own_error(twins, weight))
                twins.twins[weight.before] = []
                twins.reordered.add(weight.before)
            twins.found.update(each.before for each in self.unpaired_expected)

    def note_gradients(self, gradients: Gradients) -> None:
        """What is computed from the gradients has their errors."""
        twins = gradients.twins
        for weight in twins.actual.step.weights:
            if weight.gradient is not None:
                twins.errors[weight.gradient] = gradients.error(weight.before)
                twins.twins.pop(weight.gradient, None)
        for other, weight, is_reordered in self.pairs:
            if weight.gradient is None or other.gradient is None:
                continue
            if gradients.agreeing.get(weight.before) == other.before:
                error = twins.errors[weight.gradient]
                twins.pair(weight.gradient, other.gradient, error, is_reordered)

    def has_same_gradient(self, gradients: Gradients, pair: Pair) -> bool:
        """Judge the gradient as backward left it."""
        twins = gradients.twins
        if gradients.agreeing.get(pair.actual.before) == pair.expected.before:
            return True
        own = twins.actual.gradient(pair.actual.before)
        theirs = twins.expected.gradient(pair.expected.before)
        error = gradients.error(pair.actual.before, theirs)
        if not pair.is_reordered and _is_used_otherwise(twins, pair):
            return twins.tolerance.are_same(own, theirs, error)  # So it needs no second margin.
        return _are_close(twins, own, theirs, error, pair.is_reordered)

    def applies_same_gradient(self, gradients: Gradients, pair: Pair) -> bool:
        """Judge the gradient as the update found it, after any clip."""
        twins, (other, weight, is_reordered) = gradients.twins, pair
        if weight.applied == weight.gradient and other.applied == other.gradient:
            return self.has_same_gradient(gradients, pair)
        if weight.applied is not None and other.applied in twins.twins.get(weight.applied, ()):
            return True
        own, theirs = applied(twins.actual, weight), applied(twins.expected, other)
        return _are_close(twins, own, theirs, _applied_error(gradients, weight), is_reordered)

    def unpaired_apply_same_gradients(self, gradients: Gradients) -> bool:
        """A tensor that requires a gradient in one run alone is no weight, unless it is trained."""
        twins = gradients.twins
        own = [each for each in self.unpaired_actual if each.applied is not None]
        theirs = [each for each in self.unpaired_expected if each.applied is not None]
        if not (own and theirs):
            own = [each for each in own if each.is_parameter or each.after is not None]
            theirs = [each for each in theirs if each.is_parameter or each.after is not None]
        first = fingerprint.joined(applied(twins.actual, each) for each in own)
        second = fingerprint.joined(applied(twins.expected, each) for each in theirs)
        count = max(first[fingerprint.COUNT], second[fingerprint.COUNT])
        first[fingerprint.COUNT] = second[fingerprint.COUNT] = count
        error = math.hypot(*(_applied_error(gradients, each) for each in own))
        if not own:  # All that is known of the others' errors is that of the largest gradient.
            sizes = (fingerprint.norm(applied(twins.actual, each.actual)) for each in self.pairs)
            error = twins.expected.coarsest_unit * max(sizes, default=0.0)
        return _are_close(twins, first, second, error, is_reordered=True)

    def has_same_update(self, gradients: Gradients, pair: Pair) -> bool:
        twins, (other, weight, is_reordered) = gradients.twins, pair
        actual, expected = twins.actual, twins.expected
        if weight.after is None and other.after is None:
            return True
        own, theirs = update(actual, weight), update(expected, other)
        size = max(fingerprint.norm(own), fingerprint.norm(theirs))
        gradient = applied(actual, weight), applied(expected, other)
        apart = relative_distance(*gradient)
        if is_reordered:
            apart = _applied_error(gradients, weight) / (fingerprint.norm(gradient[0]) or 1.0)
        # Adam gives each element a full step, even one whose gradient is only a rounding error.
        # It also remembers, so a step inherits this from the steps before it.
        flipped = math.sqrt(apart) + 2 * math.sqrt(max(weight.tiny_share, other.tiny_share))
        flipped = self._update_errors[weight.number] = max(
            self._update_errors[weight.number], flipped if apart else 0.0
        )
        relative = apart if changed_settings(pair) else max(apart, flipped / 3)
        units = (rounding.unit_of(x.values[y.before].dtype) for x, y in _by_side(twins, pair))
        error = relative * size + max(units) * fingerprint.norm(actual.prints[weight.before]) / 4
        count = actual.count(weight.before)
        if count * apart > _LIKELY_FLIP and not changed_settings(pair):
            error = max(error, 2 * size * math.sqrt(_FLIPS / count) / rounding.MARGIN)
        after = actual.prints[_latest(weight)], expected.prints[_latest(other)]
        if is_reordered:
            error += twins.errors.get(weight.before, 0.0)
            is_same = fingerprint.unordered_distance(*after) <= rounding.MARGIN * error
        else:
            is_same = fingerprint.distance(own, theirs) <= twins.tolerance.limit(*after, error)
        if weight.after is not None:
            twins.twins.pop(weight.after, None)
            if is_same:
                least = error if is_reordered else _own_error(twins, weight)
                twins.pair(weight.after, _latest(other), least, is_reordered)
        return is_same

    def unpaired_have_same_update(self, gradients: Gradients) -> bool:
        """Only the size of their updates can be compared, and only roughly."""
        twins = gradients.twins
        own = [fingerprint.norm(update(twins.actual, each)) for each in self.unpaired_actual]
        theirs = [fingerprint.norm(update(twins.expected, each)) for each in self.unpaired_expected]
        for weight, size in zip(self.unpaired_actual, own, strict=True):
            if weight.after is not None and weight.number in self._pooled:
                gradient = fingerprint.norm(applied(twins.actual, weight)) or 1.0
                apart = _applied_error(gradients, weight) / gradient
                flipped = math.sqrt(min(apart + weight.tiny_share, 1.0)) / 3
                twins.errors[weight.after] = twins.errors[weight.before] + flipped * size
        smaller, larger = sorted([math.hypot(*own), math.hypot(*theirs)])
        return not self._pooled or larger <= 3 * smaller


def applied(side: Side, weight: Weight) -> Fingerprint:
    if weight.applied is None:
        return fingerprint.zeros(side.count(weight.before))
    return side.prints[weight.applied]


def edits(side: Side, weight: Weight) -> list[tuple[str, str | None]]:
    """Return the calls that have changed a gradient between backward and the update."""
    found, index = [], weight.applied
    while index is not None and (value := side.values[index]).role != "gradient":
        found.append((rounding.plain_name(value.op), value.arguments))
        index = next(iter(value.operands), None)
    return found


def update(side: Side, weight: Weight) -> Fingerprint:
    return fingerprint.added(side.prints[_latest(weight)], side.prints[weight.before], -1)


def changed_settings(pair: Pair) -> list[str]:
    """Return the names of the settings that both optimizers have, with other values."""
    own, theirs = pair.actual.settings, pair.expected.settings
    return [
        name for name in own if name != "optimizer" and own[name] != theirs.get(name, own[name])
    ]


def _is_used_otherwise(twins: Twins, pair: Pair) -> bool:
    """Say whether both runs give a weight to the same op, and get other results."""
    actual, expected = twins.actual, twins.expected
    own = {actual.values[x].op for x in actual.users(pair.actual.before) if x not in twins.twins}
    theirs = (x for x in expected.users(pair.expected.before) if x not in twins.found)
    return any(expected.values[each].op in own for each in theirs)


def _latest(weight: Weight) -> int:
    return weight.before if weight.after is None else weight.after


def _by_side(twins: Twins, pair: Pair) -> list[tuple[Side, Weight]]:
    return [(twins.actual, pair.actual), (twins.expected, pair.expected)]


def _own_error(twins: Twins, weight: Weight) -> float:
    return twins.unit(weight.before) * fingerprint.norm(twins.actual.prints[weight.before])


def _applied_error(gradients: Gradients, weight: Weight) -> float:
    """A clip or a division scales the gradient's error with it."""
    actual = gradients.twins.actual
    before, after = map(fingerprint.norm, (actual.gradient(weight.before), applied(actual, weight)))
    error = gradients.error(weight.before) * (after / before if before else 1.0)
    return max(error, gradients.twins.errors.get(weight.applied or -1, 0.0))


def _are_close(
    twins: Twins, own: Fingerprint, theirs: Fingerprint, error: float, is_reordered: bool
) -> bool:
    tolerance = twins.tolerance
    if not rounding.is_coarse(max(twins.expected.coarsest_unit, twins.actual.coarsest_unit)):
        error *= _VERDICT_MARGIN
    if not is_reordered:
        return tolerance.are_same(own, theirs, error)
    return fingerprint.unordered_distance(own, theirs) <= tolerance.limit(own, theirs, error)
