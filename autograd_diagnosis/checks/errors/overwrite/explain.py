"""Builds the finding for an overwritten tensor."""

from collections.abc import Sequence

from autograd_diagnosis.checks.errors.overwrite.help import help_for_write, what_was_overwritten
from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.explain.nodes import describe
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.saved_tensors import Saved, Write
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.check import Check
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
) -> Diagnosis:
    """The op at `forward` needs `saved`, and the first of `writes` is the cause."""
    spans, first, tensor = check.spans, writes[0], saved()
    facts = [] if tensor is None else [describe(tensor)]
    facts += [] if version is None else [f"version {version}"]
    others = [spans.span(forward, Role.FORWARD, f"saved here: {', '.join(facts)}".rstrip(": "))]
    after = f"after {op_named(forward.op).spoken} saved it for backward"
    storage = None if tensor is None else check.state.known_storage(tensor)
    alias = storage.alias if storage is not None and kind is Kind.SILENT_WRITE else None

    if first.seen:
        writer, label = first.site, "overwritten here"
        others += _later_writes(spans, writes)
        name = "" if tensor is None else _name(check, tensor)
        message = f"{what_was_overwritten(spans, writer, name)} {after}"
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
        help=help,
        notes=notes,
        others=others,
        uncertain=not first.seen,
    )
    diagnosis.writer = Stack(writer)
    return diagnosis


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
