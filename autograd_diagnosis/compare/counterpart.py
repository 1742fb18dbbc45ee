"""Finds what the other run has in the place of a value without a twin, and words a missing op."""

from collections.abc import Sequence
from typing import NamedTuple

from autograd_diagnosis.compare.difference import Difference, how_it_differs, spoken, spot
from autograd_diagnosis.compare.fingerprint import relative_distance
from autograd_diagnosis.compare.sides import walk
from autograd_diagnosis.compare.twins import Twins
from autograd_diagnosis.model.kinds import Kind

MAX_HOPS = 8  # This many ops of the other run may be missing in this one.
_MAX_NEARBY = 500


class Root(NamedTuple):
    """A value without a twin whose operands all have one."""

    value: int
    counterpart: int | None  # What the other run has in its place.
    missing: int | None = None  # The first op by which the other run gets to that.


def with_counterpart(
    twins: Twins, index: int, operands: Sequence[int], other_region: set[int]
) -> Root:
    """Pick the likeliest counterpart of a value among `other_region`, whose values are no twins."""
    expected, value = twins.expected, twins.actual.values[index]
    known = {twin for each in operands for twin in twins.twins.get(each, ())}
    nearby: dict[int, tuple[int, int]] = {}  # The hops to each, and the first op on the way.
    if known:
        layer = {x: x for each in known for x in expected.consumers.get(each, ())}
        for hops in range(MAX_HOPS):
            layer = {x: y for x, y in layer.items() if x in other_region}
            layer = {x: y for x, y in sorted(layer.items())[:_MAX_NEARBY] if x not in nearby}
            nearby |= {x: (hops, first) for x, first in layer.items()}
            layer = {y: layer[x] for x in layer for y in expected.consumers.get(x, ())}
        # An op such as adding an epsilon may change so little that its result counts as found.
        for each in {x for y in known for x in expected.consumers.get(y, ())} & known:
            if twins.have_same_op(index, each):
                nearby[each] = 0, each
    else:
        nearby = {
            each: (0, each)
            for each in other_region
            if other_region.isdisjoint(expected.operands(each))
            or (value.role and expected.values[each].role == value.role)
        }

    def likeness(each: int) -> tuple[int, ...]:
        other, (hops, _) = expected.values[each], nearby[each]
        shared = len(known.intersection(other.operands))
        is_alike = twins.have_same_op(index, each)
        if hops:  # It is the same op with one other operand, or else it is just a later op.
            is_alike &= other.arguments == value.arguments
            is_alike &= shared >= len(set(value.operands)) - 1
            is_alike &= bool(shared) or hops < 4
        return (
            is_alike or not hops,
            other.role == value.role and other.name == value.name,
            is_alike,
            -hops,
            shared,
            expected.line(each).source == twins.actual.line(index).source,
            expected.count(each) == twins.actual.count(index),
            -each,
        )

    if not nearby:
        return Root(index, None)
    best = max(nearby, key=likeness)
    if not twins.have_same_op(index, best):  # This op may stand for several.
        own, count = twins.actual.prints[index], twins.actual.count(index)
        apart = {
            x: relative_distance(own, expected.prints[x])
            for x in nearby
            if expected.count(x) == count
        }
        best = min((x for x in apart if apart[x] < 0.9), key=apart.__getitem__, default=best)
    differing = other_region.intersection(expected.operands(best))
    if known and differing and twins.have_same_op(index, best):
        behind = walk(differing, expected.operands, other_region.__contains__)
        missing = [x for x in behind if known.intersection(expected.operands(x))]
        if missing and expected.values[best].arguments == value.arguments:
            return Root(index, best, min(missing))
    return Root(index, best)


def missing_op(twins: Twins, root: Root) -> Difference | None:
    actual, expected, (index, counterpart, missing) = twins.actual, twins.expected, root
    if missing is None or counterpart is None:
        return None
    op = spoken(expected.values[missing].op)
    cause = where_it_belongs(twins, missing, index, counterpart)
    label = f"its result goes on without {op}" if cause != index else f"{op} is missing before this"
    difference = Difference(
        Kind.VALUE_MISMATCH,
        f"the other run applies {op} here, and this one does not",
        spot(actual, cause, label),
        spot(expected, missing, "the other run has this"),
    )
    difference.notes.append(f"so {result_differs(twins, index, counterpart)}")
    return difference


def where_it_belongs(twins: Twins, missing: int, user: int, other_user: int | None) -> int:
    """Return the value on whose line an op of the other run is missing.

    That is the one that `user` is computed from, if the other run has both on one line.
    """
    expected = twins.expected
    if other_user is not None and expected.are_on_one_line(missing, other_user):
        return user
    operands = twins.actual.values[user].operands
    for before in expected.values[missing].operands:
        if expected.are_on_one_line(missing, before):
            return next((x for x in operands if before in twins.twins.get(x, ())), user)
    return user


def result_differs(twins: Twins, index: int, counterpart: int) -> str:
    value, other = twins.actual.values[index], twins.expected.values[counterpart]
    is_ordered = value.shape == other.shape or twins.reordered.isdisjoint(value.operands)
    prints = twins.actual.prints[index], twins.expected.prints[counterpart]
    return f"the result of {spoken(value.op)} {how_it_differs(*prints, is_ordered)}"
