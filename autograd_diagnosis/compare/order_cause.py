"""Finds the op at which one run arranges the same elements in another order."""

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.counterpart import Root, missing_op, result_differs
from autograd_diagnosis.compare.difference import Difference, spoken, spot
from autograd_diagnosis.compare.sides import Side, walk
from autograd_diagnosis.compare.twins import Twins
from autograd_diagnosis.model.kinds import Kind


def other_order(twins: Twins, root: Root) -> Difference | None:
    """A wrong `view` or `transpose` changes no element. It shows at the op that follows."""
    actual, expected, (index, counterpart, _) = twins.actual, twins.expected, root
    if counterpart is None or not twins.have_same_op(index, counterpart):
        return None
    value, other = actual.values[index], expected.values[counterpart]
    if value.arguments != other.arguments or index in twins.split:
        return None
    for own, theirs in zip(value.operands, other.operands, strict=False):
        if not _is_rearranged(twins, own, theirs):
            continue
        chain, other_chain = _rearrangements(actual, own), _rearrangements(expected, theirs)
        # Both start from the last tensor that is the same, in the same shape.
        pairs = (
            (x, y)
            for x in range(len(chain))
            for y in range(len(other_chain))
            if _is_identical(twins, chain[x], other_chain[y])
        )
        position, other_position = next(pairs, (len(chain) - 1, len(other_chain) - 1))
        theirs = other_chain[max(other_position - 1, 0)]
        if not position:
            missing = Root(index, counterpart, theirs if other_position else None)
            return earlier_order(twins, root) or missing_op(twins, missing)
        own = chain[position - 1]
        shapes = [list(x.values[y[0]].shape) for x, y in ((actual, chain), (expected, other_chain))]
        how = "in another order"
        if shapes[0] != shapes[1]:
            how = f"as {shapes[0]}, and the other run as {shapes[1]}"
        return Difference(
            Kind.VALUE_MISMATCH,
            f"{spoken(actual.values[own].op)} arranges the same elements {how}",
            spot(actual, own, "the order changes here"),
            spot(expected, theirs, "the other run arranges them here"),
            [spot(actual, index, f"so {result_differs(twins, index, counterpart)}")],
        )
    return None


def earlier_order(twins: Twins, root: Root) -> Difference | None:
    """Elementwise ops may come between a wrong order and the op at which it shows."""
    actual, expected = twins.actual, twins.expected

    def is_shuffled(index: int) -> bool:
        if index not in twins.reordered or index in twins.split or not twins.twins[index]:
            return False
        shapes = {expected.values[each].shape for each in twins.twins[index]}
        return index in actual.activations and actual.values[index].shape in shapes

    shuffled = walk(actual.operands(root.value), actual.operands, is_shuffled)
    if not shuffled or not twins.reordered.isdisjoint(actual.operands(min(shuffled))):
        return None
    first = min(shuffled)
    return Difference(
        Kind.VALUE_MISMATCH,
        f"{spoken(actual.values[first].op)} arranges the same elements in another order",
        spot(actual, first, "the order changes here"),
        spot(expected, twins.twins[first][0], "the other run arranges them here"),
        [spot(actual, root.value, "it shows here")],
    )


def _is_identical(twins: Twins, index: int, other: int) -> bool:
    is_same_shape = twins.actual.values[index].shape == twins.expected.values[other].shape
    prints = twins.actual.prints[index], twins.expected.prints[other]
    return is_same_shape and twins.tolerance.are_same(*prints, twins.errors.get(index, 0.0))


def _is_rearranged(twins: Twins, index: int, other: int) -> bool:
    prints = twins.actual.prints[index], twins.expected.prints[other]
    error = twins.errors.get(index, 0.0)
    is_same = twins.tolerance.have_same_elements(*prints, error)
    return is_same and index not in twins.split and not _is_identical(twins, index, other)


def _rearrangements(side: Side, index: int) -> list[int]:
    """Return a value, and then those behind it that have the very same elements."""
    chain = [index]
    while len(operands := side.operands(chain[-1])) == 1:
        own, before = side.prints[chain[-1]], side.prints[operands[0]]
        is_same_size = own[fingerprint.COUNT] == before[fingerprint.COUNT]
        limit = 1e-6 * fingerprint.norm(own)
        if not is_same_size or fingerprint.unordered_distance(own, before) > limit:
            break
        chain.append(operands[0])
    return chain
