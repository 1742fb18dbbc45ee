"""Words a finding about a NaN or inf."""

from autograd_diagnosis.checks.errors.non_finite.help import help_for
from autograd_diagnosis.checks.errors.non_finite.taint import (
    Origin,
    Source,
    Taints,
    likeliest_first,
)
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.nodes import backward_span, when_called, with_node
from autograd_diagnosis.explain.onset import explain_onset
from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.batch_rows import BatchRows
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.ops import op_named


def explain_taints(check: Check, taints: Taints, victim: str, site: Site | None) -> Diagnosis:
    """`victim` is what the value has reached, at `site`."""
    spans = check.spans
    taint, *others = likeliest_first(taints)
    origin = taint.origin
    steps = [_step(spans, feeder, "fed by") for feeder in taint.fed_by]
    if taint.became_nan_at is not None:
        steps.append(_step(spans, taint.became_nan_at, "then"))
    rivals = [
        _step(spans, other.origin, "or")
        for other in others
        if not other.is_deliberate
        and other.is_nan == taint.is_nan
        and not spans.is_same_line(other.origin.site, origin.site)
    ]

    notes = []
    if site is not None and site.op in ("backward", "grad"):
        steps.append(backward_span(spans, site))
        finite = "the loss was finite; " if origin.is_gradient and victim != "the loss" else ""
        notes.append(f"{finite}it reached {victim or 'a gradient'} {when_called(spans, site)}")
    elif site is not None:
        notes.append(f"it reached {victim} ({spans.place(site)})")
    doubts = _doubts(origin, taint.is_guess, bool(rivals))
    help = help_for(taint, check.collector)
    onset = explain_onset(check.collector)
    if origin.source in (Source.COMPUTED, Source.BACKWARD) or origin.is_runaway:
        notes += onset.notes
        # An op that fails at modest values needs its own fix, whatever has grown.
        help = (origin.is_runaway and onset.help) or help
    clues = check.collector.clues
    if origin.source is Source.UNSEEN and (weight := clues.spoilt_weight):
        notes.append(f"`{weight}` was not finite before this step, though the gradients were")
        help = "the last update or code between the steps wrote it: trace those with `--from-step`"
    elif origin.source is Source.UNSEEN and clues.reason_not_replayable:
        notes.append(clues.reason_not_replayable)
        help = "trace the whole step in a new run, with `--from-step`"
    is_in_one_row = bool(origin.index) and origin.bad_rows == 1
    if is_in_one_row and BatchRows in check.context.handlers and not origin.is_runaway:
        row = check.context.check(BatchRows).row_of_batch(origin.site, origin.index[0], origin.rows)
        notes += [f"one row is to blame: {row}"] if row else []

    message = _what_happened(origin)
    if victim:
        as_nan = " as nan" if taint.is_nan and not origin.is_nan else ""
        message += f", and it reached {victim}{as_nan}"
    diagnosis = check.diagnose(
        Kind.NAN_GRADIENT if origin.is_gradient else Kind.NAN_FORWARD,
        message,
        origin.site,
        origin.equation,
        help=help,
        notes=[*notes, *doubts],
        others=[*steps, *rivals],
        uncertain=bool(doubts),
    )
    diagnosis.finding = with_node(spans, diagnosis.finding, origin.node, origin.record)
    diagnosis.values = origin.locals.values if origin.locals else {}
    return diagnosis


def _doubts(origin: Origin, is_guess: bool, has_rivals: bool) -> list[str]:
    doubts = []
    if has_rivals:
        doubts.append("several origins could explain it, so the cause is uncertain")
    if is_guess:
        doubts.append("values cannot be followed through Python: this is the last NaN to leave")
    if origin.source in (Source.UNSEEN, Source.NUMBER):
        doubts.append("where the value was made was not seen: this line is the first sign of it")
    if origin.source is Source.REMOTE:
        doubts.append("no rank saw an op make it: this line is the first sign of it on this rank")
    if origin.source is Source.BACKWARD and origin.record is None:
        doubts.append(
            f"the forward op of {origin.node} ran with detection off"
            if origin.node
            else "no backward function made it: a sum of gradients overflowed, or a hook made it"
        )
    return doubts


def _what_happened(origin: Origin) -> str:
    op, value = op_named(origin.site.op).spoken, origin.value
    match origin.source:
        case Source.BACKWARD if not origin.node:
            return f"{origin.formula} overflowed to {value}"
        case Source.BACKWARD:
            return f"the backward of {op if origin.record else origin.node} made {value}"
        case Source.LITERAL:
            return f"{op} wrote {value}"
        case Source.REMOTE if not origin.is_first_sight:
            return f"{value} appeared when the ranks combined their values"
        case Source.UNSEEN | Source.REMOTE if origin.site.op == "step":
            return f"{value} was there before the optimizer's step"
        case Source.UNSEEN | Source.REMOTE:
            return f"{value} was there already when {op} ran"
        case Source.NUMBER:
            return f"{op} was given {value} as a Python number"
        case Source.DATA:
            return f"{value} came in with the data"
        case Source.UNINITIALISED:
            return f"{op} left uninitialised memory that holds {value}"
    return f"{'the optimizer' if origin.site.op == 'step' else op} made {value}"


def _step(spans: Spans, origin: Origin, word: str) -> Span:
    return spans.span(origin.site, Role.STEP, f"{word} {origin.equation}")
