"""Finds the op at which the gradients of two runs part, although their losses are the same."""

from collections.abc import Sequence

from autograd_diagnosis.compare.counterpart import where_it_belongs
from autograd_diagnosis.compare.difference import (
    Difference,
    Spot,
    how_it_differs,
    spoken,
    spot,
)
from autograd_diagnosis.compare.gradients import Gradients
from autograd_diagnosis.compare.rounding import is_compiled
from autograd_diagnosis.compare.sides import Side, walk
from autograd_diagnosis.compare.value_cause import ValueCause
from autograd_diagnosis.model.kinds import Kind

_ALIASES = ("detach", "detach_", "data")


class GradientCause:
    """Goes from the weights whose gradients differ towards the loss, for as long as they differ.

    The last value on that way that both runs have is the *pivot*. The cause is among its uses.
    """

    def __init__(self, gradients: Gradients, weights: Sequence[int]) -> None:
        twins = self._twins = gradients.twins
        actual, expected = self._actual, self._expected = twins.actual, twins.expected
        region = walk(weights, actual.users, lambda x: x in weights or x not in gradients.agreeing)
        self.pivot = max((each for each in region if twins.twins.get(each)), default=None)
        if self.pivot is None:
            return
        self._pivot, self._twin = self.pivot, twins.twins[self.pivot][0]
        # A view or a clone of the pivot is the same value, with a part of its gradient.
        other_same = set(twins.twins[self._pivot])
        self._same = walk(
            [self._pivot],
            actual.operands,
            lambda x: x in region and not other_same.isdisjoint(twins.twins.get(x, ())),
        )
        inner = walk(self._same, actual.users, lambda x: x in self._same or x not in twins.twins)
        other_inner = walk(
            other_same, expected.users, lambda x: x in other_same or x not in twins.found
        )
        self._uses = sorted({y for x in inner for y in actual.users(x)})
        self._other_uses = sorted({y for x in other_inner for y in expected.users(x)})

    def find(self) -> Difference | None:
        if self.pivot is None:
            return None
        return (
            self._new_cut()
            or self._hook()
            or self._custom_backward()
            or self._missing_cut()
            or self._other_values()
            or self._other_derivative()
        )

    def _difference(self, message: str, cause: Spot, other: Spot | None) -> Difference:
        return Difference(Kind.GRADIENT_MISMATCH, message, cause, other)

    def _gradient_differs(self) -> str:
        if self._pivot in self._twins.split:
            return "differs"
        own, theirs = self._actual.gradient(self._pivot), self._expected.gradient(self._twin)
        return how_it_differs(own, theirs, self._pivot not in self._twins.reordered)

    def _new_cut(self) -> Difference | None:
        actual, expected, twins = self._actual, self._expected, self._twins.twins
        cuts = [
            each
            for each in _cuts_around(actual, self._same, self._uses)
            if not any(expected.values[twin].is_cut for twin in twins.get(each, ()))
        ]
        if not cuts:
            return None
        cut = min(cuts, key=lambda each: (not actual.is_edited(each, expected), each))
        twin = twins[cut][0] if twins.get(cut) else self._twin
        return self._difference(
            f"{spoken(actual.values[cut].op)} cuts the graph, and the other run keeps it",
            spot(actual, cut, "the graph is cut here"),
            spot(expected, twin, "the other run keeps the graph of this"),
        )

    def _missing_cut(self) -> Difference | None:
        actual, expected, twins = self._actual, self._expected, self._twins.twins
        holders: dict[int, list[int]] = {}
        for index in (*actual.inherited, *actual.forward):
            for twin in twins.get(index, ()):
                holders.setdefault(twin, []).append(index)
        for cut in _cuts_around(expected, set(twins[self._pivot]), self._other_uses):
            own = holders.get(cut, [])
            if not own or any(actual.values[each].is_cut for each in own):
                continue
            cause = next((x for x in own if actual.values[x].op == expected.values[cut].op), own[0])
            is_beside_its_operand = any(
                expected.are_on_one_line(cut, each) for each in expected.operands(cut)
            )
            if expected.values[cut].op in _ALIASES and not is_beside_its_operand:
                users = [y for x in expected.users(cut) for y in holders.get(x, ())]
                cause = next(iter([x for x in users if x not in own] or actual.users(cause)), cause)
            return self._difference(
                "the gradient flows on here, where the other run cuts the graph",
                spot(actual, cause, "this keeps its graph"),
                spot(expected, cut, "the other run cuts it here"),
            )
        return None

    def _hook(self) -> Difference | None:
        actual, expected = self._actual, self._expected
        # The bundled engine shows a gradient before its hooks, so a use may have the hook too.
        own = _hooks(actual, [*self._same, *self._uses])
        theirs = _hooks(expected, [*self._twins.twins[self._pivot], *self._other_uses])
        if not (own or theirs):
            return None
        if own and theirs and expected.has_text_of(actual.run.places[own[0]].innermost):
            is_all_same = all(each in self._twins.same_op for each in self._uses)
            if not is_all_same:
                return None
        other = spot(expected, self._twin, "the other run has no hook on this")
        if theirs:
            other = Spot(theirs[0], "the other run registers its hook here")
        if not own:
            message = f"the gradient {self._gradient_differs()}: the other run has a hook on it"
            return self._difference(message, spot(actual, self._pivot, "this has no hook"), other)
        message = f"after a hook, the gradient {self._gradient_differs()}"
        return self._difference(message, Spot(own[0], "the hook is registered here"), other)

    def _custom_backward(self) -> Difference | None:
        actual, expected = self._actual, self._expected
        own = [x for x in self._uses if _is_custom(actual, x)]
        theirs = [x for x in self._other_uses if _is_custom(expected, x)]
        if not own:
            return None
        value, other = actual.values[own[-1]], self._counterpart(own[-1])
        cause, related = spot(actual, own[-1], "its backward gives another gradient"), []
        if value.backward:
            lines = {x: actual.run.places[x].innermost for x in value.backward}
            edited = [x for x, line in lines.items() if theirs and not expected.has_text_of(line)]
            related = [spot(actual, own[-1], "it is applied here")]
            cause = Spot((edited or [value.backward[-1]])[0], "the gradient is computed here")
        if theirs and (places := expected.values[theirs[-1]].backward):
            lines = {x: expected.run.places[x].innermost for x in places}
            edited = [x for x, line in lines.items() if not actual.has_text_of(line)]
            other = Spot((edited or [places[-1]])[0], "the other run computes it here")
        message = f"the gradient from the backward of {value.op} {self._gradient_differs()}"
        difference = self._difference(message, cause, other)
        difference.related = related
        return difference

    def _other_values(self) -> Difference | None:
        """A difference of values may be too small to show in the loss, or be multiplied by 0."""
        starts = [x for use in self._uses for x in (use, *self._actual.operands(use))]
        others = [x for use in self._other_uses for x in (use, *self._expected.operands(use))]
        values = ValueCause(self._twins, starts, others)
        if not values.region or any(_is_custom(self._expected, x) for x in self._other_uses):
            return None
        difference = values.find()
        is_scalar = all(self._actual.count(each) == 1 for each in values.region)
        if self._twins.split and is_scalar:  # The parts of a batch have losses of their own.
            return None
        return difference if values.has_counterpart and not difference.is_uncertain else None

    def _other_derivative(self) -> Difference:
        actual, expected, twins = self._actual, self._expected, self._twins
        if not self._uses:
            return self._difference(
                f"the gradient with which backward starts {self._gradient_differs()}",
                Spot(actual.step.passes[-1], "backward starts here"),
                Spot(expected.step.passes[-1], "and here"),
            )
        suspects = [each for each in self._uses if each not in twins.same_op] or self._uses
        suspects = [each for each in suspects if actual.is_edited(each, expected)] or suspects
        cause, other = suspects[0], self._counterpart(suspects[0])
        missing = [each for each in self._other_uses if each not in twins.found]
        if missing and cause in twins.twins and not actual.is_edited(cause, expected):
            other = spot(expected, missing[0], "the other run has this")
            cause = where_it_belongs(twins, missing[0], cause, None)
        op = actual.values[cause].op
        difference = self._difference(
            f"{spoken(op)} has the same result, but the gradient of its operand "
            f"{self._gradient_differs()}",
            spot(actual, cause, "the gradients part here"),
            other,
        )
        if is_compiled(op):
            difference.notes.append("compiled code counts as one op, so no line inside it is named")
        elif len({actual.line(each).start[0] for each in suspects}) > 1:
            difference.is_uncertain = True
            difference.related = [spot(actual, suspects[-1], "or at an op up to this one")]
        return difference

    def _counterpart(self, index: int) -> Spot:
        twins = [each for each in self._twins.twins.get(index, ()) if each in self._other_uses]
        other = (twins or self._other_uses or [self._twin])[0]
        return spot(self._expected, other, "the other run has this")


def _cuts_around(side: Side, same: set[int], uses: Sequence[int]) -> list[int]:
    """Return the cuts among the uses of some values, and those that left them without a graph."""
    behind = walk(
        same,
        lambda x: (
            () if side.values[x].is_cut and side.values[x].op in _ALIASES else side.operands(x)
        ),
        lambda x: not side.values[x].is_tracked or side.values[x].is_cut,
    )
    return sorted(each for each in {*behind, *uses} if side.values[each].is_cut)


def _hooks(side: Side, indices: Sequence[int]) -> list[int]:
    values = (side.values[each] for each in indices)
    return [value.hook for value in values if value.hook is not None and value.is_tracked]


def _is_custom(side: Side, index: int) -> bool:
    """The cause of a difference in a reentrant checkpoint is inside it."""
    op = side.values[index].op
    return op.endswith(".apply") and side.values[index].is_tracked
