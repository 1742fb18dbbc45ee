"""The common functions of `torch.utils._pytree`, for nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import UnionType
from typing import Any

from autograd_core.func.trees import IsLeaf, leaves_of, map_leaves, with_leaves
from autograd_core.unsupported import missing_from


@dataclass(frozen=True)
class TreeSpec:
    """The structure of a tree: the same containers, with None for each leaf."""

    skeleton: Any

    @property
    def num_leaves(self) -> int:
        return len(leaves_of(self.skeleton))

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        given = list(leaves)
        if len(given) != self.num_leaves:
            raise ValueError(
                f"`leaves` has length {len(given)} but the spec refers to a pytree that holds "
                f"{self.num_leaves} items"
            )
        return with_leaves(self.skeleton, given)

    def flatten_up_to(self, tree: Any) -> list[Any]:
        """What `tree` holds at the place of each leaf, which may be a whole branch."""
        return _parts_at(self.skeleton, tree)


def _parts_at(skeleton: Any, tree: Any) -> list[Any]:
    if skeleton is None:
        return [tree]
    if isinstance(skeleton, dict):
        keys: Iterable[Any] = skeleton
        matches = isinstance(tree, dict) and tree.keys() == skeleton.keys()
    else:
        keys = range(len(skeleton))
        matches = type(tree) is type(skeleton) and len(tree) == len(skeleton)
    if not matches:
        raise ValueError(f"Node mismatch: expected the structure {skeleton}, but got {tree}")
    return [part for key in keys for part in _parts_at(skeleton[key], tree[key])]


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    return leaves_of(tree, is_leaf)


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> TreeSpec:
    return TreeSpec(map_leaves(lambda _: None, tree, is_leaf))


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return leaves_of(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> Any:
    return treespec.unflatten(leaves)


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    leaves, structure = tree_flatten(tree, is_leaf)
    return structure.unflatten(map(func, leaves, *map(structure.flatten_up_to, rests)))


def tree_map_(func: Callable[..., Any], tree: Any, *rests: Any, is_leaf: IsLeaf = None) -> Any:
    """Call `func` for its effects, and return `tree` itself."""
    tree_map(func, tree, *rests, is_leaf=is_leaf)
    return tree


def tree_map_only(
    types_or_predicate: Any, /, func: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None
) -> Any:
    def is_chosen(leaf: Any) -> Any:
        if isinstance(types_or_predicate, type | tuple | UnionType):
            return isinstance(leaf, types_or_predicate)
        return types_or_predicate(leaf)

    return map_leaves(lambda leaf: func(leaf) if is_chosen(leaf) else leaf, tree, is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, leaves_of(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: Any, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, leaves_of(tree, is_leaf)))


globals()["__getattr__"] = missing_from(__name__)
