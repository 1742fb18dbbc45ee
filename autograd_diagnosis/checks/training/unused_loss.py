"""`unused-loss`: a term that was meant for the loss never reaches backward."""

import ast
import functools
from collections.abc import Hashable
from enum import Enum
from typing import NamedTuple

from autograd_diagnosis.checks.training.no_gradient.weights import WeightsWithoutGradient
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import TermOrigin
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.loss_terms import LossTerms, Part, parts_behind
from autograd_diagnosis.recorders.uses import Uses
from autograd_diagnosis.source.flow import (
    assigned_variable,
    has_an_optional_use,
    is_only_looked_at,
    is_rounded_down,
    joins_in_a_branch,
    overwrites,
)
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, locate
from autograd_diagnosis.trace.events import Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.tables import WeakTable

_MAX_WEIGHTS = 64
_ADD_IT = "add it to the loss that backward is called on, or do not compute it"


class How(Enum):
    """What happens to a term, in the words of the finding."""

    ZEROED = "has an integer zero as its weight, so it trains nothing"
    OVERWRITTEN = "is overwritten before it reaches backward"
    DROPPED = "is dropped before it reaches backward"
    SUMMED = "is added to a total that never reaches backward"
    WEIGHTED = "is weighted, but never reaches backward"
    LOGGED = "is weighted and read, but never reaches backward"


class Waste(NamedTuple):
    """How and where a term is lost."""

    how: How
    site: Site
    label: str
    help: str
    location: Location | None = None
    fix: str = ""


class UnusedLoss(EvidenceCheck):
    """A value that is only logged is a metric. One that is summed, weighted or lost is a term."""

    kinds = (Kind.UNUSED_LOSS,)
    patience = 8  # Other optimizers may step between two steps on this loss.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._terms = context.check(LossTerms)
        self._uses = context.check(Uses)
        self._weights = context.check(WeightsWithoutGradient)
        self._whole_numbers: WeakTable[int | None] = WeakTable()  # From ints, with their versions.
        self._is_rounded: dict[TermOrigin, bool] = {}  # By the product.
        self._has_had_weight: set[TermOrigin] = set()
        self._verdicts: dict[Hashable, Waste | None] = {}
        self._suspects: dict[TermOrigin, Waste] = {}

    def wants(self, op: Op) -> bool:
        return op.enters

    def after_op(self, call: Call) -> None:
        values = call.args[-1] if call.results and call.args else None
        values = values if isinstance(values, list | tuple) else [values]
        if len(values) <= _MAX_WEIGHTS and all(isinstance(each, int) for each in values):
            for tensor in call.results:
                self._whole_numbers.put(tensor, self.engine.version(tensor))

    def before_step(self, step: OptimizerEvent) -> None:
        parts = self._terms.parts_of_step
        found: dict[TermOrigin, Waste] = {}
        for part in parts:
            if part.integer_factor is not None and part.was_reached:
                found |= self._with_integer_zero(part, step)
            elif not (part.was_reached or part.is_source):
                found |= self._lost_with(part, parts)
        if not (found or self._suspects):
            return
        # Where weights get no gradient at all, that finding names the same cause.
        if self._weights.supported_steps():
            found, self._suspects = {}, {}
            self.refute_all()
        self._suspects |= found
        for origin, waste in list(self._suspects.items()):
            explain = functools.partial(self._explain, step, origin, waste)
            self.weigh(origin, {"unused": explain} if origin in found else {})
        self._drop_disproved()

    def program_ended(self) -> None:
        self._drop_disproved()
        super().program_ended()

    def _drop_disproved(self) -> None:
        """Terms may take turns, be switched on later, or be logged only now and then."""
        for origin, waste in list(self._suspects.items()):
            disproofs = {
                How.ZEROED: origin in self._has_had_weight,
                How.OVERWRITTEN: False,
                How.WEIGHTED: origin.was_reached or origin.was_read,
            }
            if disproofs.get(waste.how, origin.was_reached):
                self.refute(origin)
                del self._suspects[origin]

    def _with_integer_zero(self, product: Part, step: OptimizerEvent) -> dict[TermOrigin, Waste]:
        if self._is_written_as_an_integer(product):
            return {}
        origins = {each.origin for each in parts_behind([product])}
        terms = [x for each in step.record.passes for x in each.terms if x.origin in origins]
        self._has_had_weight.update(each.origin for each in terms if each.weight)
        dtype = str(getattr(product.integer_factor, "dtype", "int")).rpartition(".")[2]
        waste = Waste(
            How.ZEROED,
            product.site,
            f"the weight is 0, of type {dtype}",
            "make the weight a Python float or a float tensor: an integer type rounds it down",
        )
        return {each.origin: waste for each in terms if not each.weight}

    def _is_written_as_an_integer(self, product: Part) -> bool:
        """A plain `0` switches a term off on purpose."""
        factor = product.integer_factor
        if isinstance(factor, int):  # Python's arithmetic makes no event.
            origin = self._terms.origin_of(product.site)
            if origin not in self._is_rounded:
                is_own = not self.spans.library_spans(product.site)
                location = self.spans.locate(origin.site)
                self._is_rounded[origin] = is_own and is_rounded_down(location)
            return not self._is_rounded[origin]
        tensor = factor if getattr(factor, "_base", None) is None else factor._base
        is_known = id(tensor) in self._whole_numbers
        return is_known and self._whole_numbers.find(tensor) == self.engine.version(tensor)

    def _lost_with(self, end: Part, parts: list[Part]) -> dict[TermOrigin, Waste]:
        """Judge a value that nothing was computed from, and that no pass has reached."""
        summands = list(parts_behind([end], only_linear=True))
        behind = parts_behind(each for each in summands if not each.is_linear)
        terms = [each for each in behind if each.origin is not None]
        lost = [each.origin for each in terms if each.count is not None and not each.was_reached]
        if not lost or lost[0] is None:
            return {}
        is_weighted = any(map(_is_weighting, summands))
        is_added = any(op_named(x.site.op).plain == "add" and len(x.sources) > 1 for x in summands)
        is_summed = (is_added or is_weighted) and any(each.was_reached for each in summands)
        is_forgotten = is_weighted and not (lost[0].was_read or lost[0].was_reached)
        is_logged = lost[0].was_read and not is_added and _has_a_loss_weight(end, parts)
        if end.was_read and not (is_summed or is_logged):
            return {}
        # A program may read its total only after the step.
        was_read = end.was_read or (lost[0].was_read and (is_summed or is_logged))
        key = self._terms.origin_of(end.site), was_read, is_summed, is_forgotten
        if key not in self._verdicts:
            waste = None if was_read else self._lost_unread(end, parts, is_added or is_weighted)
            if waste is None and not self._may_be_used(end.site, was_read):
                if is_summed:
                    help = "call backward on this sum, or leave the term out of it"
                    waste = Waste(How.SUMMED, end.site, "backward never gets this sum", help)
                elif is_logged:
                    waste = Waste(How.LOGGED, end.site, "no loss includes this value", _ADD_IT)
                elif is_forgotten:
                    waste = Waste(How.WEIGHTED, end.site, "nothing uses this value", _ADD_IT)
            self._verdicts[key] = None if self.spans.library_spans(end.site) else waste
        waste = self._verdicts[key]
        return {} if waste is None else {lost[0]: waste}

    def _may_be_used(self, site: Site, was_read: bool) -> bool:
        """Only the source shows a `print`, or a branch that this run has not taken."""
        location = self._assignment(site)
        if was_read:
            return location is not None and joins_in_a_branch(location)
        return location is None or is_only_looked_at(location) or has_an_optional_use(location)

    def _lost_unread(self, end: Part, parts: list[Part], is_meant_as_term: bool) -> Waste | None:
        later = (each for each in parts[parts.index(end) :] if each.was_reached)
        if waste := next(filter(None, (self._overwritten(end, each) for each in later)), None):
            return waste
        dropped = self._uses.dropped_result(end.site)
        # A program may call a model only for its side effects, and ignore the loss.
        if dropped is None or not (is_meant_as_term or assigned_variable(dropped[1])):
            return None
        return Waste(How.DROPPED, dropped[0], "nothing reads this", _ADD_IT, dropped[1])

    def _overwritten(self, end: Part, later: Part) -> Waste | None:
        first, second = self._assignment(end.site), self._assignment(later.site)
        if first is None or second is None or not overwrites(second, first):
            return None
        name, statement = assigned_variable(second), second.statement
        assert isinstance(statement, ast.Assign)
        label, fix = f"this replaces `{name}`", ""
        help = f"add to `{name}` here, or delete the one of the two that is not meant"
        if first.statement is statement:
            help = f"set `{name} = 0` before the loop, and add to it here"
        elif isinstance(first.statement, ast.AugAssign):
            fix = f"{name} += {second.text(statement.value)}"
            help = f"write `{fix}`"
        return Waste(How.OVERWRITTEN, later.site, label, help, second.of(statement), fix)

    def _assignment(self, site: Site) -> Location | None:
        """Return the user's expression whose value is not just returned to a caller."""
        locations = (locate(*frame) for frame in self.spans.user_frames(site))
        return next((x for x in locations if not isinstance(x.statement, ast.Return)), None)

    def _explain(
        self, step: OptimizerEvent, origin: TermOrigin, waste: Waste, count: int
    ) -> Diagnosis:
        is_same = self.spans.locate(origin.site) == self.spans.locate(waste.site)
        return self.diagnose(
            Kind.UNUSED_LOSS,
            f"a term of the loss {waste.how.value}",
            waste.site,
            waste.label,
            help=waste.help,
            fix=waste.fix,
            location=waste.location,
            notes=[f"the term sent no gradient in {self.steps_of(step, count)}"],
            others=[] if is_same else [self.spans.span(origin.site, Role.STEP, "the term")],
        )


def _is_weighting(part: Part) -> bool:
    """A metric is often multiplied by 100 or by a batch's size, but seldom by a fraction."""
    return op_named(part.site.op).plain == "mul" and 0 < abs(part.number or 0) < 1


def _has_a_loss_weight(part: Part, parts: list[Part]) -> bool:
    """A metric may be halved, converted to other units, or scaled by a statistic of the data."""
    number = abs(part.number or 0.0)
    is_round = number < 0.5 and number == float(f"{number:.2g}") and number not in (1e-3, 1e-6)
    if not (is_round and _is_weighting(part)):
        return False
    # A program may compute a term of its loss a second time, for the log.
    return not any(each.was_reached and each.number == part.number for each in parts)
