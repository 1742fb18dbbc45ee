"""Finds the weights of an optimizer that take part in the forward pass and never learn."""

import functools
from dataclasses import dataclass

from autograd_diagnosis.checks.training.no_gradient.graph import Survey, is_followed, is_layer
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.cut_help import describe_cut, switch_of
from autograd_diagnosis.history.record import StepRecord, WeightRecord
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import weights
from autograd_diagnosis.recorders.cuts import (
    Cut,
    Cuts,
    Mark,
    is_stop_gradient,
    leaves_behind,
    likeliest_first,
)
from autograd_diagnosis.recorders.uses import Use, Uses
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.engine import Tensor, is_all_zero
from autograd_diagnosis.trace.events import Backward, NodeRun, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import parents_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable

MAX_SEARCHES = 3  # After so many steps with a use and no cause, a weight is taken to be idle.


@dataclass
class Obstacle:
    """Why some weights get no gradient."""

    site: Site
    message: str
    label: str
    help: str
    location: Location | None = None
    cut: Cut | None = None


@dataclass
class Suspect:
    """A weight of an optimizer that has had no gradient so far, or only zeros."""

    use: Use
    steps: int = 0
    searches: int = 0
    has_zeros: bool = False
    cause: Obstacle | None = None


class WeightsWithoutGradient(EvidenceCheck):
    """Watches the weights that have not learned, and looks for the line that stops them."""

    kinds = (Kind.NO_GRADIENT,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._cuts = context.check(Cuts)
        self._uses = context.check(Uses)
        self._suspects: WeakTable[Suspect] = WeakTable()
        self._survey = Survey(self.engine, self._cuts)
        self._zeroed: dict[LeafRecord, Suspect] = {}  # Those whose flat op this pass looks for.
        self.wants_nodes = self._zeroed

    @classmethod
    def suspects(cls, record: StepRecord) -> bool:
        return not all(weight.has_learned for weight in record.weights)

    def backward_started(self, backward: Backward) -> None:
        if not self._suspects or not backward.accumulates:
            return
        open_cases = [
            (tensor, suspect)
            for tensor, suspect in self._suspects.pairs()
            if suspect.use.site and suspect.cause is None and suspect.searches < MAX_SEARCHES
        ]
        self._zeroed.clear()
        self._zeroed.update({self.state.leaf(t): each for t, each in open_cases if each.has_zeros})
        if len(self._zeroed) < len(open_cases):
            self._survey.add(backward)

    def node_finished(self, run: NodeRun) -> None:
        if run.record is None:
            return
        op, engine = op_named(run.record.site.op), self.engine
        if not (op.is_flat or op.saturates):
            return
        # On anything but a weight or a layer's output, a `relu` or a `clamp` is a hinge.
        is_at_a_layer = any(is_layer(engine, n) for n in (run.node, *parents_of(run.node)))
        if op.saturates and op.is_elementwise and not is_at_a_layer:
            return
        given = [each for each in run.grad_outputs or () if each is not None]
        made = [each for each in run.grad_inputs[:1] if each is not None]
        # A loss over several classes is flat only where it is solved or every label is ignored.
        if op.is_loss and not any(tuple(x.shape[1:2] or x.shape) == (1,) for x in made):
            return
        makes_zeros = all(is_all_zero(engine, each) for each in made)
        if makes_zeros and not all(is_all_zero(engine, each) for each in given):
            cause = flat_op(run.record.forward_site, made[0] if made else None)
            for leaf in self._cuts.walk(run.node).leaves & self._zeroed.keys():
                self._zeroed.pop(leaf).cause = cause

    def before_step(self, step: OptimizerEvent) -> None:
        groups: dict[object, list[tuple[Suspect, Tensor]]] = {}
        for weight in step.record.weights:
            suspect, tensor = self._update(step, weight), weight.tensor
            if suspect is not None and suspect.cause is not None:
                groups.setdefault(self.spans.place(suspect.cause.site), []).append(
                    (suspect, tensor)
                )
        self._zeroed.clear()
        has_open_cases = any(each.use.site and not each.cause for _, each in self._suspects.pairs())
        if not has_open_cases or self._survey.steps > MAX_SEARCHES:
            self._survey = Survey(self.engine, self._cuts)
        self._survey.steps += 1
        causes = {key: functools.partial(self._explain, step, g) for key, g in groups.items()}
        # A cause is only looked for from the second step on.
        self.weigh(step.identity, causes, unseen=1)

    def _update(self, step: OptimizerEvent, weight: WeightRecord) -> Suspect | None:
        """Count a step for a weight, unless it has learned."""
        tensor = weight.tensor
        suspect = self._suspects.find(tensor)
        if weight.has_learned:
            if suspect is not None and tensor.requires_grad:
                self._suspects.discard(tensor)
                suspect.use.is_followed = False
                self._uses.unwatch(tensor, self)
            return None
        suspect = suspect or self._suspects.put(tensor, Suspect(self._uses.watch(tensor, self)))
        suspect.steps += 1
        suspect.has_zeros = weight.has_only_zeros
        if suspect.use.site and suspect.cause is None and suspect.searches < MAX_SEARCHES:
            suspect.searches += 1
            if not suspect.has_zeros:
                suspect.cause = self._cut_off(tensor) or self._dropped(suspect.use)
            if suspect.use.has_graph and not self.collector.backward_count:
                help = "call `backward()` on the loss before the step"
                suspect.cause = Obstacle(
                    step.site, "backward never runs", "no pass comes first", help
                )
        is_open = suspect.cause is None and suspect.searches < MAX_SEARCHES
        suspect.use.is_followed = is_open and not suspect.has_zeros
        return suspect

    def _cut_off(self, tensor: Tensor) -> Obstacle | None:
        leaf = self.state.leaf(tensor)
        marks = [mark for mark in self._survey.marks if leaf in leaves_behind(mark.cut)]
        marks = [mark for mark in likeliest_first(marks, leaf) if is_followed(self.spans, mark)]
        cut = next((mark.cut for mark in marks if not self._is_meant(mark, tensor)), None)
        if cut is None:
            return None
        if cut.is_straight_through:  # Another term should train them, and is cut off too.
            others = (mark.cut for mark in marks if not mark.cut.is_straight_through)
            cut = next((x for x in others if leaf in x.leaves and not x.is_discrete), cut)
        what, help = describe_cut(self.spans, cut)
        if is_stop_gradient(cut):
            help += "; if they are not to learn, say so with `requires_grad_(False)`"
        return Obstacle(cut.site, what, "the graph is cut here", help, cut=cut)

    def _is_meant(self, mark: Mark, tensor: Tensor) -> bool:
        cut, purpose = mark.cut, self._survey.marks[mark]
        if cut.is_freeze or (purpose.is_only_a_target and self._survey.has_weights):
            return True
        if not is_stop_gradient(cut):
            return False
        holders = self.state.sites.modules.holders(tensor)
        storage = self.state.known_storage(tensor)
        sites = (storage and storage.last_write, self.state.leaf(tensor).made)
        # Weights that are loaded, copied or in eval mode are a backbone or a teacher.
        is_given = any(site and actor_at(site) in (Actor.STATE_LOAD, Actor.COPY) for site in sites)
        is_in_eval_mode = bool(holders) and not holders[0][0].training
        return cut.is_of_leaves or not purpose.feeds_the_model or is_given or is_in_eval_mode

    def _dropped(self, use: Use) -> Obstacle | None:
        # The ops show where the result ends. Only the source shows if a caller was meant to pick.
        found = self._uses.dropped_result(use.end) if use.end else None
        # A call that has made a part of the loss's graph was made for that part, as with hooks.
        if found is None or self._survey.includes_call(found[0]):
            return None
        help = "use this result: assign it to the name or the item that the next line reads"
        return Obstacle(
            found[0], "a result is dropped", "nothing reads this result", help, found[1]
        )

    def _explain(
        self, step: OptimizerEvent, group: list[tuple[Suspect, Tensor]], count: int
    ) -> Diagnosis:
        suspect = group[0][0]
        cause = suspect.cause
        assert cause is not None
        what = "only gradients of exactly zero" if suspect.has_zeros else "no gradient"
        names = self.names_of(tensor for _, tensor in group)
        return self.diagnose(
            Kind.NO_GRADIENT,
            f"{cause.message}, so {weights(len(group), 'gets', 'get')} {what}",
            cause.site,
            cause.label,
            location=cause.location,
            help=cause.help,
            notes=[f"{names} got {what} in {self.steps_of(step, suspect.steps)}"],
            others=switch_of(self.spans, cause.cut) if cause.cut else [],
        )


def flat_op(site: Site, gradient: Tensor | None) -> Obstacle:
    op = op_named(site.op)
    shape = () if gradient is None else tuple(gradient.shape)
    if op.is_flat:
        message = f"{op.spoken} has a slope of zero everywhere"
        help = f"pass the gradient straight through: `x + ({op.plain}(x) - x).detach()`"
    elif op.plain == "relu":
        message = "relu is given no positive value"
        help = "drop this activation or use `leaky_relu`, and do not start the layer from zeros"
    elif op.is_elementwise:
        message = f"the input of {op.spoken} lies wholly where that is flat"
        help = "start the weights inside the range in which this op has a slope"
    elif op.is_loss:
        message = f"{op.spoken} over a single class gives a constant"
        help = "use `binary_cross_entropy_with_logits`, or give the model an output for each class"
    elif 1 in shape:
        message = f"{op.spoken} over a dimension of size 1 gives a constant"
        help = f"take it over a dimension of {shape} that has several entries, or use `sigmoid`"
    else:
        message = f"{op.spoken} is saturated"
        help = "scale its input down"
    return Obstacle(site, message, "no gradient passes this op", help)
