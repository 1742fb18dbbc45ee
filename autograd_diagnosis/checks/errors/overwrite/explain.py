"""Builds the finding for an overwritten tensor."""

from collections.abc import Iterator, Sequence

from autograd_diagnosis.checks.errors.overwrite.help import (
    copying_rewrite,
    help_for_step,
    help_for_write,
    what_was_overwritten,
)
from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.explain.nodes import describe
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import quoted
from autograd_diagnosis.recorders.saved_tensors import Saved, Write
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.graph import nodes_behind
from autograd_diagnosis.trace.ops import op_named


def explain_overwrite(
    check: Check,
    kind: Kind,
    saved: Saved,
    writes: Sequence[Write],
    forward: Site,
    backward: Site,
    notes: Sequence[str],
    version: int | None = None,
    roots: Sequence[Tensor] = (),
) -> Diagnosis:
    """The op at `forward` needs `saved`, and the first of `writes` is the cause.

    `roots` are those of the pass, whose other nodes may change the help.
    """
    spans, first, tensor = check.spans, writes[0], saved()
    facts = [] if tensor is None else [describe(tensor)]
    facts += [] if version is None else [f"version {version}"]
    others = [spans.span(forward, Role.FORWARD, f"saved here: {', '.join(facts)}".rstrip(": "))]
    after = f"after {op_named(forward.op).spoken} saved it for backward"
    storage = None if tensor is None else check.state.known_storage(tensor)
    alias = storage.alias if storage is not None and kind is Kind.SILENT_WRITE else None

    location, fix = None, ""
    if first.seen:
        writer, label = first.site, "overwritten here"
        others += _later_writes(spans, writes)
        name = "" if tensor is None else _name(check, tensor)
        message = f"{what_was_overwritten(spans, writer, name)} {after}"
        nodes = list(nodes_behind(map(check.engine.grad_fn, roots)))
        savers = [forward, *_savers(check, nodes, writer)]
        if actor_at(writer) is Actor.OPTIMIZER:
            help = help_for_step(spans, forward, backward, _count_optimizers(check, nodes) > 1)
        elif rewrite := copying_rewrite(spans, writer, savers):
            location, lines = rewrite
            help = "write " + ", and then ".join(map(quoted, lines))
            fix = location.as_statements(lines) if kind is Kind.INPLACE_CONFLICT else ""
        else:
            help = help_for_write(spans, writer, forward, backward)
    elif alias is None:
        writer, label = first.site, "changed by the time this ran"
        others.append(spans.span(saved.intact_at, Role.STEP, "still unchanged here"))
        message = f"a tensor was overwritten by untraced code {after}"
        notes = [*notes, "the write itself was not seen: it came from C++ or another thread"]
        help = f"pass a copy (`.clone()`) to the op at {spans.place(forward)}"
    else:
        writer, label = alias, "shares its memory with NumPy from here"
        others.append(spans.span(saved.intact_at, Role.STEP, "still unchanged here"))
        others.append(spans.span(first.site, Role.STEP, "changed by the time this ran"))
        message = f"a tensor was overwritten through its NumPy alias {after}"
        notes = [*notes, "the write itself was not seen, as NumPy does not report its writes"]
        help = "copy instead of sharing: `torch.tensor(array)`, or `.numpy().copy()`"
    others += spans.library_spans(forward)
    diagnosis = check.diagnose(
        kind,
        message,
        writer,
        label,
        location=location,
        help=help,
        fix=fix,
        notes=notes,
        others=others,
        uncertain=not first.seen,
    )
    diagnosis.writer = Stack(writer)
    return diagnosis


def _savers(check: Check, nodes: Sequence[Node], write: Site) -> Iterator[Site]:
    """Yield each op of the pass whose saved tensor the line of `write` has overwritten."""
    for record in filter(None, map(check.engine.record, nodes)):
        writes = (each for saved in record.saved for each in saved.writes)
        if any(each.site.key == write.key for each in writes):
            yield record.forward_site


def _count_optimizers(check: Check, nodes: Sequence[Node]) -> int:
    leaves = [each for each in map(check.engine.leaf, nodes) if each is not None]
    return len({check.state.leaf(each).optimizer for each in leaves} - {0})


def _name(check: Check, tensor: object) -> str:
    """A layer saves a view of its weight, such as the transpose."""
    base = getattr(tensor, "_base", None)
    return check.state.sites.modules.path(tensor if base is None else base)


def _later_writes(spans: Spans, writes: Sequence[Write]) -> list[Span]:
    by_line: dict[tuple[str, int], Span] = {}
    for write in writes:
        span = spans.span(write.site, Role.STEP, "and again here")
        by_line.setdefault((span.path, span.line), span)
    return list(by_line.values())[1:]
