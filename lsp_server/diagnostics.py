"""Markers as the protocol's diagnostics."""

import re
from collections import defaultdict
from collections.abc import Iterable

from lsprotocol import types

from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output.text import printable

from .markers import Marker, MarkerState, Place

SOURCE = "autograd"
_DEFAULT_LABELS = {
    Role.CAUSE: "the cause",
    Role.FORWARD: "the forward op",
    Role.STEP: "a step",
    Role.BACKWARD: "the backward call",
}


def by_uri(markers: list[Marker]) -> dict[str, list[types.Diagnostic]]:
    diagnostics = defaultdict(list)
    taken = set()
    for marker in markers:
        diagnostics[marker.cause.document.uri].append(of_cause(marker))
        taken.add((marker.cause.document.uri, marker.cause.start, marker.cause.end))
    for marker in markers:
        for place in marker.marked_places[1:]:
            if (where := (place.document.uri, place.start, place.end)) not in taken:
                taken.add(where)
                diagnostics[place.document.uri].append(_of_other(marker, place))
    return dict(diagnostics)


def of_cause(marker: Marker) -> types.Diagnostic:
    message = printable(marker.finding.message)
    if has_values(marker.cause):
        message += f": {label(marker.cause)}"
    if (count := len(set(marker.tests))) > 1:
        message += f" ({count} tests)"
    if remark := state_remark(marker):
        message = f"{remark}: {message}"
    return types.Diagnostic(
        range=marker.cause.range,
        message=message,
        severity=_severity(marker),
        code=printable(marker.finding.kind),
        source=SOURCE,
        related_information=_related(marker.others if marker.state is MarkerState.FOUND else []),
    )


def state_remark(marker: Marker) -> str:
    if marker.state is MarkerState.EDITED:
        return "edited, and awaits a run"
    if marker.state is MarkerState.IGNORED:
        return (
            "ignored, but the code will still fail"
            if marker.fails_if_ignored
            else "ignored from the next run on"
        )
    return ""


def has_values(place: Place) -> bool:
    """Tell a label such as "log(0.0) = -inf" from one that only points, as "overwritten here"."""
    return bool(re.search(r"[\d=]", label(place)))


def label(place: Place) -> str:
    module = f" (in {place.span.module})" if place.span.module else ""
    return printable((place.span.label or _DEFAULT_LABELS[place.span.role]) + module)


def _severity(marker: Marker) -> types.DiagnosticSeverity:
    if marker.state is not MarkerState.FOUND:
        return types.DiagnosticSeverity.Information
    if marker.is_static or marker.finding.severity is Severity.WARNING:
        return types.DiagnosticSeverity.Warning
    return types.DiagnosticSeverity.Error


def _of_other(marker: Marker, place: Place) -> types.Diagnostic:
    return types.Diagnostic(
        range=place.range,
        message=label(place),
        # Editors leave hints out of their list of problems, which has this span under its cause.
        severity=types.DiagnosticSeverity.Hint,
        code=printable(marker.finding.kind),
        source=SOURCE,
        related_information=_related([marker.cause]),
    )


def _related(places: Iterable[Place]) -> list[types.DiagnosticRelatedInformation]:
    return [
        types.DiagnosticRelatedInformation(
            types.Location(place.document.uri, place.range), label(place)
        )
        for place in places
    ]
