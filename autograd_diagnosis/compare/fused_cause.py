"""Finds the op at which code that is written by hand leaves the way of the other run's fused op."""

from collections.abc import Collection
from typing import NamedTuple

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.difference import Difference, how_it_differs, spoken, spot
from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.compare.sides import Search, walk
from autograd_diagnosis.compare.twins import Twins
from autograd_diagnosis.model.kinds import Kind


class Inner(NamedTuple):
    """A value inside a fused op of the expected run."""

    owner: int
    name: str
    print: Fingerprint


class InsideFusedOps:
    """The inner values of those fused ops whose result the actual run lacks."""

    def __init__(self, twins: Twins, other_region: Collection[int]) -> None:
        self._twins, self._actual, self._expected = twins, twins.actual, twins.expected
        self._inner = [
            Inner(owner, name, fingerprint.from_bytes(stored))
            for owner in sorted(other_region)
            for name, stored in twins.expected.values[owner].inside.items()
        ]
        self._search = Search({x: each.print for x, each in enumerate(self._inner)})

    def match(self, index: int) -> Inner | None:
        own, error = self._actual.prints[index], self._twins.errors.get(index, 0.0)
        if not self._inner or self._actual.values[index].role or not fingerprint.norm(own):
            return None
        # The inner values were computed apart from the op, with rounding errors of their own.
        error = max(error, self._twins.unit(index) * fingerprint.norm(own))
        for each in self._search.nearest(own)[:1]:
            inner = self._inner[each]
            is_by_hand = self._actual.values[index].op != self._expected.values[inner.owner].op
            if is_by_hand and self._twins.tolerance.are_same(own, inner.print, error):
                return inner
        return None

    def is_next(self, index: int) -> bool:
        """Say whether a value is computed from an inner one."""
        return self._last_right(index) is not None

    def leaves_at(
        self, index: int, counterpart: int | None, region: Collection[int]
    ) -> Difference | None:
        """Explain the first value of hand-written code that the fused op does not have."""
        actual, last = self._actual, self._last_right(index)
        if last is None:  # It may be the very first, or a mask that joins later.
            later = sorted(walk([index], actual.users, lambda x: x in region))[:4]
            joined = next(filter(None, map(self._last_right, later)), None)
            owner = counterpart if joined is None else joined.owner
        else:
            owner = last.owner
        if owner is None or not self._expected.values[owner].inside:
            return None
        fused = self._expected.values[owner].op
        if actual.values[index].op == fused:
            return None
        following = [x for x in self._inner if x.owner == owner]
        following = following[self._position(last, following) :]
        following.append(Inner(owner, "result", self._expected.prints[owner]))
        # A mask takes several ops to make. The one that comes nearest is meant to be it.
        part = walk(
            [index], actual.users, lambda x: x in region and not actual.values[x].is_tracked
        )
        near = [
            (apart, each, inner)
            for each in part or [index]
            for inner in following
            if (apart := fingerprint.relative_distance(actual.prints[each], inner.print)) < 0.9
            if inner.print[fingerprint.COUNT] == actual.count(each)
        ]
        _, index, nearest = min(near, key=lambda each: each[:2], default=(0, index, None))
        op = spoken(actual.values[index].op)
        difference = Difference(
            Kind.VALUE_MISMATCH,
            f"{op} gives a value that {fused} does not compute",
            spot(actual, index, "the values part here"),
            spot(self._expected, owner, "the other run has this in its place"),
            is_uncertain=last is None and nearest is None,
        )
        if nearest is not None:
            size = how_it_differs(actual.prints[index], nearest.print)
            difference.message = f"the result of {op} {size}"
            difference.notes.append(f"it is compared with the {nearest.name} of {fused}")
        if last is not None:
            difference.notes.append(f"up to the {last.name}, the runs agree")
        return difference

    def ends_early(self, loss: int) -> Difference | None:
        """Explain a loss that is only an inner value of the other run's."""
        if loss in self._twins.twins or (inner := self.match(loss)) is None:
            return None
        fused = self._expected.values[inner.owner].op
        return Difference(
            Kind.VALUE_MISMATCH,
            f"this run ends with the {inner.name}, and {fused} goes on",
            spot(self._actual, loss, "this run ends with this"),
            spot(self._expected, inner.owner, "the other run has this in its place"),
        )

    def _last_right(self, index: int) -> Inner | None:
        operands = sorted(self._actual.operands(index), key=lambda x: (-self._actual.count(x), -x))
        return next(
            filter(None, (self.match(x) for x in operands if x not in self._twins.twins)), None
        )

    def _position(self, last: Inner | None, inner: list[Inner]) -> int:
        return 0 if last is None else [each.name for each in inner].index(last.name) + 1
