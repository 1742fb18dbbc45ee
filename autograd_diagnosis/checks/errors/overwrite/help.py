"""The wording for an in-place write: what it overwrote, and what to do instead."""

import ast
from collections.abc import Sequence

from autograd_diagnosis.model.words import quoted
from autograd_diagnosis.source.fixes import copy_reads, out_of_place, write_at
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, Spans
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.ops import Writes, op_named


def what_was_overwritten(spans: Spans, site: Site, parameter: str = "") -> str:
    """Return words such as "`weights` was overwritten". `parameter` is its name, if it is one."""
    op, actor = op_named(site.op), actor_at(site)
    named = f"`{parameter}`" if parameter else ""
    if actor is Actor.OPTIMIZER:
        return f"{named or 'a parameter'} was overwritten by the optimizer's step"
    if site.op == "backward":
        return "a `.grad` was added to by backward()"
    if actor is Actor.STATE_LOAD:
        return f"{named or 'a tensor'} was overwritten by load_state_dict"
    if actor is Actor.DATA_PARALLEL:
        return "a buffer was overwritten by DistributedDataParallel's broadcast"
    if op.writes is Writes.RUNNING_STATISTICS:
        return f"running statistics were overwritten by {site.op}"
    if target := target_text(spans, site):
        return f"`{target}` was overwritten"
    return f"{named or 'a tensor'} was overwritten by {op.spoken}"


def target_text(spans: Spans, site: Site) -> str:
    """Return the user's own expression for what the op at `site` writes, if it is a short one."""
    if not spans.is_direct(site):
        return ""
    location = spans.locate(site)
    target: ast.expr | None = None
    match location.expression:
        case ast.AugAssign(target=target) | ast.Subscript(value=target):
            pass
        case ast.Attribute(attr="data") as target:
            pass
        case ast.Call() as call:
            target = _written_argument(call, site.op)
    # In `x[key]`, `x` may be a list or a dict, so only slices are stripped.
    while isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice | ast.Tuple):
        target = target.value
    is_named = isinstance(target, ast.Name | ast.Attribute | ast.Subscript)
    text = location.text(target) if target is not None and is_named else ""
    return text if len(text) <= 40 else ""


def help_for_step(spans: Spans, forward: Site, backward: Site, has_other_optimizer: bool) -> str:
    """A pass for another optimizer, as in a GAN, must not add to the gradients of this step."""
    again = f"run the forward pass at {spans.place(forward)} again after the step"
    if has_other_optimizer:
        return (
            f"step after the backward at {spans.place(backward)}, and give that call the other "
            f"optimizer's weights as `inputs=`, unless its loss is to train these too; or {again}"
        )
    retaining = "`retain_graph=True` does not keep the old weights"
    return f"step after both backward calls, or {again}; {retaining}"


def copying_rewrite(
    spans: Spans, write: Site, savers: Sequence[Site]
) -> tuple[Location, list[str]] | None:
    """Return a statement that reads what it writes, with the lines to put in its place.

    They read copies, and also write to one if an earlier statement has saved the tensor too.
    """
    location = spans.locate(write)
    if location.syntax is None or location.statement is None or not spans.is_direct(write):
        return None
    place = location.syntax, location.start, location.end
    statement, rewrite = write_at(*place), copy_reads(*place)
    if statement is None or rewrite is None or out_of_place(*place):
        return None
    lines = [rewrite.text]
    if not all(_is_same_statement(spans, write, each) for each in savers):
        if not statement.base.isidentifier():
            return None
        lines.insert(0, f"{statement.base} = {statement.base}.clone()")
    return location.whole_statement(), lines


def help_for_write(spans: Spans, site: Site, forward: Site, backward: Site) -> str:
    op, actor = op_named(site.op), actor_at(site)
    if site.op == "backward":
        return (
            f"use `.grad.clone()` in the op at {spans.place(forward)}, or set `.grad` to None first"
        )
    if actor is Actor.STATE_LOAD:
        return f"load the state after the backward at {spans.place(backward)}, or into a copy"
    if actor is Actor.DATA_PARALLEL:
        return "pass `broadcast_buffers=False`, or join the batches into one forward pass"
    if op.writes is Writes.RUNNING_STATISTICS:
        return f"call backward first ({spans.place(backward)}), or keep the layer in eval mode"
    if op.writes is Writes.RENORMED_WEIGHT:
        return "`max_norm` renormalizes the weight in place: use `weight.clone()` in the earlier op"
    if actor is Actor.BACKWARD and not _is_same_statement(spans, site, forward):
        return "a backward must leave its saved tensors as they are: use the out-of-place op"
    if rewritten := rewritten_write(spans, site):
        return rewritten
    target = target_text(spans, site)
    if target and not target.endswith((".data", "]")):
        return f"write to a copy (`{target} = {target}.clone()` first), or after the backward"
    return (
        f"give the op at {spans.place(forward)} a copy (`.clone()`), "
        f"or write after the backward at {spans.place(backward)}"
    )


def rewritten_write(spans: Spans, site: Site) -> str:
    """Return help that gives the write's out-of-place form, or "" if it has none."""
    if not spans.is_direct(site) and op_named(site.op).writes is None:
        path, _, layer = site.module.rpartition(": ")
        return f"pass `inplace=False` to the {layer or 'layer'}{f' at `{path}`' if path else ''}"
    location = spans.locate(site)
    if location.syntax is None:
        return ""
    rewrite = out_of_place(location.syntax, location.start, location.end)
    if rewrite is not None:
        return f"write {quoted(rewrite.text)}"
    if any(keyword.arg == "out" for keyword in getattr(location.expression, "keywords", ())):
        return "drop `out=` and bind the result to the name, so that the old tensor stays as it is"
    return ""


def _is_same_statement(spans: Spans, write: Site, forward: Site) -> bool:
    """Say whether the statement of a write has itself called the op that saved the tensor."""
    location = spans.locate(write)
    callers = (spans.locate(Site("", list(frame))) for frame in spans.user_frames(forward))
    return location.statement is not None and any(
        each.path == location.path and each.statement is location.statement for each in callers
    )


def _written_argument(call: ast.Call, op: str) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == "out":
            return keyword.value
    match call.func:
        case ast.Attribute(value=ast.Name(id="torch" | "F" | "init") | ast.Attribute(attr="init")):
            pass
        case ast.Attribute(value=receiver, attr=method) if method == op and op.endswith("_"):
            return receiver
    is_first = op_named(op).writes is not Writes.RENORMED_WEIGHT and call.args
    return call.args[0] if is_first else None
