"""`lost-gradient`, for an optimizer that never steps."""

import ast
from dataclasses import dataclass, field

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import PassRecord
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed, weights
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import LONG_RUN, MIN_STEPS
from autograd_diagnosis.trace.handler import Context, Gate
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import LeafRecord

MIN_UNCLEARED = 10  # Fewer passes than this may be the start of one accumulated step.
MAX_PASSES = 1000  # No accumulation is this long, so the warning is shown at once.


@dataclass
class _Unstepped:
    """An optimizer that has not stepped, with the passes that reached it and no step applied."""

    name: str
    leaves: set[LeafRecord]
    passes: dict[PassRecord, bool] = field(default_factory=dict)  # With whether it was traced.
    first_pass_at: int = 0
    names: list[str] = field(default_factory=list)
    shown: Diagnosis | None = None


class MissingStep(Check):
    """It needs no ops to count, so it also sees a first step that comes after a long warm-up."""

    kinds = (Kind.LOST_GRADIENT,)
    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._unstepped: dict[int, _Unstepped] = {}  # By the optimizer's identity.
        self._last_pass: PassRecord | None = None

    def parameters_held(self, event: OptimizerEvent) -> None:
        leaves = {leaf for _, leaf in event.parameters}
        if not any(leaf.last_backward_with_gradient for leaf in leaves):
            self._forget_those_with(leaves)
            self._unstepped[event.identity] = _Unstepped(type(event.optimizer).__name__, leaves)

    def wants(self, op: Op) -> Gate:
        return op.name == "grad" and self._unstepped

    def after_op(self, call: Call) -> None:
        """A pass whose `.grad` the program asks for has served a purpose, as in a test of it."""
        leaf = self.state.leaves.find(call.operands[0])
        for each in list(self._unstepped.values()) if call.result is not None else ():
            last = next(reversed(each.passes), None)
            is_own = leaf in each.leaves and last is self._last_pass
            if last is not None and is_own and self.spans.is_direct(call.site):
                each.passes.pop(last, None)

    def backward_finished(self, backward: Backward) -> None:
        record = backward.record
        if not self._unstepped or record is None or backward.has_run_hooks or backward.builds_graph:
            return
        reached = {self.state.leaf(x): x for x, grad in backward.arrivals if grad is not None}
        is_parameter = self.state.extras.is_parameter
        if not all(leaf.is_in_optimizer or is_parameter(x) for leaf, x in reached.items()):
            return  # The pass may be for the gradient of an input.
        self._last_pass = record
        is_traced = self.collector.traced_passes == self.collector.backward_count
        for each in list(self._unstepped.values()):
            if each.leaves.isdisjoint(reached) or len(each.passes) >= MAX_PASSES:
                continue
            each.passes[record] = is_traced
            each.first_pass_at = each.first_pass_at or backward.serial
            if len(each.passes) == MIN_STEPS:
                own = sorted(each.leaves.intersection(reached), key=lambda leaf: leaf.made_at)
                each.names = [self.name_of(reached[leaf]) for leaf in own]
            if len(each.passes) in (LONG_RUN, MAX_PASSES):
                self._judge(each, min_uncleared=MAX_PASSES)
            elif len(each.passes) in (MIN_STEPS + 1, MIN_UNCLEARED):
                self.collector.listener.pending()

    def before_step(self, step: OptimizerEvent) -> None:
        if self._unstepped:
            self._forget_those_with({leaf for _, leaf in step.parameters})
        for each in list(self._unstepped.values()):
            for applied in step.record.passes:
                each.passes.pop(applied, None)

    def step_skipped(self, step: OptimizerEvent) -> None:
        self.before_step(step)

    def program_ended(self) -> None:
        for each in list(self._unstepped.values()):
            self._judge(each, MIN_UNCLEARED)

    def _forget_those_with(self, leaves: set[LeafRecord]) -> None:
        for identity, each in list(self._unstepped.items()):
            if not each.leaves.isdisjoint(leaves):
                self._unstepped.pop(identity, None)
                if each.shown is not None:
                    self.collector.withdraw(each.shown)

    def _judge(self, each: _Unstepped, min_uncleared: int) -> None:
        cleared = [x for x in each.passes if x.cleared_at is not None]
        evidence = cleared if len(cleared) >= MIN_STEPS else each.passes
        is_read = any(x.was_read and not x.was_clipped for x in evidence)
        if is_read or any(leaf.written_at > each.first_pass_at for leaf in each.leaves):
            if each.passes:
                self._forget_those_with(each.leaves)
        elif len(cleared) >= MIN_STEPS or len(each.passes) >= min_uncleared:
            if not next(iter(each.passes.values())):  # Only the ops show an update by hand.
                self.collector.is_suspect = True
            elif each.shown is None and not self._may_step_later(each):
                each.shown = self._explain(each, cleared)
                self.report(each.shown)

    def _may_step_later(self, each: _Unstepped) -> bool:
        """A warm-up in which another optimizer trains makes the same events as a missing call."""
        if self.collector.last_explained is not None:  # An error has cut the run short.
            return True
        last = next(reversed(each.passes))
        sites = filter(None, (last.site, last.cleared_at)) if self.collector.step_count else ()
        return any(_steps_in_a_branch(self.spans.locate(site)) for site in sites)

    def _explain(self, each: _Unstepped, cleared: list[PassRecord]) -> Diagnosis:
        last = cleared[-1] if len(cleared) >= MIN_STEPS else next(reversed(each.passes))
        whose = f"the gradients of {weights(len(each.names))}"
        help = f"call the optimizer's `step()` after the backward at {self.spans.place(last.site)}"
        evidence = f"{len(each.passes)} passes, and {each.name} never took a step"
        if last.cleared_at is None:
            return self.diagnose(
                Kind.LOST_GRADIENT,
                f"{whose} pile up, and nothing uses them",
                last.site,
                "no step follows this",
                help=f"{help}, and then its `zero_grad()`",
                notes=[f"{listed(each.names)} got gradients in {evidence}"],
            )
        return self.diagnose(
            Kind.LOST_GRADIENT,
            f"{whose} are cleared before anything uses them",
            last.cleared_at,
            "they are cleared here",
            help=help,
            notes=[f"the gradients of {listed(each.names)} were zeroed after {evidence}"],
            others=[self.spans.span(last.site, Role.STEP, "they are computed here")],
        )


def _steps_in_a_branch(location: Location) -> bool:
    """Say whether an `if` that follows `location` in its function holds a call of `step`."""
    nodes = ast.walk(location.scope) if location.scope is not None else ()
    later = (x for x in nodes if isinstance(x, ast.If) and x.lineno >= location.start[0])
    return any(last_name(node) == "step" for branch in later for node in _calls_in(branch))


def _calls_in(tree: ast.AST) -> list[ast.expr]:
    return [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
