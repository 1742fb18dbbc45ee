"""The loss terms of the last runs: as inlay hints on their lines, and in their description."""

from collections.abc import Iterable

from lsprotocol import types

from autograd_diagnosis.model.finding import Role, Span
from autograd_diagnosis.model.run import RunSummary, TermSummary
from autograd_diagnosis.output import description
from autograd_diagnosis.output.text import printable

from .runs import StoredRun
from .sources import Document
from .tracking import code_of, follow_span

MAX_DESCRIBED_RUNS = 20
MAX_HINTS_ON_A_LINE = 4


def inlay_hints(newest_first: Iterable[StoredRun], document: Document) -> list[types.InlayHint]:
    """A line has the terms of the newest run that reached it, until the line is edited."""
    hints: dict[int, list[types.InlayHint]] = {}
    for run in newest_first:
        for line, terms in _terms_by_line(run, document).items():
            if line not in hints and run.summary is not None:
                hints[line] = _hints_of_line(terms[:MAX_HINTS_ON_A_LINE], run.summary, document)
    return [hint for line in sorted(hints) for hint in hints[line]]


def description_for(newest_first: Iterable[StoredRun], path: str) -> str | None:
    """Describe the runs that have a file as their script, test or loss, or else the newest."""
    described = [run for run in newest_first if run.summary and run.summary.description]
    related = [run for run in described if any(x.path == path for x in run.baselines.values())]
    runs = (related or described)[:MAX_DESCRIBED_RUNS]
    return "\n".join(f"{description.render(run.summary)}\n" for run in runs if run.summary) or None


def _terms_by_line(run: StoredRun, document: Document) -> dict[int, list[tuple[TermSummary, Span]]]:
    found: dict[int, list[tuple[TermSummary, Span]]] = {}
    for term in run.summary.terms if run.summary else ():
        baseline = run.baselines[term.path]
        if baseline.path != document.path or not baseline.text or not term.lines or term.line < 1:
            continue
        end = term.line + len(term.lines) - 1, max(term.end_column, 1)
        ran = Span(Role.STEP, term.path, term.line, 1, *end, source=term.lines)
        if now := follow_span(ran, baseline.text, document.text):
            found.setdefault(now.line, []).append((term, now))
    return found


def _hints_of_line(
    terms: list[tuple[TermSummary, Span]], run: RunSummary, document: Document
) -> list[types.InlayHint]:
    """A line's only term has its hint at the end. Several have theirs each after its expression."""
    ends = {(span.end_line, span.end_column) for _, span in terms}
    has_several_optimizers = len({term.optimizer for term, _ in terms}) > 1
    hints = []
    for term, span in terms:
        end = span.end_line, span.end_column
        if len(ends) == 1:
            end = span.line, len(code_of(document.lines[span.line - 1])) + 1
        label = description.term_in_brief(term)
        if run.traced_steps < run.steps and term.weight:
            label += f" in {run.traced_steps} traced steps"
        hint = types.InlayHint(
            document.range(end, end).start,
            printable(f"{term.optimizer}: {label}" if has_several_optimizers else label),
            tooltip=printable(_tooltip(term, run)),
            padding_left=True,
        )
        hints.append(hint)
    return hints


def _tooltip(term: TermSummary, run: RunSummary) -> str:
    if term.weight is None:
        return f"In the last run of {run.owner}, no backward pass reached {term.source}."
    return (
        f"In the last run of {run.owner}: the weight of {term.source} in the loss, "
        "and its value in the first step and in the last."
    )
