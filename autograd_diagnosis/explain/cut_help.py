"""How to speak of a cut: what it did, and what to do instead."""

import ast
from collections.abc import Sequence

from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.recorders.cuts import Cut
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, Spans, locate
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.ops import op_named

_SWITCHES = ("no_grad", "inference_mode", "set_grad_enabled")
# These cut the graph with whatever ops they like.
_BY_ACTOR = {
    Actor.COPY: (
        "deepcopy made new leaves",
        "compute with the original's parameters, or with their `.clone()`s, which keep the graph",
    ),
    Actor.STATE_LOAD: (
        "load_state_dict copied values without their graph",
        "pass the tensors to the forward pass instead, as `torch.func.functional_call` does",
    ),
    Actor.SAMPLER: (
        "sample() is not differentiable",
        "use `rsample()`, or weigh the sample's `log_prob` by its reward",
    ),
}


def describe_cut(spans: Spans, cut: Cut) -> tuple[str, str]:
    """Return the start of a message, and the help."""
    op = op_named(cut.site.op)
    name = op.name
    if (words := _BY_ACTOR.get(actor_at(cut.site))) is not None:
        return words
    if cut.is_in_backward:
        return f"the backward of {name} returned None", "return a gradient for that input too"
    if name.endswith(".apply"):
        help = "pass the tensors that need a gradient as arguments of `apply`"
        if name.startswith("Checkpoint"):
            name, help = "the checkpoint", "pass `use_reentrant=False`"
        return f"no input of {name} itself needs a gradient", help
    if name == "grad":
        return "the gradient was computed without a graph", "pass `create_graph=True`"
    if op.aliases and cut.is_of_leaves and not spans.is_direct(cut.site):
        help = "take the weights from `parameters()` or `named_parameters()`, which keep the graph"
        return "this call returns the weights without their graph", help
    if cut.is_straight_through:
        help = (
            "leave this as it is, and add a term that trains them: the distance from the forward "
            "value to the `.detach()` of the estimator's input"
        )
        return "a straight-through estimator passes a gradient only to its input", help
    if op.plain in ("detach", "data", "set_data"):
        shown = ".data" if name.endswith("data") else f"{name}()"
        return f"{shown} cut the graph", "use the tensor itself wherever its gradient is needed"
    if cut.is_freeze:
        help = (
            "if it is to learn, unfreeze it with `requires_grad_(True)` before the forward pass; "
            "otherwise call that on the input whose gradient you want"
        )
        return "the tensor was frozen", help
    if op.exits:
        help = "keep computing with tensors, and join them with `torch.stack`; log numbers only"
        return f"{name.strip('_')}() turned a tensor into plain numbers", help
    if name == "Parameter":
        help = "use the result as it is, without `nn.Parameter`: only its inputs are parameters"
        return "Parameter() made a new leaf without the result's graph", help
    if op.enters:
        help = "assemble it with `torch.stack` or `torch.cat`, or use the tensor as it is"
        return f"{name}() copied values without their graph", help
    if not cut.grad_mode:
        help = "run this outside `no_grad`, or under `torch.enable_grad()`"
        if stepped := _stepped_name(spans, cut.site):
            help = f"update in place (`{stepped} -= ...`), so that `{stepped}` stays the same leaf"
        return f"{op.spoken} ran with gradients switched off", help
    help = "use a differentiable stand-in, such as a softmax, or a straight-through estimator"
    return f"{op.spoken} is not differentiable", help


def blocks_around(spans: Spans, site: Site, names: Sequence[str]) -> list[Location]:
    """Return each `with` or decorator around a call that has one of `names`, innermost first."""
    found = []
    for code, offset in spans.user_frames(site):
        location = locate(code, offset)
        for node in reversed(location.enclosing()):
            blocks = [item.context_expr for item in getattr(node, "items", ())]
            for block in blocks + getattr(node, "decorator_list", []):
                if any(name in location.text(block) for name in names):
                    found.append(location.of(block))
    return found


def switch_around(spans: Spans, site: Site, label: str) -> list[Span]:
    """Return the `with no_grad():`, or a decorator of that kind, around a call."""
    return [each.span(Role.STEP, label) for each in blocks_around(spans, site, _SWITCHES)[:1]]


def switch_of(spans: Spans, cut: Cut) -> list[Span]:
    return [] if cut.grad_mode else switch_around(spans, cut.site, "gradients are off from here")


def _stepped_name(spans: Spans, site: Site) -> str:
    """Return `w`, for `w = w - rate * w.grad`."""
    match spans.locate(site).statement:
        case ast.Assign([ast.Name(id=name)], ast.BinOp(ast.Name(id=old), ast.Sub())) if name == old:
            return name
    return ""
