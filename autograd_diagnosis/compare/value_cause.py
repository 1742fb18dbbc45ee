"""Finds the op at which the values of two runs part."""

import heapq
import re
from collections.abc import Iterable

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.counterpart import (
    MAX_HOPS,
    Root,
    missing_op,
    result_differs,
    with_counterpart,
)
from autograd_diagnosis.compare.difference import (
    Difference,
    Spot,
    how_it_differs,
    spoken,
    spot,
    weight_name,
)
from autograd_diagnosis.compare.fused_cause import InsideFusedOps
from autograd_diagnosis.compare.order_cause import earlier_order, other_order
from autograd_diagnosis.compare.recording import Value
from autograd_diagnosis.compare.rounding import is_compiled
from autograd_diagnosis.compare.sides import walk
from autograd_diagnosis.compare.twins import Twins
from autograd_diagnosis.model.kinds import Kind

_MAX_ROOTS = 64
_MAX_PART = 24  # This many ops may stand for one of the other run.
_SEED_HELP = "to compare the runs, give both the same seed, and draw in the same order"


class ValueCause:
    """Looks behind some values of each run, at those that have no twin."""

    def __init__(self, twins: Twins, starts: Iterable[int], other_starts: Iterable[int]) -> None:
        self._twins, self._expected, self._actual = twins, twins.expected, twins.actual
        self._other_starts = list(other_starts)
        self._batches = {x.arguments for x in self._expected.values if x.role == "batch"}
        self._other_region = walk(
            self._other_starts, self._expected.operands, lambda x: x not in twins.found
        )
        self._starts = list(starts)
        self._inside = InsideFusedOps(twins, self._other_region)
        self.region = walk(self._starts, self._behind, self._is_unexplained)
        self.has_counterpart = False

    @classmethod
    def ahead_of(cls, twins: Twins, index: int, other: int) -> "ValueCause":
        """Look at a value without a twin, and at those that follow it until the runs agree."""
        own = walk([index], twins.actual.users, lambda x: x not in twins.twins)
        theirs = walk([other], twins.expected.users, lambda x: x not in twins.found)
        return cls(twins, sorted(own), sorted(theirs))

    def _is_unexplained(self, index: int) -> bool:
        return index not in self._twins.twins and self._inside.match(index) is None

    def find(self) -> Difference:
        if not self.region:
            return self._inside.ends_early(self._starts[-1]) or self._missing_at_the_end()
        entries = self._entries()
        roots = [x for x in self.region if self.region.isdisjoint(self._behind(x))]
        roots = heapq.nsmallest(_MAX_ROOTS, roots, key=lambda x: (entries[x], x))

        def rank(root: Root) -> tuple[int, ...]:
            """Ops that were only rewritten have no twins either, but seldom a counterpart."""
            index, is_alike = root.value, self._twins.have_same_op(root.value, root.counterpart)
            is_alike |= self._inside.is_next(index)
            is_sure = is_alike and entries[index] == index
            is_start = self._weight_made_from(index) is not None
            is_edited = self._actual.is_edited(index, self._expected)
            return not (is_sure or is_start), entries[index], not is_alike, not is_edited, index

        paired = (
            with_counterpart(self._twins, x, self._behind(x), self._other_region) for x in roots
        )
        root = min(paired, key=rank)
        self.has_counterpart = root.counterpart is not None and (
            self._actual.count(root.value) == self._expected.count(root.counterpart)
        )
        return (
            self._other_start(root)
            or self._inside.leaves_at(root.value, root.counterpart, self.region)
            or other_order(self._twins, root)
            or earlier_order(self._twins, root)
            or self._other_operand(root)
            or missing_op(self._twins, root)
            or self._other_result(root)
        )

    def _behind(self, index: int) -> tuple[int, ...]:
        """The search ends where a loader picks other rows, and where weights are loaded."""
        value = self._actual.values[index]
        if value.role == "batch" and value.arguments not in self._batches:
            return ()
        if value.role == "weight" and value.op == "copy_" and index in self._actual.forward:
            return ()
        return self._actual.operands(index)

    def _entries(self) -> dict[int, int]:
        """A mask or a weight may be made early. Return when each value first meets the data."""
        actual, entries = self._actual, dict[int, int]()
        for index in sorted(self.region, reverse=True):
            later = [entries[x] for x in actual.consumers.get(index, ()) if x in entries]
            entries[index] = index if index in actual.activations else min(later, default=index)
        return entries

    def _weight_made_from(self, index: int) -> int | None:
        actual = self._actual
        if index in actual.activations or index >= actual.forward.stop:
            return None
        after = walk(
            [index], actual.users, lambda x: x in self.region and x not in actual.activations
        )
        return min((each for each in after if each in actual.weights), default=None)

    def _other_start(self, root: Root) -> Difference | None:
        """Say so where the runs differ in what they were given, not in what they compute."""
        actual, expected, (index, counterpart, _) = self._actual, self._expected, root
        value = actual.values[index]
        other = None if counterpart is None else expected.values[counterpart]
        is_same_call = other is not None and (value.op, value.arguments, value.shape) == (
            (other.op, other.arguments, other.shape)
        )
        if (weight := self._weight_made_from(index)) is not None:
            message = f"the runs start from other weights: {weight_name(actual, weight)}"
            if (others := sum(each in self.region for each in actual.weights) - 1) > 0:
                message += f" and {others} more"
            label = "the weight gets its values here"
            help = (
                "to compare the runs, seed both before the model is made, or load the same weights"
            )
        elif value.is_random and is_same_call and self._has_same_operands(index, counterpart):
            message = f"the runs draw other random numbers in {spoken(value.op)}"
            label, help = "they are drawn here", _SEED_HELP
        elif value.role == "batch" or self._is_data(index):
            message, label = "the runs get other data", "it comes in here"
            if not value.op and value.role != "batch":
                label = "it was made before the recording began, and is first used here"
            help = "to compare the runs, give both the same batches in the same order"
        else:
            return None
        theirs = None if counterpart is None else spot(expected, counterpart, "and here")
        difference = Difference(Kind.VALUE_MISMATCH, message, spot(actual, index, label), theirs)
        difference.help = help
        if counterpart is not None and self.has_counterpart:
            size = how_it_differs(actual.prints[index], expected.prints[counterpart])
            difference.notes.append(f"this tensor {size}")
        return difference

    def _is_data(self, index: int) -> bool:
        value = self._actual.values[index]
        return not value.operands and value.arguments is None and not is_compiled(value.op)

    def _has_same_operands(self, index: int, counterpart: int | None) -> bool:
        own = self._actual.values[index].operands
        theirs = () if counterpart is None else self._expected.values[counterpart].operands
        twins = self._twins.twins
        pairs = zip(own, theirs, strict=False)
        return len(own) == len(theirs) and all(y in twins.get(x, ()) for x, y in pairs)

    def _other_operand(self, root: Root) -> Difference | None:
        """An edited line may give what the other run has elsewhere. Then only its use differs."""
        actual, expected, twins = self._actual, self._expected, self._twins.twins
        own, theirs = root.value, root.counterpart
        if theirs is not None and (earlier := self._made_otherwise(own, theirs)):
            return self._other_result(earlier)
        for _ in range(MAX_HOPS):
            if theirs is None or actual.is_edited(own, expected):
                break
            if not self._twins.have_same_op(own, theirs):
                return None
            pairs = zip(actual.operands(own), expected.operands(theirs), strict=False)
            own, theirs = next(((x, y) for x, y in pairs if y not in twins.get(x, ())), (own, None))
        if theirs is None or own == root.value or not actual.is_edited(own, expected):
            return None
        while len(actual.operands(own)) == 1 and self._only_passes_on(own, theirs):
            own, theirs = actual.operands(own)[0], expected.operands(theirs)[0]
        if not set(twins.get(own, ())).isdisjoint(expected.operands(theirs)):
            op = spoken(expected.values[theirs].op)
            message = f"the other run goes on with {op} here, and this one does not"
            cause = spot(actual, own, f"its result goes on without {op}")
            return Difference(
                Kind.VALUE_MISMATCH, message, cause, spot(expected, theirs, "it has this")
            )
        return self._other_result(Root(own, theirs))

    def _made_otherwise(self, index: int, other: int) -> Root | None:
        """Find the operands that one op has made in both runs, where this run lacks the other's."""
        actual, expected, twins = self._actual, self._expected, self._twins.twins
        if not self._twins.have_same_op(index, other):
            return None
        theirs = expected.operands(other)
        pairs = (
            Root(x, y)
            for x in actual.operands(index)
            if set(twins.get(x, ())).isdisjoint(theirs) and actual.is_edited(x, expected)
            for y in theirs
            if y in self._other_region and self._twins.have_same_op(x, y)
        )
        return next(pairs, None)

    def _only_passes_on(self, index: int, other: int) -> bool:
        """Say whether both runs make the same call on a line, and its operand is made there too."""
        actual, expected = self._actual, self._expected
        value, theirs = actual.values[index], expected.values[other]
        is_same_call = (value.op, value.arguments) == (theirs.op, theirs.arguments)
        if not (is_same_call and expected.operands(other)):
            return False
        return actual.are_on_one_line(index, value.operands[0])

    def _missing_at_the_end(self) -> Difference:
        """All that this run computes, the other does too. Then the other goes on."""
        actual, expected, twins = self._actual, self._expected, self._twins.twins
        last = self._starts[-1]
        known = set(twins.get(last, ()))
        following = [x for x in self._other_region if known.intersection(expected.operands(x))]
        missing = min(following or self._other_region or self._other_starts, default=None)
        if missing is None or not self._other_region:
            message, label = "this run takes another value as its loss", "the other run takes this"
        else:
            op = spoken(expected.values[missing].op)
            message = f"the other run goes on with {op}, and this one does not"
            label = "it has this"
        cause = spot(actual, last, "this run ends with this")
        if last in actual.step.losses and following:
            passes = [expected.run.places[each].innermost for each in expected.step.passes]
            if any(each.start[0] == expected.line(min(following)).start[0] for each in passes):
                cause = Spot(actual.step.passes[-1], "this run starts from another value")
        theirs = None if missing is None else spot(expected, missing, label)
        return Difference(Kind.VALUE_MISMATCH, message, cause, theirs)

    def _other_result(self, root: Root) -> Difference:
        actual, expected, (index, counterpart, _) = self._actual, self._expected, root
        value = actual.values[index]
        cause = spot(actual, index, "the values part here")
        if counterpart is None:
            first = min(self._other_region & expected.activations, default=None)
            theirs = None if first is None else spot(expected, first, "it first differs here")
            message = f"{spoken(value.op)} computes a value that the other run does not have"
            return Difference(Kind.VALUE_MISMATCH, message, cause, theirs)
        other = expected.values[counterpart]
        difference = Difference(
            Kind.VALUE_MISMATCH,
            result_differs(self._twins, index, counterpart),
            cause,
            spot(expected, counterpart, "the other run computes it here"),
        )
        if self._is_extra(index, counterpart):
            difference.message = f"this run applies {spoken(value.op)} here, and the other does not"
            difference.other = spot(expected, counterpart, "the other run has only this")
        elif value.op == other.op:
            are_known = None not in (value.arguments, other.arguments)
            if are_known and value.arguments != other.arguments:
                difference.notes.append(_other_arguments(value, other))
            elif not self._has_same_operands(index, counterpart):
                difference.notes.append("the two calls get other operands")
        elif is_compiled(value.op):
            difference.notes.append("compiled code counts as one op, so no line inside it is named")
        else:
            difference.notes.append(f"the other run has {spoken(other.op)} in its place")
            if len(value.operands) < len(other.operands) or not self.has_counterpart:
                self._widen(difference, index, counterpart)
        return difference

    def _is_extra(self, index: int, counterpart: int) -> bool:
        """Say whether the other run goes straight from an op's operand to the op that follows."""
        actual, twins = self._actual, self._twins.twins
        if self._twins.have_same_op(index, counterpart):
            return False
        if any(counterpart in twins.get(each, ()) for each in actual.operands(index)):
            return True
        if not any(self._twins.have_same_op(each, counterpart) for each in actual.users(index)):
            return False
        return len(actual.operands(index)) == 1 and actual.is_edited(index, self._expected)

    def _widen(self, difference: Difference, first: int, counterpart: int) -> None:
        """Several ops stand for one of the other run, and any of them may be the cause."""
        actual, theirs = self._actual, self._expected.prints[counterpart]
        later = sorted(walk([first], actual.users, self.region.__contains__))[:_MAX_PART]
        alike = [x for x in later if actual.count(x) == theirs[fingerprint.COUNT]]
        distances = {x: fingerprint.distance(actual.prints[x], theirs) for x in alike}
        last = min(distances, key=distances.__getitem__, default=None)
        is_near = last is not None and distances[last] < fingerprint.norm(theirs)
        if last == first and is_near and len(alike) > 1:
            return
        difference.is_uncertain = True
        difference.notes.append("the runs use other ops here, so a later op may be the cause")
        if last is not None and last != first and is_near:
            size = how_it_differs(actual.prints[last], theirs)
            difference.message = (
                f"the result of the ops from {spoken(actual.values[first].op)} on {size}"
            )
            difference.related.append(spot(actual, last, "or at an op up to this one"))


def _other_arguments(value: Value, other: Value) -> str:
    """Leave out the keywords that are the same, as some ops have many."""
    own, theirs = (re.split(r", (?=\w+=)", each.arguments or "") for each in (value, other))
    shared = {each for each in own[1:] if each in theirs}
    calls = [", ".join(x for x in each if x not in shared) for each in (own, theirs)]
    return f"this run calls {value.op}({calls[0]}), and the other {other.op}({calls[1]})"
