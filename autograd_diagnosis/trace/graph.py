"""Walks over an engine's graph."""

from collections import deque
from collections.abc import Iterable, Iterator

from autograd_diagnosis.trace.engine import Engine, Node, Tensor
from autograd_diagnosis.trace.tables import NodeRecord


def parents_of(node: Node) -> list[Node]:
    return [parent for parent, _ in node.next_functions if parent is not None]


def nodes_behind(roots: Iterable[Node | None]) -> Iterator[Node]:
    """Yield the roots and all nodes behind them, the nearest first."""
    waiting = deque(dict.fromkeys(root for root in roots if root is not None))
    seen = set(waiting)
    while waiting:
        node = waiting.popleft()
        yield node
        for parent in parents_of(node):
            if parent not in seen:
                seen.add(parent)
                waiting.append(parent)


def record_of(engine: Engine, tensor: Tensor) -> NodeRecord | None:
    node = engine.grad_fn(tensor)
    return None if node is None else engine.record(node)
