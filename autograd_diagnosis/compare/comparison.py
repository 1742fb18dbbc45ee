"""Compares two runs step by step: the gradients, the losses, and then the updates."""

import math
from dataclasses import dataclass

from autograd_diagnosis.compare import fingerprint, rounding, step_cause
from autograd_diagnosis.compare.difference import Difference, Spot, how_it_differs, weight_name
from autograd_diagnosis.compare.gradient_cause import GradientCause
from autograd_diagnosis.compare.gradients import Gradients
from autograd_diagnosis.compare.recording import Run
from autograd_diagnosis.compare.sides import Side
from autograd_diagnosis.compare.twins import Tolerance, Twins
from autograd_diagnosis.compare.value_cause import ValueCause
from autograd_diagnosis.compare.weights import Pair, WeightPairs, applied, edits
from autograd_diagnosis.model.kinds import Kind


@dataclass
class Outcome:
    """What a comparison has shown."""

    steps: int  # This many were the same.
    difference: Difference | None = None
    obstacle: str = ""  # Why the step after those could not be compared.


def compare(
    expected: Run,
    actual: Run,
    *,
    rtol: float | None = None,
    only_gradients: bool = False,
    is_unfinished: bool = False,
    same_objects: dict[int, int] | None = None,
) -> Outcome:
    """Find the first difference.

    `is_unfinished` says that an error has ended the actual run before the update of its last step.
    `same_objects` has the expected run's number for each weight that both runs have used.
    """
    weights, twins = WeightPairs(same_objects or {}), None
    steps = min(len(expected.steps), len(actual.steps))
    for number in range(steps):
        twins = Twins(Side(expected, number), Side(actual, number), Tolerance(rtol), twins)
        skips = expected.steps[number].is_skipped, actual.steps[number].is_skipped
        step = _Step(twins, weights)
        is_partial = is_unfinished and number == len(actual.steps) - 1
        if any(skips):
            difference = step.other_losses()
        elif is_partial:
            difference = step.other_losses() or step.other_gradients_from_backward()
        else:
            difference = step.difference(only_gradients)
        if difference is not None:
            difference.step = number + 1
            return Outcome(number, difference)
        if is_partial:
            return Outcome(number, obstacle="this run ended before its update")
        if skips[0] != skips[1]:
            return Outcome(number, obstacle="a loss scaler skipped it in one of the runs")
    return Outcome(steps)


class _Step:
    """The comparison of one step."""

    def __init__(self, twins: Twins, weights: WeightPairs) -> None:
        self._twins, self._weights = twins, weights
        actual, expected = self._actual, self._expected = twins.actual, twins.expected
        self._has_other_ranks = actual.run.ranks != expected.run.ranks
        # One run gets its batch in parts, so that its values and losses are not the other's.
        has_other_passes = len(actual.step.passes) != len(expected.step.passes)
        self._is_split = self._has_other_ranks or has_other_passes
        weights.begin_step(twins)
        twins.match([*actual.inherited, *actual.forward])
        if self._is_split:
            twins.match_split_values()
        self._gradients = Gradients(twins)
        weights.note_gradients(self._gradients)
        twins.match(actual.update)

    def difference(self, only_gradients: bool) -> Difference | None:
        weights, gradients = self._weights, self._gradients
        if not only_gradients and (no_update := step_cause.no_update(self._twins)):
            return no_update
        pairs = [each for each in weights.pairs if self._matters(each)]
        wrong = [each for each in pairs if not self._has_same_gradient(each)]
        if wrong or not weights.unpaired_apply_same_gradients(gradients):
            difference = self._cause_of_gradients(wrong)
            difference.notes += self._effects(wrong)
            return difference
        if hidden := self._hidden_by_rounding():
            return hidden
        if only_gradients:
            return None
        # Where a run scales its loss and then undoes that, neither loss nor gradient is the same.
        is_unscaled = all(weights.has_same_gradient(gradients, each) for each in pairs)
        if is_unscaled and (of_losses := self.other_losses()):
            return of_losses
        updates = [(each, weights.has_same_update(gradients, each)) for each in weights.pairs]
        for pair, is_same in updates:
            if not is_same:
                return step_cause.other_update(self._twins, pair)
        if not weights.unpaired_have_same_update(gradients):
            return step_cause.unpaired_weights(self._twins, weights, "updates")
        return None

    def other_losses(self) -> Difference | None:
        if self._is_split or self._has_same_losses():
            return None
        difference = self._values_behind_the_losses().find()
        difference.notes += self._effects([])
        return difference

    def other_gradients_from_backward(self) -> Difference | None:
        """This is for a step that has ended early, before any clip and perhaps some passes."""
        weights = self._weights
        wrong = [x for x in weights.pairs if not weights.has_same_gradient(self._gradients, x)]
        return self._cause_of_gradients(wrong) if wrong and not self._is_split else None

    def _hidden_by_rounding(self) -> Difference | None:
        """In 16 bits, a wrong op may move no weight's gradient by more than rounding does.

        It still shows at the op itself: both its result and its operand's gradient are far off.
        """
        if self._is_split or self._twins.tolerance.rtol is not None:
            return None
        if not rounding.is_coarse(max(self._actual.coarsest_unit, self._expected.coarsest_unit)):
            return None
        for index in filter(self._gradients.is_far_off, self._actual.forward):
            users = self._actual.users(index), self._expected.users(self._twins.twins[index][0])
            if len(users[0]) == len(users[1]) == 1 and users[0][0] not in self._twins.twins:
                difference = ValueCause.ahead_of(self._twins, users[0][0], users[1][0]).find()
                difference.notes.append("rounding hides most of its effect on the loss")
                return difference
        return None

    def _has_same_gradient(self, pair: Pair) -> bool:
        """One run may undo a scale after backward. A clip that both have would only hide one."""
        weights, gradients = self._weights, self._gradients
        if not weights.applies_same_gradient(gradients, pair):
            return False
        is_edited_alike = edits(self._actual, pair.actual) == edits(self._expected, pair.expected)
        return not is_edited_alike or weights.has_same_gradient(gradients, pair)

    def _matters(self, pair: Pair) -> bool:
        """A generator's step leaves gradients on the discriminator, which nothing applies."""
        has_update = any(each.after is not None for each in self._actual.step.weights)
        return not has_update or pair.actual.after is not None or pair.expected.after is not None

    def _has_same_losses(self) -> bool:
        twins, own, theirs = self._twins, self._actual.step.losses, self._expected.step.losses
        found = [set(twins.twins.get(each, ())).intersection(theirs) for each in own]
        if all(found) and set(theirs) == set().union(*found):
            return True
        error = sum(twins.errors[each] for each in own)
        return len(own) + len(theirs) > 2 and twins.tolerance.are_same(*self._losses(), error)

    def _losses(self) -> tuple[fingerprint.Fingerprint, fingerprint.Fingerprint]:
        """Return the sum of the losses in the actual run, and in the expected one."""
        own, theirs = (
            fingerprint.of_number(sum(side.prints[x][fingerprint.SUM] for x in side.step.losses))
            for side in (self._actual, self._expected)
        )
        return own, theirs

    def _values_behind_the_losses(self) -> ValueCause:
        return ValueCause(self._twins, self._actual.step.losses, self._expected.step.losses)

    def _cause_of_gradients(self, wrong: list[Pair]) -> Difference:
        twins, weights, actual = self._twins, self._weights, self._actual
        from_backward = [x for x in wrong if not weights.has_same_gradient(self._gradients, x)]
        if wrong and not from_backward:
            cleared = step_cause.clearing(twins, wrong[0])
            return cleared or step_cause.gradient_edit(twins, wrong[0])
        if not self._is_split and not self._has_same_losses():
            return self._values_behind_the_losses().find()
        if hidden := self._hidden_by_rounding():
            return hidden
        for pair in from_backward:
            if found := step_cause.freezing(twins, pair) or step_cause.clearing(twins, pair):
                return found
        if self._is_split and (found := self._cause_in_split_batch()):
            return found
        starts = [each.actual.before for each in from_backward]
        starts = starts or [x.before for x in weights.unpaired_actual if x.applied is not None]
        if not self._has_other_ranks and (found := GradientCause(self._gradients, starts).find()):
            return found
        if not wrong:
            return step_cause.unpaired_weights(twins, weights, "gradients")
        return Difference(
            Kind.GRADIENT_MISMATCH,
            "the gradients differ, and the loss terms have the same weights",
            Spot(actual.step.passes[-1], "the gradients come from here"),
            Spot(self._expected.step.passes[-1], "and from here"),
            notes=["the values on other ranks were not seen, so no op can be named"],
            help="look for other data, batch norm, dropout, or a loss that couples the samples",
            is_uncertain=True,
        )

    def _cause_in_split_batch(self) -> Difference | None:
        values = self._values_behind_the_losses()
        if not values.region.isdisjoint(self._actual.weights):
            return values.find()
        if found := step_cause.term_weights(self._twins):
            return found
        has_tensors = any(self._actual.count(each) > 1 for each in values.region)
        if has_tensors and not (self._has_other_ranks or self._has_same_losses()):
            return values.find()
        return None

    def _effects(self, wrong: list[Pair]) -> list[str]:
        actual, expected = self._actual, self._expected
        effects = []
        if not self._is_split and all(actual.count(each) == 1 for each in actual.step.losses):
            size = "is the same" if self._has_same_losses() else how_it_differs(*self._losses())
            effects.append(f"the loss {size}")
        if wrong:

            def apart(pair: Pair) -> float:
                own, theirs = applied(actual, pair.actual), applied(expected, pair.expected)
                return (
                    -math.inf
                    if pair.is_reordered
                    else round(fingerprint.relative_distance(own, theirs), 3)
                )

            other, weight, is_reordered = max(wrong, key=apart)
            size = how_it_differs(
                applied(actual, weight), applied(expected, other), not is_reordered
            )
            effect = f"the gradient of {weight_name(actual, weight.before)} {size}"
            if len(wrong) > 1:
                effect += (
                    f"; {len(wrong)} of {len(self._weights.pairs)} weights get other gradients"
                )
            effects.append(effect)
        return effects
