"""Gives each finding the graph around its fault, read from the nodes that are still alive."""

import contextlib
import weakref
from dataclasses import replace

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.fault_graph.folding import fold
from autograd_diagnosis.explain.fault_graph.marks import Marker
from autograd_diagnosis.explain.fault_graph.sketch import Sketch, Vertex
from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.graph import EdgeType, Graph, GraphNode
from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.errors import EngineError
from autograd_diagnosis.trace.events import Backward, Call
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.names import leaf_name
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.tables import WeakTable

MAX_TEXT = 240


class FaultGraphs(Recorder):
    """Takes one graph for each cause, however often its finding is worded."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._graphs: dict[object, Graph | None] = {}
        # No loss was alive when these warnings were worded, so they wait for the next pass.
        self._waiting: dict[object, tuple[Diagnosis, Site]] = {}
        self._roots: WeakTable[None] = WeakTable()  # Those of the latest pass.
        self._backward_site: Site | None = None
        self._failed_call: weakref.ref[Call] | None = None

    def op_failed(self, call: Call, error: EngineError) -> None:
        self._failed_call = weakref.ref(call)

    def backward_started(self, backward: Backward) -> None:
        if backward.outer is not None:
            return
        self._failed_call = None
        self._backward_site = Site(backward.site.op, backward.site.stack)
        self._roots.clear()
        for root in backward.roots:
            self._roots.put(root, None)
        while self._waiting:
            key, (diagnosis, site) = self._waiting.popitem()
            self._graphs[key] = self._take(diagnosis.finding, site)
            diagnosis.finding = replace(diagnosis.finding, graph=self._graphs[key])

    def diagnosed(self, diagnosis: Diagnosis) -> None:
        finding, site = diagnosis.finding, diagnosis.stack.site
        key = finding.identity, tuple((span.path, span.line) for span in finding.spans)
        if key not in self._graphs:
            self._graphs[key] = None  # If taking it fails, that is not tried again.
            self._graphs[key] = self._take(finding, site)
            if not self._roots and finding.kind.severity is Severity.WARNING:
                self._waiting[key] = diagnosis, site
        diagnosis.finding = replace(finding, graph=self._graphs[key])

    def _take(self, finding: Finding, site: Site) -> Graph | None:
        sketch = Sketch(self.state)
        try:
            end = self._add_end(sketch)
            backward = self.state.thread.backward
            node = None if backward is None or backward.is_over else backward.node
            running = None if node is None else sketch.add_node(node)
            ways = Marker(self, sketch, finding, end).mark(site, running)
            graph = fold(sketch, ways, self._describe)
        finally:
            # Without their links, the vertices let go of the nodes at once and without recursion.
            for vertex in sketch.vertices:
                vertex.inputs.clear()
        return graph if graph.edges else None

    def _add_end(self, sketch: Sketch) -> Vertex | None:
        """Add the call at which the program stands, with the graph behind its tensors."""
        call = None if self._failed_call is None else self._failed_call()
        backward = self.state.thread.backward
        tensors: list[Tensor]
        if call is not None:
            site, tensors, label = call.site, call.operands, "this call failed"
        elif backward is not None and not backward.is_over:
            site, tensors, label = backward.site, backward.roots, ""
        elif self._backward_site is not None:
            site, tensors, label = self._backward_site, [t for t, _ in self._roots.pairs()], ""
        else:
            return None
        end = sketch.add_call(site)
        end.role, end.label = Role.BACKWARD if call is None else Role.FORWARD, label
        for vertex in filter(None, map(sketch.add_tensor, tensors)):
            end.inputs[vertex] = EdgeType.FLOW
        return end

    def _describe(self, vertex: Vertex) -> GraphNode:
        site = vertex.site
        if vertex.leaf is not None:
            name = leaf_name(self.state, self.spans, vertex.leaf) or "leaf"
        elif site is not None:
            name = op_named(site.op).spoken
        else:
            name = "op" if vertex.node is None else vertex.node.name().rpartition("::")[2]
        node = GraphNode(
            vertex.type, name, _shape(vertex), role=str(vertex.role), label=vertex.label
        )
        if site is None:
            return node
        location = self.spans.locate(site)
        line, column = location.start
        expression = location.expression
        return replace(
            node,
            expression="" if expression is None else location.text(expression)[:MAX_TEXT],
            path=location.path,
            line=line,
            column=column,
            source="".join(location.lines[line - 1 : line])[:MAX_TEXT],
            module=site.module,
            by_library=not self.spans.is_direct(site),
        )


def _shape(vertex: Vertex) -> str:
    # A nested tensor has no shape, and another engine's nodes may not know their results'.
    with contextlib.suppress(AttributeError, IndexError, RuntimeError):
        if vertex.leaf is not None:
            return str(list(vertex.leaf.shape))
        if vertex.node is not None:
            return str(list(vertex.node._input_metadata[0].shape))
    return ""
