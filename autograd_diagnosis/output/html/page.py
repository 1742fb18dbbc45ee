"""Puts the page together: an entry for each cause, and one for each history."""

import base64
import functools
import gzip
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

import jinja2
from markupsafe import Markup

from autograd_diagnosis.history.history import History
from autograd_diagnosis.history.verdicts import Verdict
from autograd_diagnosis.model.finding import Finding, by_cause
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output.description import with_arrows
from autograd_diagnosis.output.html import charts, drawing, source
from autograd_diagnosis.output.html.training import Training
from autograd_diagnosis.output.summary import closing_line, unwatched_in
from autograd_diagnosis.output.text import printable

MAX_PLAIN = 20  # Later entries are compressed, and are unpacked when they are opened.
MAX_HISTORIES = 100
MAX_BYTES_OF_HISTORIES = 3_000_000


@dataclass
class FindingGroup:
    """The findings of one cause, of which the first is shown."""

    id: str
    findings: list[Finding]
    runs: list[Training] = field(default_factory=list)

    @property
    def finding(self) -> Finding:
        return self.findings[0]

    @property
    def tests(self) -> list[str]:
        return list(dict.fromkeys(each.test for each in self.findings if each.test))

    @property
    def ranks(self) -> list[int]:
        return sorted({each.rank for each in self.findings if each.rank is not None})


def render_page(
    findings: Iterable[Finding],
    root: Path,
    histories: Iterable[History] = (),
    summaries: Sequence[RunSummary] = (),
) -> str:
    """Return a whole HTML document. Paths in it are relative to `root` where they lie inside."""
    causes = [FindingGroup(f"finding-{n}", group) for n, group in enumerate(by_cause(findings), 1)]
    owner = next((each.owner for each in summaries), None) or "Training"
    all_runs = _runs(list(histories), causes, owner)
    templates = _templates()
    place = functools.cache(functools.partial(source.shown_path, root=root))

    runs: list[Training] = []
    bodies, size = {}, 0
    for run in all_runs[:MAX_HISTORIES]:
        body = templates.get_template("history.html").render(run=run, shown=place)
        bodies[run.id] = _embedded(body, is_plain=len(runs) < MAX_PLAIN // 4)
        runs.append(run)
        size += len(bodies[run.id])
        if size > MAX_BYTES_OF_HISTORIES:
            break
    for position, cause in enumerate(causes):
        cause.runs = [run for run in cause.runs if run.id in bodies]
        body = templates.get_template("finding.html").render(cause=cause, shown=place)
        bodies[cause.id] = _embedded(body, is_plain=position < MAX_PLAIN)

    script = _asset("page.js")
    return templates.get_template("page.html").render(
        causes=causes,
        runs=runs,
        dead=[(run, faults) for run in runs if (faults := run.faults(Verdict.DEAD))],
        watched=closing_line([each.finding for each in causes], summaries) if summaries else "",
        unwatched=unwatched_in(summaries),
        runs_left_out=len(all_runs) - len(runs),
        bodies=bodies,
        shown=place,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _runs(
    histories: Sequence[History], causes: Sequence[FindingGroup], owner: str
) -> list[Training]:
    """Link histories and causes. Those with a finding, an onset or a dead layer come first."""
    runs = [Training(f"timeline-{n}", each, owner) for n, each in enumerate(histories, 1)]
    by_test: dict[str | None, list[Training]] = {}
    for run in runs:
        by_test.setdefault(run.history.test, []).append(run)
    for cause in causes:
        for test, finding in {each.test: each for each in cause.findings}.items():
            for run in by_test.get(test, ()):
                run.causes.append((cause.id, finding))
                cause.runs.append(run)
    return sorted(runs, key=lambda x: (not x.causes, x.onset is None, not x.faults(Verdict.DEAD)))


def _embedded(body: str, is_plain: bool) -> Markup:
    if is_plain:
        return Markup(body)
    packed = base64.b64encode(gzip.compress(body.encode(), mtime=0)).decode()
    return Markup('<p data-packed="{}">This entry needs JavaScript.</p>').format(packed)


def _asset(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _as_text(value: object) -> object:
    """Spell out control characters and lone surrogates, as the terminal's text does."""
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if is_plain and not str(value).isprintable() else value


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=_count, number=charts.number, prose=source.prose, arrows=with_arrows
    )
    environment.globals.update(
        excerpts=source.excerpts,
        stacks=source.stacks,
        highlight=source.highlight,
        line_of=source.line_of,
        draw=drawing.draw,
    )
    return environment
