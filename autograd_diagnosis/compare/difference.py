"""The first difference of two runs, in words, and what its several finders share."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.fingerprint import Fingerprint
from autograd_diagnosis.compare.sides import Side
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import SPOKEN_OPS


class Spot(NamedTuple):
    """A place in one run, with what is to be said there."""

    place: int
    label: str
    value: int | None = None  # The value that was made there.


@dataclass
class Difference:
    """`cause` and `related` are in the actual run, and `other` is in the expected one."""

    kind: Kind
    message: str
    cause: Spot
    other: Spot | None
    related: list[Spot] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    help: str = ""
    is_uncertain: bool = False
    step: int = 0  # From 1.


def spot(side: Side, index: int, label: str) -> Spot:
    return Spot(side.values[index].place, label, index)


def spot_at(place: int | None, label: str) -> Spot | None:
    return None if place is None else Spot(place, label)


def spoken(op: str) -> str:
    """Return an op's name for a sentence."""
    return SPOKEN_OPS.get(op, op) or "an input"


def weight_name(side: Side, index: int) -> str:
    name = side.values[index].name
    return f"`{name}`" if name else f"a weight of shape {list(side.values[index].shape)}"


def how_it_differs(actual: Fingerprint, expected: Fingerprint, is_ordered: bool = True) -> str:
    """Return words such as "differs by 12%" or "is 0.5 times the other run's"."""
    own, theirs = fingerprint.norm(actual), fingerprint.norm(expected)
    count, other_count = int(actual[fingerprint.COUNT]), int(expected[fingerprint.COUNT])
    if count != other_count:
        return f"has {count} elements, and {other_count} in the other run"
    if count == 1:
        first, second = actual[fingerprint.SUM], expected[fingerprint.SUM]
        digits = next((n for n in range(4, 17) if f"{first:.{n - 1}g}" != f"{second:.{n - 1}g}"), 4)
        return f"is {first:.{digits}g}, and {second:.{digits}g} in the other run"
    if not (own and theirs):
        return "is zero, unlike the other run's" if theirs else "is zero only in the other run"
    if not is_ordered:
        least = fingerprint.unordered_distance(actual, expected)
        return f"differs by at least {_share(least / theirs)}"
    apart = fingerprint.distance(actual, expected)
    if abs(own - theirs) > 0.002 * theirs:
        for sign in 1, -1:
            rescaled = sign * fingerprint.scaled(expected, own / theirs)
            if fingerprint.distance(actual, rescaled) < 0.1 * min(apart, own):
                return f"is {sign * own / theirs:.3g} times the other run's"
    return f"differs by {_share(apart / theirs)}"


def _share(fraction: float) -> str:
    if fraction < 0.001:
        return f"{fraction:.1e} of its size"
    return f"{round(100 * fraction, max(1 - math.floor(math.log10(100 * fraction)), 0)):g}%"
