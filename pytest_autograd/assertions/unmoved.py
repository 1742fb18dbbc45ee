"""Says why a weight has not moved, by following it from the forward pass to the update."""

from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.checks.training.no_gradient.graph import is_followed
from autograd_diagnosis.checks.training.no_gradient.weights import Obstacle, flat_op
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.cut_help import describe_cut, switch_of
from autograd_diagnosis.explain.nodes import dtype_of
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import counted, listed
from autograd_diagnosis.model.words import weights as counted_weights
from autograd_diagnosis.recorders.cuts import leaves_behind, likeliest_first
from autograd_diagnosis.source.definitions import attribute_definition, definition_of
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.events import CompiledSite
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import op_named
from pytest_autograd.assertions.weight_log import Weight, WeightLog

_OR_FREEZE = "if it is not to learn, say so with `requires_grad_(False)`"


@dataclass
class _Cause:
    """What keeps one weight from training."""

    kind: Kind
    obstacle: Obstacle


class UnmovedWeights(Check):
    """Words the failure of `assert_trains`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._log = context.check(WeightLog)

    def explain(
        self, model: Any, weights: list[Weight], steps: int, site: Site
    ) -> Diagnosis | None:
        """Name the cause for the first weight that does not train. `site` is the assertion's."""
        if not weights:
            return self._all_frozen(model, site)
        groups: dict[object, list[tuple[_Cause, Weight]]] = {}
        for weight in filter(_fails, weights):
            cause = self._cause(model, weight, weights, site)
            location = cause.obstacle.location or self.spans.locate(cause.obstacle.site)
            key = cause.kind, location.path, location.start
            groups.setdefault(key, []).append((cause, weight))
        if not groups:
            return None
        group, *others = groups.values()
        cause, names = group[0][0], listed(list(dict.fromkeys(each.name for _, each in group)))
        what = "got only gradients of zero" if group[0][1].has_moved else "did not change"
        notes = [f"{names} {what} in {counted(steps, 'call')} of the step"]
        if rest := [each.name for other in others for _, each in other]:
            notes.append(f"{listed(rest)} did not train either, because of other lines")
        obstacle = cause.obstacle
        return self.diagnose(
            cause.kind,
            f"{obstacle.message}, so {counted_weights(len(group), 'does', 'do')} not train",
            obstacle.site,
            obstacle.label,
            location=obstacle.location,
            help=obstacle.help,
            notes=notes,
            others=switch_of(self.spans, obstacle.cut) if obstacle.cut else [],
        )

    def _all_frozen(self, model: Any, site: Site) -> Diagnosis:
        """The freeze is known only if detection was on when it ran."""
        marks = self._log.cuts.marks_of(model.parameters())
        freeze = next((mark.cut.site for mark in marks if mark.cut.is_freeze), None)
        return self.diagnose(
            Kind.NO_GRADIENT,
            "the model has no parameter that requires a gradient",
            freeze or site,
            "this freezes them" if freeze else "there is nothing to train",
            help="unfreeze the layers that are to learn, with `requires_grad_(True)`",
        )

    def _cause(self, model: Any, weight: Weight, weights: list[Weight], site: Site) -> _Cause:
        if weight.backward is None:
            obstacle = self._no_gradient(weight) or self._unused(model, weight, weights, site)
            return _Cause(Kind.NO_GRADIENT, obstacle)
        if not weight.has_signal:
            return _Cause(Kind.NO_GRADIENT, _zeros(weight, weight.backward))
        if weight.stepper is None and (self._log.steppers or weight.hidden_in):
            return _Cause(Kind.UNTRAINED_PARAMETER, self._not_in_optimizer(weight, site))
        is_applied = weight.stepper is None or not weight.stepper.has_stepped or weight.applied_norm
        if not is_applied and weight.cleared_at is not None:
            message = "the gradients are cleared before the step"
            help = "call `zero_grad()` before `backward()`, or after `step()`"
            obstacle = Obstacle(weight.cleared_at, message, "this clears them", help)
            return _Cause(Kind.LOST_GRADIENT, obstacle)
        return _Cause(Kind.LOST_UPDATE, _no_update(weight, weight.backward))

    def _no_gradient(self, weight: Weight) -> Obstacle | None:
        """Return None for a weight that no op has used."""
        use, log = weight.use, self._log
        if weight.frozen_at is not None and not use.has_graph:
            help = "unfreeze with `requires_grad_(True)` before the forward pass that trains"
            return Obstacle(weight.frozen_at, "the step freezes", "this freezes them", help)
        if use.site is None:
            return None
        if use.has_graph and not self.collector.backward_count:
            help = "call `backward()` on the loss, and then the optimizer's `step()`"
            site = next((each.site for each in log.steppers.values()), None)
            label = "no pass comes first" if site else "no pass follows this"
            return Obstacle(site or use.site, "backward never runs", label, help)
        leaf = self.state.leaf(weight.tensor)
        marks = (mark for mark in log.survey.marks if leaf in leaves_behind(mark.cut))
        dropped = log.uses.dropped_result(use.site)
        cuts = [x.cut for x in likeliest_first(marks) if not dropped or is_followed(self.spans, x)]
        if cut := next(iter(cuts), None) or (None if use.has_graph else log.cuts.cut_at(use.site)):
            what, help = describe_cut(self.spans, cut)
            return Obstacle(cut.site, what, "the graph is cut here", help, cut=cut)
        if isinstance(use.site, CompiledSite):
            message, help = "compiled code leaves a part out", "run it eagerly to see the line"
            return Obstacle(use.site, message, "no gradient comes from this call", help)
        site, location = dropped or (use.site, None)
        message, label = "a result never reaches backward", "the loss does not depend on this"
        return Obstacle(site, message, label, f"use this result; {_OR_FREEZE}", location)

    def _unused(self, model: Any, weight: Weight, weights: list[Weight], site: Site) -> Obstacle:
        """Name the outermost layer of which no weight is used, where the user's code sets it."""
        is_user_code = self.spans.is_user_code
        used = [each.name for each in weights if each.use.site or each.backward]
        if not used:
            made = definition_of(model, self.user_frames(), is_user_code)
            help = "make the step call this model, and not a copy or an earlier one"
            return Obstacle(site, "the step never calls the model", "this is not used", help, made)
        parts = weight.name.split(".")
        paths = [".".join(parts[:end]) for end in range(len(parts) + 1)]
        depth = next(
            end
            for end, path in enumerate(paths[1:], 1)
            if not any(name.startswith(f"{path}.") for name in used)
        )
        locations = (
            attribute_definition(model.get_submodule(paths[end]), parts[end], is_user_code)
            for end in reversed(range(depth))
        )
        location = next(filter(None, locations), None)
        location = location or definition_of(model, self.user_frames(), is_user_code)
        message = f"`{paths[depth]}` is never {'used' if depth == len(parts) else 'called'}"
        help = f"use it in the forward pass, or remove it; {_OR_FREEZE}"
        return Obstacle(site, message, "it is made here", help, location)

    def _not_in_optimizer(self, weight: Weight, site: Site) -> Obstacle:
        if weight.hidden_in is not None:
            location = attribute_definition(*weight.hidden_in, self.spans.is_user_code)
            message = f"`{weight.name}` is not among `parameters()`"
            help = "use `nn.ModuleList` or `nn.ModuleDict` for layers, `nn.Parameter` for a tensor"
            return Obstacle(site, message, "the module does not register this", help, location)
        stepper = next(iter(self._log.steppers.values()))
        help = f"give it `model.parameters()`, once the model is complete; {_OR_FREEZE}"
        message = f"{stepper.name} lacks some of the parameters"
        return Obstacle(stepper.site, message, "this does not hold them", help, stepper.made)


def _fails(weight: Weight) -> bool:
    """Weight decay also moves a weight behind a flat op. An unregistered one may be idle."""
    if weight.hidden_in is not None:
        return weight.has_signal and not weight.has_moved
    return not weight.has_moved or (not weight.has_signal and _is_behind_a_flat_op(weight))


def _is_behind_a_flat_op(weight: Weight) -> bool:
    op = op_named(weight.zeroed_by[0].op) if weight.zeroed_by else None
    return op is not None and (op.is_flat or op.saturates)


def _zeros(weight: Weight, backward: Site) -> Obstacle:
    if weight.zeroed_by is None:
        return Obstacle(backward, "backward gives only zeros", "this pass has no effect", "")
    if _is_behind_a_flat_op(weight):
        return flat_op(*weight.zeroed_by)
    site = weight.zeroed_by[0]
    help = "look for a factor, a mask or an input of zeros; a layer that starts from zeros only "
    help += "needs more `steps`"
    message = f"{op_named(site.op).spoken} passes on only gradients of zero"
    return Obstacle(site, message, "no gradient passes this op", help)


def _no_update(weight: Weight, backward: Site) -> Obstacle:
    stepper = weight.stepper
    if weight.use.last_write is not None:
        label = "this leaves the old values in them"
        return Obstacle(weight.use.last_write, "the update does not last", label, "")
    if stepper is None:
        help = "call the optimizer's `step()` after this"
        return Obstacle(backward, "no step follows backward", "nothing applies this", help)
    if not stepper.has_stepped:
        help = "give more `steps`, or a lower `init_scale`"
        return Obstacle(stepper.site, "the loss scaler skips each step", "this is skipped", help)
    if weight.rate == 0:
        help = "set a rate above 0, and step its scheduler if it has one"
        return Obstacle(stepper.site, "the learning rate is 0", "it is 0 here", help, stepper.made)
    message = f"the update rounds away in {dtype_of(weight.tensor)}"
    label = f"this applies a gradient of norm {weight.applied_norm:.2g}"
    help = "raise the rate, or use float32 weights; drop a bias that a norm or a softmax cancels"
    return Obstacle(stepper.site, message, label, help)
