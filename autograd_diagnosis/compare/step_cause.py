"""Finds the causes that lie in the training loop: clearing, accumulation, clips and updates."""

import math
from collections import defaultdict

from autograd_diagnosis.compare import fingerprint, weights
from autograd_diagnosis.compare.difference import (
    Difference,
    Spot,
    how_it_differs,
    spoken,
    spot,
    spot_at,
    weight_name,
)
from autograd_diagnosis.compare.recording import FIRST_RATE, Place, Term
from autograd_diagnosis.compare.rounding import plain_name
from autograd_diagnosis.compare.sides import Side, walk
from autograd_diagnosis.compare.twins import Twins
from autograd_diagnosis.compare.value_cause import ValueCause
from autograd_diagnosis.compare.weights import Pair
from autograd_diagnosis.model.kinds import Kind

_SCALINGS = ("div", "divide", "true_divide", "mul", "multiply")


def no_update(twins: Twins) -> Difference | None:
    """Explain a run that updates no weight at all, as the other does."""
    actual, expected = twins.actual, twins.expected
    theirs = [each.after for each in expected.step.weights if each.after is not None]
    # A weight with settings has met a step, which may have found no gradient to apply.
    if not theirs or any(x.after is not None or x.settings for x in actual.step.weights):
        return None
    return Difference(
        Kind.VALUE_MISMATCH,
        "the weights are never updated, as they are in the other run",
        Spot(actual.step.passes[0], "no update follows this"),
        spot(expected, theirs[0], "the other run updates them here"),
    )


def freezing(twins: Twins, pair: Pair) -> Difference | None:
    """Explain a weight that only one run trains."""
    own = twins.actual.values[pair.actual.before]
    theirs = twins.expected.values[pair.expected.before]
    if own.is_tracked == theirs.is_tracked:
        return None
    states = ["trained", "frozen"] if own.is_tracked else ["frozen", "trained"]
    spots = [
        Spot(x.place if x.is_tracked or x.hook is None else x.hook, f"it is {state}")
        for x, state in zip((own, theirs), states, strict=True)
    ]
    name = weight_name(twins.actual, pair.actual.before)
    message = f"{name} is {states[0]}, and the other run has it {states[1]}"
    return Difference(Kind.GRADIENT_MISMATCH, message, spots[0], spots[1])


def clearing(twins: Twins, pair: Pair) -> Difference | None:
    """Explain gradients that only one run clears."""
    own, theirs = twins.actual.step, twins.expected.step
    first_pass, other_pass = Spot(own.passes[0], "it adds to them"), Spot(theirs.passes[0], "")
    if pair.actual.is_stale and not pair.expected.is_stale:
        message = "backward adds to the gradients of the step before, which the other run clears"
        other = spot_at(theirs.cleared, "the other run clears them here")
        return Difference(Kind.GRADIENT_MISMATCH, message, first_pass, other)
    if own.dropped is not None and theirs.dropped is None:
        message, place = "gradients are cleared before they are applied", own.dropped
    elif pair.expected.is_stale and not pair.actual.is_stale and own.cleared is not None:
        message, place = "the gradients of the step before are cleared", own.cleared
    elif theirs.dropped is not None and own.dropped is None:
        message = "backward adds to the gradients of an earlier pass, which the other run clears"
        cause = Spot(own.passes[-1], "it adds to them")
        other = Spot(theirs.dropped, "the other run clears them here")
        return Difference(Kind.GRADIENT_MISMATCH, message, cause, other)
    else:
        return None
    return Difference(
        Kind.GRADIENT_MISMATCH,
        f"{message}, and the other run keeps them",
        Spot(place, "they are cleared here"),
        other_pass._replace(label="the other run keeps the gradients of this pass"),
    )


def term_weights(twins: Twins) -> Difference | None:
    """Explain accumulation or ranks that count an element of the loss otherwise than one batch."""
    actual, expected = twins.actual, twins.expected
    own_terms, other_terms = _terms_by_place(actual), _terms_by_place(expected)
    tolerance = max(1e-4, 4 * actual.coarsest_unit, 4 * expected.coarsest_unit)
    if len(own_terms) != len(other_terms):
        return None
    for own, theirs in zip(own_terms, other_terms, strict=True):
        counts = [sum(term.count for term in terms) for terms in (own, theirs)]
        if counts[0] != counts[1] and actual.run.ranks == expected.run.ranks:
            continue
        ranges = _range(own, actual.run.ranks), _range(theirs, expected.run.ranks)
        if all(math.isclose(x, y, rel_tol=tolerance) for x, y in zip(*ranges, strict=True)):
            continue
        term = Spot(own[0].place, f"its elements weigh {_shown(ranges[0])}")
        other = Spot(theirs[0].place, f"here they weigh {_shown(ranges[1])}")
        message = (
            f"an element of this loss term weighs {_shown(ranges[0])}, "
            f"and {_shown(ranges[1])} in the other run"
        )
        difference = Difference(Kind.GRADIENT_MISMATCH, message, term, other)
        is_even = math.isclose(*ranges[0], rel_tol=tolerance)
        scaling = _scaling_of(actual, own[0])
        if scaling is not None and (is_even or own[0].is_sum):
            difference.cause = spot(actual, scaling, "it is scaled here")
            difference.related = [term]
        elif scaling is not None:
            difference.related = [spot(actual, scaling, "it is scaled here")]
        if not is_even:
            difference.help = "sum the elements in each pass, and divide by their number in all"
        return difference
    return None


def gradient_edit(twins: Twins, pair: Pair) -> Difference:
    """Explain gradients that were the same after backward, and were then clipped or scaled."""
    actual, expected, (other, weight, _) = twins.actual, twins.expected, pair
    name = weight_name(actual, weight.before)
    size = how_it_differs(weights.applied(actual, weight), weights.applied(expected, other))
    theirs = Spot(expected.step.passes[-1], "the other run applies it as it comes from here")
    if other.applied not in (None, other.gradient):
        theirs = spot(expected, other.applied or 0, "the other run changes it here")
    if weight.applied is None or weight.applied == weight.gradient:
        message = f"the gradient of {name} {size}: the other run changes it after backward"
        cause = Spot(actual.step.passes[-1], "it is applied as it comes from here")
        if weight.after is not None:
            cause = spot(actual, weight.after, "it is applied here as backward left it")
        return Difference(Kind.GRADIENT_MISMATCH, message, cause, theirs)
    twins.twins.pop(weight.applied, None)
    values = ValueCause(twins, [weight.applied], filter(None, [other.applied]))
    found = values.find()
    cause = found.cause if values.has_counterpart else spot(actual, weight.applied, "")
    cause = cause._replace(label="it is changed here")
    message = f"after backward, the gradient of {name} is changed, and then {size}"
    return Difference(Kind.GRADIENT_MISMATCH, message, cause, theirs)


def other_update(twins: Twins, pair: Pair) -> Difference:
    """Explain a weight that has the same gradient in both runs, and is updated otherwise."""
    actual, expected, (other, weight, is_reordered) = twins.actual, twins.expected, pair
    name = weight_name(actual, weight.before)
    theirs = None if other.after is None else spot(expected, other.after, "the other run's update")
    if weight.after is None:
        updated = [each for each in actual.step.weights if each.after is not None]
        cause = Spot(actual.step.passes[-1], "no update follows this")
        if updated and updated[0].optimizer is not None:
            cause = Spot(updated[0].optimizer, "this optimizer does not have it")
            theirs = spot_at(other.optimizer, "the other run's optimizer has it") or theirs
        message = f"{name} is not updated, as it is in the other run"
        return Difference(Kind.VALUE_MISMATCH, message, cause, theirs)
    own = weights.update(actual, weight), weights.update(expected, other)
    size = "differs" if is_reordered else how_it_differs(*own)
    message = f"the update of {name} {size}"
    if weight.applied is not None:
        message = f"from the same gradient, {message}"
    cause = spot(actual, weight.after, "it is updated here")
    difference = Difference(Kind.VALUE_MISMATCH, message, cause, theirs)
    if other.after is not None:
        twins.found.discard(other.after)
        values = ValueCause(twins, [weight.after], [other.after])
        found = values.find()
        if values.has_counterpart and not found.is_uncertain:
            difference.cause = found.cause._replace(label="the updates part here")
            difference.other = found.other
    _blame_settings(difference, pair)
    return difference


def _blame_settings(difference: Difference, pair: Pair) -> None:
    """Where the optimizer has other settings, the cause is the line that has given them."""
    other, weight, _ = pair
    changed = weights.changed_settings(pair)
    if weight.settings.get("optimizer") != other.settings.get("optimizer"):
        changed = ["optimizer"] if weight.settings and other.settings else []
    difference.notes += [
        f"{each} is {weight.settings[each]}, and {other.settings[each]} in the other run"
        for each in changed
        if each != FIRST_RATE or "lr" not in changed
    ]
    if "lr" in changed and FIRST_RATE not in changed:
        own, theirs, what = weight.scheduler, other.scheduler, "scheduler"
    elif changed:
        own, theirs, what = weight.optimizer, other.optimizer, "optimizer"
    else:
        return
    if own is not None:
        difference.related.append(difference.cause._replace(label="it is updated here"))
        difference.cause = Spot(own, f"the {what} gets its settings here")
    difference.other = spot_at(theirs, f"the other run's {what}") or difference.other


def unpaired_weights(twins: Twins, pairs: weights.WeightPairs, what: str) -> Difference:
    """Say what little is known where the weights that differ have no partner in the other run."""
    actual, expected = twins.actual, twins.expected
    own = [each for each in pairs.unpaired_actual if each.applied is not None]
    theirs = [each for each in pairs.unpaired_expected if each.applied is not None]
    own.sort(key=lambda each: -fingerprint.norm(weights.applied(actual, each)))
    other = spot(expected, theirs[0].before, "the other run trains this") if theirs else None
    cause = Spot(actual.step.passes[-1], "no gradient of this pass reaches it")
    if not own:
        name = weight_name(expected, theirs[0].before) if theirs else "a weight"
        message = f"the other run trains {name}, and this one does not"
    else:
        name = weight_name(actual, own[0].before)
        cause = spot(actual, own[0].before, "the weight is made here")
        message = f"this run trains {name}, and the other does not"
        if theirs:
            message = f"the {what} of {name} and of the other weights without a partner differ"
        if what == "updates" and own[0].after is not None:
            cause = spot(actual, own[0].after, f"{spoken(actual.values[own[0].after].op)} is here")
    kind = Kind.VALUE_MISMATCH if what == "updates" else Kind.GRADIENT_MISMATCH
    return Difference(kind, message, cause, other, is_uncertain=bool(own and theirs))


def _terms_by_place(side: Side) -> list[list[Term]]:
    found: dict[Place, list[Term]] = defaultdict(list)
    for term in side.step.terms:
        found[side.run.places[term.place]].append(term)
    return list(found.values())


def _range(terms: list[Term], ranks: int) -> tuple[float, float]:
    """The ranks of a data-parallel run average their gradients."""
    found = [term.weight / ranks for term in terms]
    return min(found), max(found)


def _shown(bounds: tuple[float, float]) -> str:
    return " to ".join(dict.fromkeys(f"{each:.4g}" for each in bounds))


def _scaling_of(side: Side, term: Term) -> int | None:
    """Return the last op that multiplies or divides a term on its way to the loss."""
    place = side.run.places[term.place]
    made = [x for x in side.forward if side.run.places[side.values[x].place] == place]
    after = walk(made[:1], side.users, lambda each: side.count(each) == 1)
    return max((x for x in after if plain_name(side.values[x].op) in _SCALINGS), default=None)
