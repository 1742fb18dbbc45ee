"""Turns the first difference of two runs into a finding, with the other run's line beside it."""

import os
from dataclasses import replace

from autograd_diagnosis.compare.difference import Difference, Spot, spoken
from autograd_diagnosis.compare.recording import Line, Recorded, Run
from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.explain.fault_graph.check import MAX_TEXT
from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.graph import EdgeType, Graph, GraphEdge, GraphNode, NodeType
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans

_MAX_OPERANDS = 4
_MAX_WAY = 8  # A longer way to the loss is folded.


def diagnose_difference(
    difference: Difference, expected: Run, actual: Recorded, spans: Spans
) -> Diagnosis:
    """A run of another process has no sites, and so its finding has no stack."""
    cause = difference.cause
    site = actual.sites[cause.place] if actual.sites else Site("", [])
    first, *library = _spans_at(actual.run, cause, spans)
    found = [replace(first, role=Role.CAUSE, stack=spans.stack(site)), *library]
    related = (_spans_at(actual.run, each, spans)[0] for each in difference.related)
    found += [each for each in related if _extent(each) != _extent(first)]
    if difference.other is not None:
        others = _spans_at(expected, difference.other, spans)
        found += [replace(each, in_other_run=True) for each in others]
    notes = list(difference.notes)
    if difference.step > 1:
        notes.append(f"this is step {difference.step}; until then, the runs are the same")
    finding = Finding(
        difference.kind,
        difference.message,
        difference.help,
        tuple(found),
        tuple(notes),
        uncertain=difference.is_uncertain,
        engine=actual.run.engine,
        step=difference.step,
        graph=None if cause.value is None else _graph(actual.run, cause.value, cause.label, spans),
    )
    stack = None if cause.value is None else actual.stacks.get(cause.value)
    return Diagnosis(finding, stack or Stack(site))


def _spans_at(run: Run, spot: Spot, spans: Spans) -> list[Span]:
    """Return the user's line, and then that of a library which makes the call for it."""
    place = run.places[spot.place]
    found = [replace(_span(place.line, spot.label, spans), module=place.module)]
    if place.library is not None:
        found.append(_span(place.library, "the library runs it here", spans))
    return found


def _span(line: Line, label: str, spans: Spans) -> Span:
    is_file = not line.path.startswith("<")
    path = os.path.normpath(spans.root / line.path) if is_file else line.path
    extent = (*line.start, *max(line.start, line.end))
    return Span(Role.STEP, path, *extent, label, function=line.function, source=line.source)


def _graph(run: Run, cause: int, label: str, spans: Spans) -> Graph | None:
    """Draw the cause with its operands, and its way to the loss."""
    way = _way_to_a_loss(run, cause)
    operands = list(dict.fromkeys(run.values[cause].operands))[:_MAX_OPERANDS]
    nodes = [_node(run, each, spans) for each in operands]
    on_way = [replace(_node(run, each, spans), on_path=True) for each in way]
    on_way[0] = replace(on_way[0], role=Role.CAUSE.value, label=label)
    if len(way) > _MAX_WAY:
        on_way[3:-2] = [GraphNode(NodeType.FOLD, f"{len(way) - 5} ops", on_path=True)]
    into_cause = EdgeType.CUT if run.values[cause].is_cut else EdgeType.FLOW
    first, end = len(nodes), len(nodes) + len(on_way)
    edges = [GraphEdge(each, first, into_cause) for each in range(first)]
    edges += [GraphEdge(each, each + 1, on_path=True) for each in range(first, end - 1)]
    return Graph((*nodes, *on_way), tuple(edges)) if edges else None


def _way_to_a_loss(run: Run, start: int) -> list[int]:
    """Return only `start` where it leads to no loss, as an update does."""
    losses = {loss for step in run.steps for loss in step.losses}
    came_from = {start: start}
    way = [start]
    for index in range(start, len(run.values)):
        if reached := [each for each in run.values[index].operands if each in came_from]:
            came_from[index] = min(reached)
        if index in came_from and run.values[index].role == "weight" and index != start:
            break
        if index in came_from and index in losses:
            way = [index]
            break
    while way[-1] != start:
        way.append(came_from[way[-1]])
    return way[::-1]


def _node(run: Run, index: int, spans: Spans) -> GraphNode:
    value = run.values[index]
    place = run.places[value.place]
    span = _span(place.line, "", spans)
    source = "".join(span.source[:1])
    end = span.end_column - 1 if span.end_line == span.line else None
    return GraphNode(
        NodeType.LEAF if value.role == "weight" else NodeType.OP,
        value.name or spoken(value.op),
        str(list(value.shape)),
        source[span.column - 1 : end][:MAX_TEXT],
        span.path,
        span.line,
        span.column,
        source[:MAX_TEXT],
        place.module,
        by_library=place.library is not None,
    )


def _extent(span: Span) -> tuple[str, int, int, int, int]:
    return span.path, span.line, span.column, span.end_line, span.end_column
