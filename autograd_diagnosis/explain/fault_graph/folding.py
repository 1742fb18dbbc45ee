"""Reduces a sketch of any size to a few dozen boxes, by folding what is far from the fault."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from autograd_diagnosis.explain.fault_graph.sketch import Sketch, Vertex, inputs_first
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.graph import EdgeType, Graph, GraphEdge, GraphNode, NodeType

SMALL_GRAPH = 9  # One with no more vertices than this is shown whole.
MAX_NEIGHBOURS = 2


def fold(
    sketch: Sketch, ways: Sequence[Sequence[Vertex]], describe: Callable[[Vertex], GraphNode]
) -> Graph:
    """`ways` are highlighted. Each runs from a vertex back through its inputs."""
    ordered = inputs_first(sketch.vertices)
    shown = _worth_showing(sketch, ways)
    groups = _group(ordered, shown)
    position = {vertex: index for index, group in enumerate(groups) for vertex in group}
    on_path = {position[vertex] for way in ways for vertex in way if vertex in position}
    path_edges = {
        (position.get(source), position.get(target))
        for way in ways
        for target, source in itertools.pairwise(way)
    }

    nodes = []
    for index, group in enumerate(groups):
        node = describe(group[0]) if len(group) == 1 else _describe_fold(group, describe)
        nodes.append(replace(node, on_path=index in on_path))
    types = {
        (position[source], position[target]): type
        for target in position
        for source, type in target.inputs.items()
        if position[source] != position[target]
    }
    edges = [GraphEdge(*ends, type, ends in path_edges) for ends, type in types.items()]
    if sketch.overwrite is not None:
        writer, saver = sketch.overwrite
        edges.append(GraphEdge(position[writer], position[saver], EdgeType.OVERWRITES, True))
    return Graph(tuple(nodes), tuple(edges))


def _worth_showing(sketch: Sketch, ways: Sequence[Sequence[Vertex]]) -> set[Vertex]:
    if len(sketch.vertices) <= SMALL_GRAPH:
        return set(sketch.vertices)
    marked = [vertex for vertex in sketch.vertices if vertex.role]
    shown = set(marked)
    for role in Role.CAUSE, Role.FORWARD, Role.BACKWARD:
        if vertex := next((each for each in marked if each.role == role), None):
            shown.update(itertools.islice(vertex.inputs, MAX_NEIGHBOURS))
    for way in ways:
        shown.update(way[:2], way[-2:])
    return shown


def _group(ordered: Sequence[Vertex], shown: set[Vertex]) -> list[list[Vertex]]:
    """Fold each hidden vertex in front of the first shown one that it feeds.

    Since the first one takes it, the groups are in the order of the forward pass, with no cycle.
    """
    groups = []
    taken = set(shown)
    for vertex in ordered:
        if vertex not in shown:
            continue
        hidden, waiting = [], [vertex]
        while waiting:
            for each in waiting.pop().inputs:
                if each not in taken:
                    taken.add(each)
                    hidden.append(each)
                    waiting.append(each)
        groups += [hidden, [vertex]] if hidden else [[vertex]]
    return groups


def _describe_fold(group: Sequence[Vertex], describe: Callable[[Vertex], GraphNode]) -> GraphNode:
    leaves = [vertex for vertex in group if vertex.type is NodeType.LEAF]
    ops = [vertex for vertex in group if vertex.type is not NodeType.LEAF]
    counts = [
        f"{len(members):,} {noun if len(members) == 1 else plural}"
        for members, noun, plural in ((ops, "op", "ops"), (leaves, "leaf", "leaves"))
        if members
    ]
    names = dict.fromkeys(describe(vertex).name for vertex in (ops or leaves)[:8])
    return GraphNode(NodeType.FOLD, ", ".join(counts), expression=", ".join(names))
