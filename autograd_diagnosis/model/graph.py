"""The graph around a fault, as plain data that is small enough to draw."""

from dataclasses import dataclass
from enum import StrEnum


class NodeType(StrEnum):
    """What a box in the picture stands for."""

    OP = "op"
    LEAF = "leaf"  # A parameter, or another tensor that gathers a gradient.
    FOLD = "fold"  # Several ops and leaves.
    CALL = "call"  # A call that made no node of autograd's graph, such as a step or a cut.


class EdgeType(StrEnum):
    """How two boxes are related."""

    FLOW = "flow"  # Values go forward along it, and gradients go back.
    CUT = "cut"  # Values go forward along it, but the gradient stops.
    OVERWRITES = "overwrites"  # The source writes to a tensor that the target has saved.
    INDIRECT = "indirect"  # The source bears on the target, by a way that was not recorded.


@dataclass(frozen=True)
class GraphNode:
    """One box. Its `path` is empty where it has no line."""

    type: NodeType
    name: str = ""
    shape: str = ""
    expression: str = ""
    path: str = ""
    line: int = 0
    column: int = 0
    source: str = ""  # The whole line, as it was when the code ran.
    module: str = ""
    by_library: bool = False  # A library ran it, somewhere inside `expression`.
    role: str = ""  # That of the finding's span which it matches, or "named" for a weight.
    label: str = ""  # That span's label.
    on_path: bool = False  # It lies on the way from the cause to the victim.


@dataclass(frozen=True)
class GraphEdge:
    """An arrow in the direction of the forward pass, between two positions in `Graph.nodes`."""

    source: int
    target: int
    type: EdgeType = EdgeType.FLOW
    on_path: bool = False


@dataclass(frozen=True)
class Graph:
    """The ops from a cause to its victim, and their neighbours."""

    nodes: tuple[GraphNode, ...]
    edges: tuple[GraphEdge, ...]
