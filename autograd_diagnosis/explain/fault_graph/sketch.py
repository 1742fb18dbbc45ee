"""Autograd's graph in the user's terms: a vertex for each call, however many nodes it made."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from autograd_diagnosis.model.graph import EdgeType, NodeType
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Node, Tensor
from autograd_diagnosis.trace.graph import nodes_behind, parents_of
from autograd_diagnosis.trace.state import TraceState

MAX_NODES = 500_000  # Of a larger graph, the part that is nearest to the loss is read.


@dataclass(eq=False, slots=True)
class Vertex:
    """A call or a leaf. It holds its node or tensor, so it must not outlive the sketch."""

    type: NodeType
    site: Site | None
    node: Node | None = None
    leaf: Tensor | None = None
    role: str = ""
    label: str = ""
    inputs: "dict[Vertex, EdgeType]" = field(default_factory=dict)


class Sketch:
    """The whole graph behind some tensors, to which calls outside the graph can be added."""

    def __init__(self, state: TraceState) -> None:
        self.vertices: list[Vertex] = []  # Those nearest to the loss come first.
        self.overwrite: tuple[Vertex, Vertex] | None = None  # The write, and the op that saved.
        self._state = state
        self._by_key: dict[object, Vertex] = {}

    def add_tensor(self, tensor: Tensor) -> Vertex | None:
        """Add all that lies behind a tensor, and return its vertex if it has a graph."""
        root = self._state.engine.grad_fn(tensor)
        if root is None:
            return self.add_leaf(tensor) if tensor.requires_grad else None
        for node in itertools.islice(nodes_behind([root]), MAX_NODES):
            vertex = self.add_node(node)
            for parent in map(self.add_node, parents_of(node)):
                if parent is not vertex:
                    vertex.inputs[parent] = EdgeType.FLOW
        return self.add_node(root)

    def add_node(self, node: Node) -> Vertex:
        engine = self._state.engine
        if (record := engine.record(node)) is not None:
            key, site = record.site, record.forward_site
        elif (leaf := engine.leaf(node)) is not None:
            return self.add_leaf(leaf)
        else:
            key, site = node, None
        return self._by_key.get(key) or self._add(key, Vertex(NodeType.OP, site, node))

    def add_leaf(self, tensor: Tensor) -> Vertex:
        if id(tensor) not in self._by_key:
            record = self._state.leaves.find(tensor)
            made = None if record is None else record.made
            self._add(id(tensor), Vertex(NodeType.LEAF, made, leaf=tensor))
        return self._by_key[id(tensor)]

    def add_call(self, site: Site, type: NodeType = NodeType.CALL) -> Vertex:
        return self._by_key.get(site) or self._add(site, Vertex(type, site))

    def _add(self, key: object, vertex: Vertex) -> Vertex:
        self._by_key[key] = vertex
        self.vertices.append(vertex)
        return vertex


def way_back(start: Vertex, is_goal: Callable[[Vertex], bool]) -> list[Vertex]:
    """Return a shortest way from `start` through its inputs to a goal, or [] if there is none."""
    came_from: dict[Vertex, Vertex | None] = {start: None}
    waiting = deque([start])
    while waiting:
        vertex = waiting.popleft()
        if is_goal(vertex):
            way = [vertex]
            while (previous := came_from[way[-1]]) is not None:
                way.append(previous)
            return way[::-1]
        for each in vertex.inputs:
            if each not in came_from:
                came_from[each] = vertex
                waiting.append(each)
    return []


def inputs_first(ends: Iterable[Vertex]) -> list[Vertex]:
    """Return `ends` and all vertices behind them, each after its inputs."""
    ordered: list[Vertex] = []
    seen: set[Vertex] = set()
    waiting = [(vertex, False) for vertex in ends]
    while waiting:
        vertex, has_inputs = waiting.pop()
        if has_inputs:
            ordered.append(vertex)
        elif vertex not in seen:
            seen.add(vertex)
            waiting.append((vertex, True))
            waiting += [(each, False) for each in reversed(vertex.inputs)]
    return ordered
