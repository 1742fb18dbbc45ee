"""Turns a finding's graph into boxes and arrows with coordinates."""

import itertools
from collections import Counter
from dataclasses import dataclass

from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.graph import EdgeType, Graph, GraphEdge, GraphNode, NodeType
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output.html.layout import LANE, Slot, arrange

HEIGHT = 42
ROW = 68
WIDE, NARROW = 232, 164
MARGIN = 14
ARC = 34  # The room on the left for the arrow from a write back to the op that saved.
CHARACTER = 6.7  # The width of one in the boxes' monospaced font.


@dataclass
class Box:
    """A node, with its text cut to fit."""

    node: GraphNode
    x: int
    y: int
    width: int
    name: str
    shape: str
    detail: str
    badge: str


@dataclass
class Arrow:
    """An edge, as an SVG path and the middle of its last bend."""

    edge: GraphEdge
    path: str
    x: int
    y: int


@dataclass
class Drawing:
    """All that the template needs to draw a graph."""

    width: int
    height: int
    boxes: list[Box]
    arrows: list[Arrow]
    box_height: int = HEIGHT


def draw(finding: Finding, graph: Graph) -> Drawing:
    degrees = Counter(end for edge in graph.edges for end in (edge.source, edge.target))
    # A write that is itself in the graph comes after the op that saved, so its arrow points up.
    arcs = [e for e in graph.edges if e.type is EdgeType.OVERWRITES and degrees[e.source] > 1]
    edges = [edge for edge in graph.edges if edge not in arcs]
    slots = [_slot(node) for node in graph.nodes]
    routes = arrange(
        slots, [(e.source, e.target) for e in edges], [(e.target, e.source) for e in arcs]
    )
    everything = [*slots, *itertools.chain(*routes)]
    for slot in set(everything):
        slot.left += MARGIN + (ARC if arcs else 0)

    boxes = [
        _box(finding, graph, node, slot) for node, slot in zip(graph.nodes, slots, strict=True)
    ]
    arrows = [_arrow(edge, route) for edge, route in zip(edges, routes, strict=True)]
    arrows += [_arc(edge, slots[edge.source], slots[edge.target]) for edge in arcs]
    return Drawing(
        round(max(slot.left + slot.width for slot in everything)) + MARGIN,
        max(map(_top, slots)) + HEIGHT + MARGIN,
        sorted(boxes, key=lambda box: (box.y, box.x)),
        sorted(arrows, key=lambda arrow: arrow.edge.on_path),
    )


def _slot(node: GraphNode) -> Slot:
    if node.role in (Role.CAUSE, Role.FORWARD):
        return Slot(WIDE, 0)
    if node.on_path or node.role == Role.BACKWARD:
        return Slot(WIDE, 1)
    return Slot(WIDE if len(node.name) > 22 else NARROW, 2)


def _top(slot: Slot) -> int:
    return MARGIN + slot.row * ROW


def _box(finding: Finding, graph: Graph, node: GraphNode, slot: Slot) -> Box:
    room = int((slot.width - 20) / CHARACTER)
    shape, detail = node.shape, node.module if node.by_library and node.module else node.expression
    if node.type is NodeType.LEAF:
        shape, detail = "", node.shape
    if len(node.name) + len(shape) + 3 > room:
        shape = ""
    name_room = int(room * 0.92)  # A name is set larger.
    return Box(
        node,
        round(slot.left),
        _top(slot),
        round(slot.width),
        node.name if len(node.name) <= name_room else f"…{node.name[1 - name_room :]}",
        shape,
        detail if len(detail) <= room else f"{detail[: room - 1]}…",
        _badge(finding, graph, node),
    )


def _badge(finding: Finding, graph: Graph, node: GraphNode) -> str:
    """Return the few words that say what part a node plays."""
    types = {edge.type for edge in graph.edges}
    if node.role == Role.CAUSE:
        if finding.kind is Kind.NAN_FORWARD:
            return "first NaN/inf"
        if finding.kind is Kind.NAN_GRADIENT:
            return "gradient breaks"
        if EdgeType.OVERWRITES in types:
            return "overwrites it"
        return "cuts the graph" if EdgeType.CUT in types else "cause"
    if node.role == Role.FORWARD:
        return "saved a tensor" if EdgeType.OVERWRITES in types else "involved"
    return {Role.STEP.value: "involved", "named": "affected"}.get(node.role, "")


def _arrow(edge: GraphEdge, route: list[Slot]) -> Arrow:
    first, last = route[0], route[-1]
    x, y = _port(first, route[1]), _top(first) + HEIGHT
    path = [f"M{x} {y}"]
    middle = x, y
    for previous, slot in itertools.pairwise(route):
        next_x, next_y = _port(slot, previous), _top(slot) - (2 if slot is last else 0)
        middle = (x + next_x) // 2, (y + next_y) // 2
        path.append(f"C{x} {middle[1]} {next_x} {y + 4} {next_x} {next_y}")
        x, y = next_x, next_y + HEIGHT
        if slot is not last:
            path.append(f"V{y}")
    return Arrow(edge, "".join(path), *middle)


def _port(slot: Slot, other: Slot) -> int:
    """An edge meets a box on the side of its other end, so that edges do not pile up."""
    reach = 0 if slot.width == LANE else slot.width / 2 - 22
    return round(slot.centre + max(-reach, min(reach, (other.centre - slot.centre) / 2)))


def _arc(edge: GraphEdge, writer: Slot, saver: Slot) -> Arrow:
    start, end = (_top(slot) + HEIGHT // 2 for slot in (writer, saver))
    path = f"M{writer.left:.0f} {start}C2 {start} 2 {end} {saver.left - 2:.0f} {end}"
    return Arrow(edge, path, MARGIN, (start + end) // 2)
