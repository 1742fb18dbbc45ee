"""One run as the comparison reads it, and a quick search among fingerprints."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from autograd_diagnosis.compare import fingerprint, rounding
from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.compare.recording import Line, Run

_MAX_NEIGHBOURS = 256  # On each side. This keeps the search linear where many values are alike.
_MAX_FOUND = 16


class Side:
    """One step of one run."""

    def __init__(self, run: Run, number: int) -> None:
        self.run, self.values, self.step = run, run.values, run.steps[number]
        step = self.step
        self.prints = [fingerprint.from_bytes(each.fingerprint) for each in run.values[: step.end]]
        self.gradients = {x: fingerprint.from_bytes(each) for x, each in step.gradients.items()}
        self.weights = {weight.before: weight for weight in step.weights}
        for weight in step.weights:
            self.gradients.pop(weight.before, None)
            if weight.gradient is not None:
                self.gradients[weight.before] = self.prints[weight.gradient]
        self.forward = range(run.start_of(number), step.forward_end)
        self.update = range(step.forward_end, step.end)
        self.consumers: dict[int, list[int]] = defaultdict(list)
        for index in range(self.forward.start, step.end):
            for operand in dict.fromkeys(run.values[index].operands):
                self.consumers[operand].append(index)
        earlier = {x for x in (*self.consumers, *self.weights) if x < self.forward.start}
        self.inherited = sorted(earlier)  # The values of earlier steps that this one uses.
        tracked = (run.values[x] for x in self.forward if run.values[x].is_tracked)
        self.coarsest_unit = max((rounding.unit_of(each.dtype) for each in tracked), default=0.0)

    def count(self, index: int) -> float:
        return float(self.prints[index][fingerprint.COUNT])

    def gradient(self, index: int) -> Fingerprint:
        """A missing gradient is the same as one of zeros."""
        found = self.gradients.get(index)
        return fingerprint.zeros(self.count(index)) if found is None else found

    def line(self, index: int) -> Line:
        return self.run.places[self.values[index].place].innermost

    def are_on_one_line(self, first: int, second: int) -> bool:
        one, other = self.line(first), self.line(second)
        overlaps = one.start[0] <= other.end[0] and other.start[0] <= one.end[0]
        return one.path == other.path and overlaps

    def is_edited(self, index: int, other: "Side") -> bool:
        """Say whether the other run has no line with the text of a value's line."""
        return not other.has_text_of(self.line(index))

    def has_text_of(self, line: Line) -> bool:
        return all(text.strip() in self._texts for text in line.source)

    @functools.cached_property
    def _texts(self) -> set[str]:
        return {text.strip() for place in self.run.places for text in place.innermost.source}

    @functools.cached_property
    def activations(self) -> set[int]:
        """The values that depend both on a weight and on some other input."""
        on_weights, on_data = set(self.weights), set[int]()
        for index in (*self.inherited, *self.forward):
            operands = self.operands(index)
            if index not in self.weights:
                if not on_weights.isdisjoint(operands):
                    on_weights.add(index)
                if not (operands and on_data.isdisjoint(operands)):
                    on_data.add(index)
        return on_weights & on_data

    def users(self, index: int) -> list[int]:
        """Return the values that were computed from one on the way to the losses."""
        return [each for each in self.consumers.get(index, ()) if each < self.forward.stop]

    def operands(self, index: int) -> tuple[int, ...]:
        """What lies behind a value of an earlier step is no part of this one."""
        return self.values[index].operands if index >= self.forward.start else ()


def walk(
    starts: Iterable[int], neighbours: Callable[[int], Iterable[int]], keep: Callable[[int], bool]
) -> set[int]:
    """Return the values that can be reached through values that are to be kept."""
    found = set(filter(keep, starts))
    waiting = list(found)
    while waiting:
        for each in neighbours(waiting.pop()):
            if each not in found and keep(each):
                found.add(each)
                waiting.append(each)
    return found


class Search:
    """Finds the fingerprints that are nearest to one, among those with as many elements."""

    def __init__(self, prints: Mapping[int, Fingerprint], is_ordered: bool = True) -> None:
        self._columns = slice(fingerprint.SUMS, None) if is_ordered else slice(1, fingerprint.SUMS)
        self._is_ordered = is_ordered
        groups = defaultdict(list)
        for index, each in prints.items():
            groups[each[fingerprint.COUNT]].append(index)
        self._groups = {}
        for count, indices in groups.items():
            indices.sort(key=lambda index: self._point(prints[index])[0])
            points = np.array([self._point(prints[index]) for index in indices])
            self._groups[count] = indices, points[:, 0].tolist(), points

    def nearest(self, wanted: Fingerprint) -> list[int]:
        if (group := self._groups.get(wanted[fingerprint.COUNT])) is None:
            return []
        (indices, keys, points), point = group, self._point(wanted)
        middle = bisect.bisect_left(keys, point[0])
        start = max(middle - _MAX_NEIGHBOURS, 0)
        distances = np.abs(points[start : middle + _MAX_NEIGHBOURS] - point).sum(axis=1)
        return [indices[start + x] for x in distances.argsort(kind="stable")[:_MAX_FOUND].tolist()]

    def _point(self, found: Fingerprint) -> Fingerprint:
        if self._is_ordered:
            return found[self._columns]
        root, norm = found[fingerprint.COUNT] ** 0.5 or 1.0, fingerprint.norm(found) or 1.0
        total, sizes, squares, signed = found[self._columns].tolist()
        return np.array([sizes / root, total / root, squares / norm, signed / norm])
