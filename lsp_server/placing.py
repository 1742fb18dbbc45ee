"""Locates findings in the current text, and merges those with one cause into one marker."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.source.ignores import ignored_kinds

from .fixes.applied import is_fixed_elsewhere
from .markers import Marker, MarkerState, Place
from .runs import Baseline, StoredRun
from .sources import Document, Sources
from .targets import Test
from .tracking import code_of, follow_span, line_in_place_of, outline


class _ByLine:
    """Markers, by the lines of their causes."""

    def __init__(self, markers: Iterable[Marker]) -> None:
        self._markers: dict[tuple[str, int], list[Marker]] = {}
        for marker in markers:
            for line in marker.cause.lines:
                self._markers.setdefault((marker.cause.document.path, line), []).append(marker)

    def at(self, place: Place) -> Iterator[Marker]:
        for line in place.lines:
            yield from self._markers.get((place.document.path, line), ())


def prediction(document: Document, findings: list[Finding]) -> StoredRun:
    """The static check's findings, which follow later edits just as a run's do."""
    baselines = {document.path: Baseline(document.path, document.text)}
    return StoredRun(Path(document.path).parent, findings, baselines)


def place_markers(
    newest_first: Iterable[StoredRun], predictions: Iterable[StoredRun], sources: Sources
) -> list[Marker]:
    observed = _observed(newest_first, sources)
    found = _ByLine(marker for marker in observed if marker.state is MarkerState.FOUND)
    # A run since the edit has already found the fault again.
    markers = [
        marker
        for marker in observed
        if marker.state is MarkerState.FOUND
        or not any(_is_same_kind(marker, each) for each in found.at(marker.cause))
    ]
    for run in predictions:
        for marker in _markers(run, sources, is_static=True):
            if same := _with_the_same_cause(marker, found):
                same.static_markers.append(marker)
                if not any(_overlap(marker.cause, each) for each in same.marked_places):
                    same.others.append(marker.cause)
            else:
                markers.append(marker)
    return markers


def _observed(newest_first: Iterable[StoredRun], sources: Sources) -> list[Marker]:
    by_cause: dict[object, Marker] = {}
    for run in newest_first:
        if run.script and run.script.path and not sources.exists(run.script.path):
            continue
        for marker in _markers(run, sources, is_static=False):
            test = Test(run.root, marker.finding.test) if marker.finding.test else None
            if test and not _exists(test, run, sources):
                continue
            cause = marker.cause
            where = cause.document.path, cause.start, cause.end
            first = by_cause.setdefault((marker.finding.kind, marker.state, where), marker)
            if test:
                first.tests.append(test)
            elif run.script:
                first.scripts.append(run.script)
    return list(by_cause.values())


def _markers(run: StoredRun, sources: Sources, is_static: bool) -> Iterator[Marker]:
    def texts(span: Span) -> tuple[str, Document] | None:
        baseline = run.baselines[span.path]
        document = sources.buffers.get(baseline.path) if is_static else sources.get(baseline.path)
        return (baseline.text, document) if document and baseline.text is not None else None

    def place(span: Span) -> Place | None:
        known = texts(span)
        moved = known and follow_span(span, known[0], known[1].text)
        return Place(known[1], moved) if known and moved else None

    for finding in run.findings:
        if not (known := texts(finding.cause)):
            continue
        then, document = known
        others = [place(span) for span in finding.spans if span.role is not Role.CAUSE]
        if cause := place(finding.cause):
            state = MarkerState.FOUND if is_static else _state(finding, cause, then)
        elif is_static or finding.cause.end_line > len(outline(then).lines):
            continue
        else:
            cause, state = _in_place_of(finding.cause, then, document), MarkerState.EDITED
        yield Marker(finding, cause, list(filter(None, others)), run, is_static, state)


def _state(finding: Finding, cause: Place, then: str) -> MarkerState:
    document = cause.document
    if document.text == then:
        return MarkerState.FOUND
    if finding.kind in ignored_kinds(document.lines[line - 1] for line in cause.lines)[0]:
        return MarkerState.IGNORED
    is_fixed = is_fixed_elsewhere(finding, then, document.text, cause.span.line)
    return MarkerState.EDITED if is_fixed else MarkerState.FOUND


def _in_place_of(span: Span, then: str, document: Document) -> Place:
    line = line_in_place_of(span.line, then, document.text)
    code = code_of(document.lines[line - 1])
    start, end = len(code) - len(code.lstrip()) + 1, len(code) + 1
    moved = dataclasses.replace(span, line=line, column=start, end_line=line, end_column=end)
    return Place(document, moved)


def _with_the_same_cause(static: Marker, found: _ByLine) -> Marker | None:
    """A run may blame another line of the same fault, as the step for a missing `zero_grad()`."""
    steps = (place for place in static.others if place.span.role is Role.STEP)
    at_steps = (each for step in steps for each in found.at(step) if _is_same_kind(static, each))
    return next(found.at(static.cause), None) or next(at_steps, None)


def _is_same_kind(one: Marker, other: Marker) -> bool:
    return one.finding.kind == other.finding.kind


def _overlap(one: Place, other: Place) -> bool:
    is_same_file = one.document.path == other.document.path
    return is_same_file and one.start[0] <= other.end[0] and other.start[0] <= one.end[0]


def _exists(test: Test, run: StoredRun, sources: Sources) -> bool:
    baseline = run.baselines[test.path]
    document = sources.get(baseline.path)
    return document is not None and test.exists(baseline.text, document.text)
