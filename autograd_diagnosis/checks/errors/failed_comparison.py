"""A test compares gradients or weights itself, and fails. A cut in one graph may be the reason."""

from collections.abc import Iterable
from typing import NamedTuple

from autograd_diagnosis.explain.cut_help import describe_cut
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.recorders.cuts import Cut, Cuts, leaves_behind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.containers import tensors_of
from autograd_diagnosis.trace.events import Backward, Call, Failure
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable

MAX_PASSES = 16  # A test that compares gradients has few passes, and training is not slowed.
MAX_CALLS = 256
_COMPARISONS = ("allclose", "eq", "equal", "isclose", "ne")


class GradientSource(NamedTuple):
    """The pass that a gradient comes from, and the cuts between its loss and that weight."""

    number: int
    cuts: frozenset[Cut]


class FailedComparison(Check):
    """Shows the cut as a warning. The test has failed anyway, and the cut may be deliberate."""

    kinds = (Kind.GRADIENT_MISMATCH, Kind.NO_GRADIENT)
    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._sources: WeakTable[frozenset[GradientSource]] = (
            WeakTable()
        )  # Also of what they lead to.
        self._cut_off: WeakTable[Cut] = WeakTable()  # Weights that have got no gradient.
        # The latest call at each site that was given such tensors.
        self._uses: dict[tuple[int, ...], tuple[Site, frozenset[GradientSource]]] = {}
        self._compared_weights: dict[tuple[int, ...], tuple[Site, Cut]] = {}

    def backward_finished(self, backward: Backward) -> None:
        if backward.outer is not None:
            return
        self._cut_off.clear()
        if backward.number > MAX_PASSES:
            for table in self._sources, self._uses, self._compared_weights:
                table.clear()
            return
        behind = {
            mark.cut: leaves_behind(mark.cut)
            for mark, serial in self._cuts.reached.items()
            if serial >= backward.serial and mark.is_sure
            if not (mark.cut.is_freeze or mark.cut.is_discrete or mark.cut.site.op == "grad")
        }
        for tensor, gradient in backward.arrivals:
            if gradient is not None:
                leaf = self.state.leaves.find(tensor)
                cuts = frozenset(cut for cut, leaves in behind.items() if leaf in leaves)
                self._sources.put(gradient, frozenset([GradientSource(backward.number, cuts)]))
        for cut, leaves in behind.items():
            for each in leaves:
                is_untrained = each.is_in_optimizer and not each.last_backward_with_gradient
                if is_untrained and each.tensor is not None:
                    self._cut_off.put(each.tensor, cut)

    def wants(self, op: Op) -> Gate:
        return op.plain in _COMPARISONS or self._sources

    def after_op(self, call: Call) -> None:
        if self._cut_off and call.op.plain in _COMPARISONS:
            for cut in filter(None, map(self._cut_off.find, call.operands)):
                self._compared_weights[call.site.key] = call.site, cut
        if self._sources and (sources := self._sources_of(call.operands)):
            for result in () if call.written else call.results:
                self._sources.put(result, sources)
            if len(self._uses) < MAX_CALLS or call.site.key in self._uses:
                self._uses[call.site.key] = call.site, sources

    def program_failed(self, failure: Failure) -> None:
        if not isinstance(failure.error.exception, AssertionError):
            return
        failing = failure.statements
        sources = {
            x
            for site, each in self._uses.values()
            if failing.made(site, also_through_helpers=True)
            for x in each
        }
        if len({each.number for each in sources}) < 2 and self._sources:
            values = failing.mentioned_values()
            sources |= self._sources_of(tensors_of(values, self.engine.tensor_type))
        if (cut := self._cut_of_one_side(sources)) is not None:
            outcome = "on one side of the comparison that failed, and not on the other"
            self._note(Kind.GRADIENT_MISMATCH, cut, f" {outcome}")
            return
        for site, cut in self._compared_weights.values():
            if failing.made(site, also_through_helpers=True):
                outcome = "so the weight that the failed assertion compares got no gradient"
                self._note(Kind.NO_GRADIENT, cut, f", {outcome}")
                return

    def _sources_of(self, tensors: Iterable[object]) -> frozenset[GradientSource]:
        return frozenset().union(*filter(None, map(self._sources.find, tensors)))

    def _cut_of_one_side(self, sources: set[GradientSource]) -> Cut | None:
        """Two calls of one function have other stacks, so cuts are told apart by their line."""
        sides: dict[int, dict[str, Cut]] = {}
        for number, cuts in sources:
            sides.setdefault(number, {}).update((self.spans.place(x.site), x) for x in cuts)
        if len(sides) != 2:
            return None
        first, second = sides.values()
        only_first, only_second = first.keys() - second.keys(), second.keys() - first.keys()
        if bool(only_first) == bool(only_second):  # Each side may have its own copy of one cut.
            return None
        cuts_alone = [(first | second)[each] for each in only_first | only_second]
        return max(cuts_alone, key=lambda cut: cut.time)

    def _note(self, kind: Kind, cut: Cut, outcome: str) -> None:
        what, help = describe_cut(self.spans, cut)
        diagnosis = self.diagnose(
            kind,
            what + outcome,
            cut.site,
            "the graph is cut here",
            help=f"if the cut is not meant, {help}",
            severity=Severity.WARNING,
        )
        self.report(diagnosis)
