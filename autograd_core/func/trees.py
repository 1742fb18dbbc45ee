"""Trees: tuples, lists and dicts, nested to any depth, whose leaves are mostly tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from autograd_core.shapes import Size

# Says whether a container is to count as one leaf.
IsLeaf: TypeAlias = Callable[[Any], bool] | None


def _is_sequence(tree: Any) -> bool:
    return isinstance(tree, tuple | list) and not isinstance(tree, Size)


def leaves_of(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    is_branch = isinstance(tree, dict) or _is_sequence(tree)
    if not is_branch or (is_leaf is not None and is_leaf(tree)):
        return [tree]
    children = tree.values() if isinstance(tree, dict) else tree
    return [leaf for child in children for leaf in leaves_of(child, is_leaf)]


def map_leaves(function: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    if is_leaf is not None and is_leaf(tree):
        return function(tree)
    if isinstance(tree, dict):
        mapped = tree.copy()
        mapped.update((key, map_leaves(function, child, is_leaf)) for key, child in tree.items())
        return mapped
    if _is_sequence(tree):
        children = [map_leaves(function, child, is_leaf) for child in tree]
        return type(tree)(*children) if hasattr(tree, "_fields") else type(tree)(children)
    return function(tree)


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """A tree of the same structure, with other leaves."""
    remaining = iter(leaves)
    return map_leaves(lambda _: next(remaining), tree)


def matching_leaves(given: Any, tree: Any, broadcast: bool = False) -> list[Any] | None:
    """What `given` holds for each leaf of `tree`, or None if its structure is another.

    With `broadcast`, a leaf of `given` may stand for a whole branch.
    """
    if isinstance(given, dict):
        if not isinstance(tree, dict) or given.keys() != tree.keys():
            return None
        return matching_leaves([given[key] for key in tree], list(tree.values()), broadcast)
    if not _is_sequence(given):
        is_branch = isinstance(tree, dict) or _is_sequence(tree)
        return None if is_branch and not broadcast else [given] * len(leaves_of(tree))
    if not _is_sequence(tree) or len(given) != len(tree):
        return None
    found = []
    for child, branch in zip(given, tree, strict=True):
        if (leaves := matching_leaves(child, branch, broadcast)) is None:
            return None
        found += leaves
    return found
