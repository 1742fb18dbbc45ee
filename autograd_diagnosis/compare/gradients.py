"""Goes from the losses back to the weights, and finds the gradients that the two runs share."""

import math
import statistics

from autograd_diagnosis.compare import fingerprint, rounding
from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.compare.twins import KEPT_ERROR, Twins


class Gradients:
    """The gradients of one step. All tables are by the index of a value of the actual run."""

    def __init__(self, twins: Twins) -> None:
        self.twins = twins
        self.agreeing: dict[int, int] = {}  # The twin whose gradient is the same.
        self._expected, self._actual = twins.expected, twins.actual
        self._losses = set(self._actual.step.losses)
        self._relative: dict[int, float] = {}
        # A gradient may be far smaller than the terms that add up to it, or be nothing but their
        # rounding errors. This is the error that it has in any case.
        self._floor: dict[int, float] = {}
        for index in reversed([*self._actual.inherited, *self._actual.forward]):
            self._estimate(index)
            self._compare(index)

    def error(self, index: int, other: Fingerprint | None = None) -> float:
        size = fingerprint.norm(self._actual.gradient(index))
        size = size if other is None else max(size, fingerprint.norm(other))
        return self._relative[index] * size + self._floor[index]

    def is_far_off(self, index: int) -> bool:
        """Say whether a value's gradient differs clearly, and not as it is shared out otherwise."""
        twins, own = self.twins, self._actual.gradient(index)
        if index in self.agreeing or index in twins.reordered or not twins.twins.get(index):
            return False
        others = [self._expected.gradient(each) for each in twins.twins[index]]
        if not all(map(fingerprint.norm, [own, *others])) or self._has_a_copy(index):
            return False
        limit = 1.5 * twins.tolerance.limit(own, others[0], self.error(index, others[0]))
        return all(fingerprint.distance(own, each) > limit for each in others)

    def _has_a_copy(self, index: int) -> bool:
        """Say whether one of the runs computes a value twice, from the same operand."""
        twins, twin = self.twins.twins, self.twins.twins[index][0]
        own = {x for operand in self._actual.operands(index) for x in self._actual.users(operand)}
        theirs = {x for y in self._expected.operands(twin) for x in self._expected.users(y)}
        copies = [each for each in own if twin in twins.get(each, ())]
        return len(copies) > 1 or len(theirs.intersection(twins[index])) > 1

    def _estimate(self, index: int) -> None:
        twins, actual = self.twins, self._actual
        users = [each for each in actual.users(index) if each in actual.gradients]
        unit = max(map(twins.unit, [index, *users]))
        errors: list[float] = []
        shares: list[float] = []
        floor = rounding.underflow(unit, actual.count(index))
        for user in users:
            value, size = actual.values[user], fingerprint.norm(actual.gradients[user])
            operands = twins.measured_operands(user)
            slope = rounding.slope_error(value.op, twins.measured(user), operands, unit)
            is_compiled = rounding.is_compiled(value.op)
            errors.append(max(self._relative[user], slope, unit * 16 * is_compiled))
            shares.append(size * fingerprint.norm(actual.prints[user]))
            others = [actual.prints[each] for each in value.operands if each != index]
            gain = rounding.gain(actual.prints[user], actual.prints[index], others)
            # The gradient of a bias is a sum over the batch, which keeps all of its errors.
            is_bias = len(actual.values[index].shape) <= 1 < len(value.shape)
            share = max(unit / 2, self._relative[user] * is_bias)
            floor = max(floor, gain * max(share * size, self._floor[user]))
        relative = max(errors, default=0.0)
        if len(users) > 1 and any(shares):
            relative = statistics.fmean(errors, shares)
        self._relative[index], self._floor[index] = math.hypot(relative, unit), floor

    def _compare(self, index: int) -> None:
        twins, own = self.twins, self._actual.gradient(index)
        tolerance = twins.tolerance
        if index in twins.split:
            self._compare_parts(index)
            return
        for twin in twins.twins.get(index, ()):
            other = self._expected.gradient(twin)
            error = self.error(index, other)
            if index in twins.reordered and not tolerance.are_same(own, other, error):
                # The elements cannot be paired, so the error cannot be measured.
                if fingerprint.unordered_distance(own, other) <= tolerance.limit(own, other, error):
                    self.agreeing[index] = twin
                    return
                continue
            if not self._comes_from_same_ops(index, twin):
                is_same = tolerance.are_same(own, other, error)
            elif tolerance.rtol is None and self._passes_a_kink(index):
                is_same = True
            else:
                is_same = tolerance.are_same_after_same_op(own, other, error)
            if is_same:
                self._accept(index, twin, own, other)
                return

    def _compare_parts(self, index: int) -> None:
        parts, other_parts = self.twins.split[index]
        if index != parts[-1] and parts[-1] in self.twins.split:  # That one was judged for all.
            is_same = parts[-1] in self.agreeing
        else:
            own = fingerprint.joined(map(self._actual.gradient, parts))
            other = fingerprint.joined(map(self._expected.gradient, other_parts))
            error = self._relative[index] * fingerprint.norm(own) + self._floor[index] * len(parts)
            limit = self.twins.tolerance.limit(own, other, error)
            is_same = fingerprint.unordered_distance(own, other) <= limit
        if is_same:
            self.agreeing[index] = other_parts[0]

    def _accept(self, index: int, twin: int, own: Fingerprint, other: Fingerprint) -> None:
        self.agreeing[index] = twin
        distance = fingerprint.distance(own, other)
        size = max(fingerprint.norm(own), fingerprint.norm(other))
        unit = self.twins.unit(index)
        kept = min(self._relative[index] * KEPT_ERROR, max(4 * distance / (size or 1.0), 4 * unit))
        self._relative[index] = max(distance / (size or 1.0), kept)
        self._floor[index] = min(self._floor[index], distance)

    def _passes_a_kink(self, index: int) -> bool:
        return any(rounding.has_kink(self._actual.values[x].op) for x in self._actual.users(index))

    def _comes_from_same_ops(self, index: int, twin: int) -> bool:
        """Say whether the same formulas have computed both gradients from the same values."""
        actual, expected, twins = self._actual, self._expected, self.twins
        value, other = actual.values[index], expected.values[twin]
        if value.hook is not None or other.hook is not None or value.is_tracked != other.is_tracked:
            return False
        if index in self._losses or not self._is_sum_of_its_users(index, twin):
            return False
        users, counterparts = actual.users(index), set()
        for user in users:
            if user not in twins.same_op or self.agreeing.get(user) != twins.twins[user][0]:
                return False
            counterpart = twins.twins[user][0]
            if actual.values[user].is_tracked != expected.values[counterpart].is_tracked:
                return False
            counterparts.add(counterpart)
        return len(users) == len(counterparts) and counterparts == set(expected.users(twin))

    def _is_sum_of_its_users(self, index: int, twin: int) -> bool:
        """A weight's gradient also depends on what was cleared, and on the other ranks."""
        actual, expected = self._actual, self._expected
        weight, other = actual.weights.get(index), expected.weights.get(twin)
        if weight is None or other is None:
            return weight is other
        return (
            weight.is_stale == other.is_stale
            and (weight.gradient is None) == (other.gradient is None)
            and (actual.step.dropped is None) == (expected.step.dropped is None)
            and len(actual.step.passes) == len(expected.step.passes)
            and actual.run.ranks == expected.run.ranks == 1
        )
