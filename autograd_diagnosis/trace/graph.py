"""Walks over an engine's graph."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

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


def graph_behind(
    engine: Engine, outputs: Sequence[Any], inputs: Sequence[Any]
) -> tuple[list[Node], list[Tensor]]:
    """Return the nodes behind `outputs`, and apart from them the leaves.

    An output is a tensor or a gradient edge. Where there are `inputs`, only those count as leaves.
    """
    roots = [engine.grad_fn(x) if isinstance(x, engine.tensor_type) else x.node for x in outputs]
    wanted, is_too_old = set(map(id, inputs)), _older_than(engine, inputs)
    seen = {None, *roots}
    waiting: list[Node] = [root for root in dict.fromkeys(roots) if root is not None]
    nodes, leaves = [], []
    while waiting:
        node = waiting.pop()
        if is_too_old is not None and is_too_old(node):
            continue
        edges = node.next_functions
        for behind, _ in edges:
            if behind not in seen:
                seen.add(behind)
                waiting.append(behind)
        if edges or (leaf := engine.leaf(node)) is None:
            nodes.append(node)
        elif not wanted or id(leaf) in wanted:
            leaves.append(leaf)
    return nodes, leaves


def _older_than(engine: Engine, inputs: Sequence[Any]) -> Callable[[Node], bool] | None:
    """Return a test for nodes that were made before all `inputs`, which the pass will not run.

    Without it, a `grad()` of the newest step in a long graph would walk all the earlier steps.
    """

    def time_of(node: Node | None) -> int | None:
        record = None if node is None else engine.record(node)
        return None if record is None else record.period.began_at

    times = [
        time_of(engine.grad_fn(x) if isinstance(x, engine.tensor_type) else None) for x in inputs
    ]
    if not times or None in times:
        return None
    oldest = min(filter(None, times))
    return lambda node: (time_of(node) or oldest) < oldest
