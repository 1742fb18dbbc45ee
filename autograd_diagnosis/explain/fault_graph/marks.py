"""Finds a finding's spans in a sketch, adds those that made no node, and picks the path."""

import re
from collections import Counter

from autograd_diagnosis.explain.fault_graph.sketch import Sketch, Vertex, way_back
from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.graph import EdgeType, NodeType
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.cuts import Cut, Cuts, leaves_behind
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.handler import Recorder
from autograd_diagnosis.trace.tables import Period

MAX_OTHER_SPANS = 4
MAX_NAMED_WEIGHTS = 2
_OVERWRITES = (Kind.INPLACE_CONFLICT, Kind.SILENT_WRITE)
_CUTS = (Kind.BROKEN_GRAPH, Kind.NO_GRADIENT)
_AFTER_BACKWARD = (Kind.STALE_GRADIENT, Kind.LOST_GRADIENT, Kind.LOST_UPDATE, Kind.GRAPH_GROWTH)

Place = tuple[str, tuple[int, int], tuple[int, int]]


class Marker:
    """Marks one finding in one sketch."""

    def __init__(
        self, check: Recorder, sketch: Sketch, finding: Finding, end: Vertex | None
    ) -> None:
        """`end` is the backward call or the refused op, where there is one."""
        self._check = check
        self._sketch = sketch
        self._finding = finding
        self._end = end
        self._places: dict[tuple[int, ...], Place] = {}

    def mark(self, site: Site, running: Vertex | None) -> list[list[Vertex]]:
        """Return the ways to highlight. The cause is at `site`, and `running` has failed."""
        sketch, finding = self._sketch, self._finding
        is_overwrite = finding.kind in _OVERWRITES
        cause = next((each for each in sketch.vertices if each.site is site), None)
        if cause is None and not is_overwrite:
            cause = self._later_run(site)
        cause = cause or sketch.add_call(site)
        cause.role, cause.label = Role.CAUSE, finding.cause.label
        others = self._mark_other_spans(running)
        weights = self._mark_named_weights()

        cut = self._check.context.check(Cuts).cut_at(site) if finding.kind in _CUTS else None
        if cut is not None and cause.type is NodeType.CALL:
            self._add_cut(cut, cause, others)
            weights = self._mark_named_weights()
        elif is_overwrite and running is not None and running is not cause:
            sketch.overwrite = cause, running
        elif cause.type is NodeType.CALL and cause is not self._end:
            self._attach(cause, [*others, *weights])

        ways = []
        if finding.kind is Kind.NAN_GRADIENT or finding.kind in _CUTS:
            # The harm goes back from the cause to the weights.
            way = way_back(cause, weights.__contains__)
            ways.append(way or way_back(cause, lambda each: each.type is NodeType.LEAF))
        if finding.kind in _AFTER_BACKWARD:
            way = way_back(cause, weights.__contains__)
            ways.append(way or way_back(cause, lambda each: each is self._end))
        if self._end is not None and finding.kind is not Kind.NAN_GRADIENT:
            ways.append(way_back(self._end, lambda each: each is cause))
        for other in others:
            ways.append(_way_between(cause, other) or self._way_from_end(other))
        return [way for way in ways if way]

    def _mark_other_spans(self, running: Vertex | None) -> list[Vertex]:
        marked: list[Vertex] = []
        for span in self._finding.spans:
            if span.role in (Role.FORWARD, Role.STEP) and len(marked) < MAX_OTHER_SPANS:
                is_running = running is not None and self._is_at(running, span)
                vertex = running if is_running else self._find(span, running)
                if vertex is not None and not vertex.role:
                    vertex.role, vertex.label = span.role, span.label
                    marked.append(vertex)
        if running is not None and not running.role:
            running.role, running.label = Role.FORWARD, "backward had got this far"
            marked.append(running)
        return marked

    def _mark_named_weights(self) -> list[Vertex]:
        text = " ".join([self._finding.message, *self._finding.notes])
        words = set(re.findall(r"\w+(?:\.\w+)*", text))
        path_of = self._check.state.sites.modules.path
        leaves = [each for each in self._sketch.vertices if each.leaf is not None]
        named = [each for each in leaves if path_of(each.leaf) in words]
        # Two modules may each have a weight of that name, and then it tells nothing by itself.
        if self._finding.kind is Kind.UNTRAINED_PARAMETER:
            named = [
                each for each in named if not self._check.state.leaf(each.leaf).is_in_optimizer
            ]
        else:
            counts = Counter(path_of(each.leaf) for each in named)
            named = [each for each in named if counts[path_of(each.leaf)] == 1]
        del named[MAX_NAMED_WEIGHTS:]
        for vertex in named:
            vertex.role = vertex.role or "named"
        return named

    def _add_cut(self, cut: Cut, cause: Vertex, others: list[Vertex]) -> None:
        """The nodes behind a cut are mostly gone, but its last op and its leaves are known."""
        sketch, check = self._sketch, self._check
        tensors = [leaf.tensor for leaf in leaves_behind(cut) if leaf.tensor is not None]
        tensors.sort(key=check.state.sites.modules.path)
        leaves = [sketch.add_leaf(tensor) for tensor in tensors]
        if cut.sources:
            source = sketch.add_call(cut.sources[0].site, NodeType.OP)
            if source.node is None:
                source.inputs.update(dict.fromkeys(leaves, EdgeType.INDIRECT))
            cause.inputs[source] = EdgeType.CUT
        else:
            cause.inputs.update(dict.fromkeys(leaves, EdgeType.CUT))

        marks_at = check.context.check(Cuts).marks_at
        readers = [
            vertex
            for vertex in sketch.vertices
            if vertex.node is not None
            and any(mark.cut is cut for mark in marks_at(check.engine.record(vertex.node)))
        ]
        for reader in [*readers, *others, self._end]:
            # In a loop, an earlier turn's reader lies behind the cut.
            if reader is not None and not way_back(cause, {reader}.__contains__):
                reader.inputs[cause] = EdgeType.INDIRECT
                break

    def _attach(self, cause: Vertex, concerned: list[Vertex]) -> None:
        """Link a cause that is outside the graph to the part of the graph that it concerns."""
        end = self._end
        if end is not None and self._finding.kind in _AFTER_BACKWARD:
            cause.inputs[end] = EdgeType.INDIRECT
        elif concerned:
            concerned[0].inputs[cause] = EdgeType.INDIRECT
        elif end is not None:
            end.inputs[cause] = EdgeType.INDIRECT

    def _way_from_end(self, vertex: Vertex) -> list[Vertex]:
        return [] if self._end is None else way_back(self._end, lambda each: each is vertex)

    def _find(self, span: Span, running: Vertex | None) -> Vertex | None:
        """Of the runs of a line, take the latest in the forward pass of the node that failed."""
        found = [each for each in self._sketch.vertices if self._is_at(each, span)]
        period = None if running is None else self._period(running)
        in_period = [each for each in found if self._period(each) is period]
        return next(iter(in_period or found), None)

    def _period(self, vertex: Vertex) -> Period | None:
        record = None if vertex.node is None else self._check.engine.record(vertex.node)
        return None if record is None else record.period

    def _is_at(self, vertex: Vertex, span: Span) -> bool:
        place = span.path, (span.line, span.column), (span.end_line, span.end_column)
        site = vertex.site
        return site is not None and site.module == span.module and self._place(site) == place

    def _later_run(self, site: Site) -> Vertex | None:
        """A warning's site may be from an earlier step. Find the same op in this graph."""
        same = {
            each: each.site
            for each in self._sketch.vertices
            if each.site and each.site.op == site.op and self._place(each.site) == self._place(site)
        }
        return max(same, key=lambda each: same[each].key == site.key, default=None)

    def _place(self, site: Site) -> Place:
        key = site.key
        if key not in self._places:
            location = self._check.spans.locate(site)
            self._places[key] = location.path, location.start, location.end
        return self._places[key]


def _way_between(first: Vertex, second: Vertex) -> list[Vertex]:
    return way_back(first, {second}.__contains__) or way_back(second, {first}.__contains__)
