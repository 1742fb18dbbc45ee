"""Finds, for each value of the actual run, the values of the expected run that are the same.

Such a value is a *twin*. The tolerance of each comes from its own dtype, and from how far its
operands are from their twins. So it follows the error that the runs really have, however deep
the model is.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from autograd_diagnosis.compare import fingerprint, rounding
from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.compare.recording import Value
from autograd_diagnosis.compare.rounding import MARGIN, Measured
from autograd_diagnosis.compare.sides import Search, Side

# The same op on the same values differs only by rounding, however badly it is conditioned. A
# kernel can be wrong, though, so there is still a limit: this many times the usual tolerance.
SAME_OP_MARGIN = 300
KEPT_ERROR = 0.7  # A measured error is only an estimate, so the expected one fades by this a time.


class Tolerance:
    """Decides whether two fingerprints stand for the same tensor."""

    def __init__(self, rtol: float | None) -> None:
        self.rtol = rtol

    def limit(self, first: Fingerprint, second: Fingerprint, error: float) -> float:
        size = max(fingerprint.norm(first), fingerprint.norm(second))
        if self.rtol is None:
            return max(MARGIN * error, 1e-12 * size)
        return size * 2 if size <= error else self.rtol * size  # The first is nothing but error.

    def are_same(self, first: Fingerprint, second: Fingerprint, error: float) -> bool:
        limit = self.limit(first, second, error)
        if fingerprint.distance(first, second) > limit:
            return False
        # Rounding errors point every way, so they hardly change a norm. A wrong scale does.
        share = 1.0 if self.rtol else max(0.4, 3 / math.sqrt(first[fingerprint.COUNT] or 1))
        change = abs(fingerprint.norm(first) - fingerprint.norm(second))
        is_only_error = min(fingerprint.norm(first), fingerprint.norm(second)) <= limit
        return change <= limit * share or is_only_error

    def are_same_after_same_op(self, first: Fingerprint, second: Fingerprint, error: float) -> bool:
        if self.are_same(first, second, error):
            return True
        limit = min(SAME_OP_MARGIN * MARGIN * error, 0.3 * fingerprint.norm(first))
        return self.rtol is None and fingerprint.distance(first, second) <= limit

    def have_same_elements(self, first: Fingerprint, second: Fingerprint, error: float) -> bool:
        """Over many elements, rounding errors cancel in a sum, and so do most real differences."""
        if first[fingerprint.COUNT] != second[fingerprint.COUNT]:
            return False
        limit = self.limit(first, second, error)
        cancelled = 3 * limit / math.sqrt(first[fingerprint.COUNT] or 1)
        limit = min(limit, max(cancelled, min(limit / 3, 1e-4 * fingerprint.norm(first))))
        return fingerprint.unordered_distance(first, second) <= limit


class Twins:
    """The twins of one step. `errors` and `partners` start from those of the step before."""

    def __init__(
        self, expected: Side, actual: Side, tolerance: Tolerance, earlier: "Twins | None"
    ) -> None:
        self.expected, self.actual, self.tolerance = expected, actual, tolerance
        # These are by the index of a value of the actual run.
        self.errors: dict[int, float] = earlier.errors if earlier else {}
        self.twins: dict[int, list[int]] = earlier.twins if earlier else {}  # The best first.
        self.reordered: set[int] = earlier.reordered if earlier else set()
        self.same_op: set[int] = set()  # Its first twin came from the same op on twins.
        # The values that are together the same as some values of the expected run, and those.
        self.split: dict[int, tuple[list[int], list[int]]] = {}
        self.found: set[int] = earlier.found if earlier else set()  # The expected run's twins.
        is_coarser = expected.coarsest_unit > actual.coarsest_unit
        self._least_unit = expected.coarsest_unit if is_coarser else 0.0
        indices = [*expected.inherited, *expected.forward, *expected.update]
        prints = {index: expected.prints[index] for index in indices}
        self._search, self._unordered_search = Search(prints), Search(prints, is_ordered=False)
        self._by_op: dict[Any, list[int]] = defaultdict(list)
        for index in reversed(indices):
            value = expected.values[index]
            self._by_op[_key(value, value.operands)].append(index)

    def unit(self, index: int) -> float:
        """Return the relative error of a value's op, in the less precise of the runs."""
        unit = rounding.unit_of(self.actual.values[index].dtype)
        return unit and max(unit, self._least_unit)

    def have_same_op(self, index: int, other: int | None) -> bool:
        """Say whether ops of one name made a value of the actual run and one of the expected."""
        return other is not None and self.actual.values[index].op == self.expected.values[other].op

    def measured(self, index: int) -> Measured:
        return Measured(self.actual.prints[index], self.errors.get(index, 0.0))

    def measured_operands(self, index: int) -> list[Measured]:
        values = self.actual.values
        operands = values[index].operands
        has_biases = len(operands) > 1 and any(len(values[x].shape) > 1 for x in operands)
        has_biases &= rounding.plain_name(values[index].op) not in ("mul", "div", "pow", "step")
        return [
            self.measured(x)._replace(is_bias=has_biases and len(values[x].shape) == 1)
            for x in operands
        ]

    def expected_error(self, index: int) -> float:
        op, result = self.actual.values[index].op, self.actual.prints[index]
        unit = self.unit(index)
        error = rounding.forward_error(op, result, self.measured_operands(index), unit)
        return error if unit else 0.0

    def pair(self, index: int, twin: int, error: float, is_reordered: bool = False) -> None:
        """Make two values twins, whatever their distance is."""
        first, second = self.actual.prints[index], self.expected.prints[twin]
        measure = fingerprint.unordered_distance if is_reordered else fingerprint.distance
        self.errors[index] = max(measure(first, second), error * (is_reordered or KEPT_ERROR))
        self.twins[index] = [twin]
        self.found.add(twin)
        if is_reordered:
            self.reordered.add(index)

    def match(self, indices: Iterable[int]) -> None:
        for index in indices:
            if index not in self.twins:
                self._match(index)

    def match_split_values(self) -> None:
        """Find twins for values that one run computes at once, and the other in several passes."""
        expected, actual = self.expected, self.actual
        groups = _made_by_one_call(expected)
        wholes = [fingerprint.joined(expected.prints[x] for x in each) for each in groups]
        search = Search(dict(enumerate(wholes)), is_ordered=False)
        for indices in _made_by_one_call(actual):
            whole = fingerprint.joined(actual.prints[each] for each in indices)
            error = math.hypot(*(self.errors[each] for each in indices))
            same = [
                groups[each]
                for each in search.nearest(whole)
                if len(groups[each]) + len(indices) > 2
                and self.tolerance.have_same_elements(whole, wholes[each], error)
            ]
            same.sort(key=lambda group: self._unlikeness(indices[0], group[0]))
            self.found.update(each for group in same for each in group)
            for index in indices if same else ():
                if index not in self.twins:
                    self.twins[index] = [group[0] for group in same]
                    self.split[index] = indices, same[0]
                    self.reordered.add(index)

    def _match(self, index: int) -> None:
        own, prints = self.actual.prints[index], self.expected.prints
        error = self.errors[index] = self.expected_error(index)
        same_op = self._match_by_op(index, error)
        near = self._search.nearest(own)
        twins = [
            x for x in near if self.tolerance.are_same(own, prints[x], self._error_with(x, error))
        ]
        is_reordered = not twins and same_op is None
        if is_reordered:
            twins = self._reordered_twins(index, error, near)
        twins.sort(key=lambda twin: self._unlikeness(index, twin))
        if same_op is not None:
            twins = [same_op, *(each for each in twins if each != same_op)]
            self.same_op.add(index)
        if twins:
            self.pair(index, twins[0], self._error_with(twins[0], error), is_reordered)
            self.twins[index] = twins
            self.found.update(twins)

    def _error_with(self, twin: int, error: float) -> float:
        """Return an error that is at least the twin's own."""
        value = self.expected.values[twin]
        own = rounding.forward_error(
            value.op, self.expected.prints[twin], (), rounding.unit_of(value.dtype)
        )
        return max(error, own)

    def _match_by_op(self, index: int, error: float) -> int | None:
        value, own = self.actual.values[index], self.actual.prints[index]
        if value.arguments is None or not value.operands:
            return None
        if any(each not in self.twins or each in self.reordered for each in value.operands):
            return None
        candidates = self._by_op.get(_key(value, [self.twins[x][0] for x in value.operands]))
        if not candidates:
            return None
        twin, error = candidates[-1], self._error_with(candidates[-1], error)
        other, is_exact = self.expected.values[twin], not rounding.unit_of(value.dtype)
        if is_exact != (not rounding.unit_of(other.dtype)):
            return None
        if value.is_random or other.is_random:
            is_same = self.tolerance.are_same(own, self.expected.prints[twin], error)
        elif rounding.has_jumps(value.op, value.dtype) and self.tolerance.rtol is None:
            is_same = any(self.errors[each] for each in value.operands)
            is_same |= self.tolerance.are_same(own, self.expected.prints[twin], error)
        else:
            is_same = self.tolerance.are_same_after_same_op(own, self.expected.prints[twin], error)
        if is_same and len(candidates) > 1:  # The op was called several times.
            candidates.pop()
        return twin if is_same else None

    def _reordered_twins(self, index: int, error: float, near: list[int]) -> list[int]:
        own, prints = self.actual.prints[index], self.expected.prints
        is_similar = near and fingerprint.distance(own, prints[near[0]]) < fingerprint.norm(own) / 8
        if is_similar:  # Its elements are in the same order, and have changed a little.
            return []
        return [
            each
            for each in self._unordered_search.nearest(own)
            if self.tolerance.have_same_elements(own, prints[each], self._error_with(each, error))
        ]

    def _unlikeness(self, index: int, twin: int) -> tuple[bool, ...]:
        value, other = self.actual.values[index], self.expected.values[twin]
        operands = {each for x in value.operands for each in self.twins.get(x, ())}
        return (
            value.shape != other.shape,
            value.is_tracked != other.is_tracked,
            value.op != other.op,
            operands.isdisjoint(other.operands),
            twin in self.found,
        )


def _key(value: Value, operands: Iterable[int]) -> tuple[Any, ...]:
    return value.op, value.arguments, value.output, value.shape, *operands


def _made_by_one_call(side: Side) -> list[list[int]]:
    """Return groups of values that may be the parts of one batch."""
    calls: dict[Any, int] = defaultdict(int)
    groups: dict[Any, list[int]] = defaultdict(list)
    for index in side.forward:
        value = side.values[index]
        call = side.run.places[value.place], value.op
        calls[call, value.in_pass] += 1
        groups[call, calls[call, value.in_pass]].append(index)
        groups[call, None].append(index)  # One call of `chunk` makes the parts for all passes.
    return [list(each) for each in dict.fromkeys(map(tuple, groups.values()))]
