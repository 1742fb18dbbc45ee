"""Simulates autograd on source code: what is saved, what is written, what backward reaches."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

SyntaxNode = ast.expr | ast.stmt
_MAX_JOIN_DEPTH = 6


class Flow(IntEnum):
    """How sure we are that a value needs a gradient."""

    NONE = 0
    UNKNOWN = 1  # an argument of a plain function
    LIKELY = 2  # the input of `forward`, or what a model returned
    SURE = 3  # made from a parameter


@dataclass(eq=False, slots=True)
class Arm:
    """One side of a branch."""

    test: object  # equal for branches that test the same thing
    side: int
    saves_count: bool = True  # Its saves can conflict with writes after the branch.
    writes_count: bool = True  # Its writes can conflict with saves outside the branch.
    excluded: bool = False  # the code now being read cannot have come through it


Guard = tuple[Arm, ...]  # the arms that lead to a line, outermost first


@dataclass(eq=False, slots=True)
class Node:
    flow: Flow
    parents: Sequence["Node"] = ()
    saves: Sequence["Save"] = ()
    has_grad: bool = False  # a backward has reached it, and no `zero_grad` since
    guard: Guard = ()  # where it stands for one arm's value, or for a write in one arm
    otherwise: Sequence["Node"] = ()  # what takes its place on the other paths


@dataclass(eq=False, slots=True)
class Storage:
    """Memory that a tensor shares with its views."""

    node: Node
    is_tensor: bool = True  # else it may be a number, for which `+=` writes nothing
    saves: list["Save"] = field(default_factory=list)
    one_of: Sequence[tuple[Guard, "Storage"]] = ()  # after a branch: what it is in each arm


@dataclass(frozen=True, slots=True)
class InPlaceOp:
    site: SyntaxNode
    guard: Guard
    aliased_in: Guard  # the arms that made the written name stand for the saved tensor
    by_optimizer: bool


@dataclass(eq=False, slots=True)
class Save:
    site: SyntaxNode
    op: str
    what: str  # "output", "input" or "weights"
    needed_by: Node
    guard: Guard
    writes: list[InPlaceOp] = field(default_factory=list)


@dataclass(frozen=True)
class Conflict:
    save: Save
    write: InPlaceOp


class Tape:
    def __init__(self) -> None:
        self.guard: Guard = ()
        self.grad_enabled = True
        self.conflicts: dict[SyntaxNode, Conflict] = {}
        self.write_count = 0
        self._has_stale_saves = False

    def node(self, parents: Iterable[Node], at_least: Flow = Flow.NONE) -> Node:
        if not self.grad_enabled:
            return Node(Flow.NONE)
        live = [parent for parent in parents if parent.flow]
        return Node(max([at_least, *(parent.flow for parent in live)]), live)

    def save(
        self, node: Node, storage: Storage, needed_by: Node, site: SyntaxNode, op: str, what: str
    ) -> None:
        if self.grad_enabled and needed_by.flow:
            save = Save(site, op, what, needed_by, self.guard)
            node.saves = [*node.saves, save]
            storage.saves.append(save)

    def write(self, storage: Storage, site: SyntaxNode, by_optimizer: bool = False) -> None:
        self.write_count += 1
        if not by_optimizer and not (self.grad_enabled and storage.is_tensor):
            return
        for save, aliased_in in _saves_hit(storage, self.guard, _MAX_JOIN_DEPTH):
            # Only the first write on a path is the cause.
            if not any(_leads_to(earlier.guard, self.guard) for earlier in save.writes):
                save.writes.append(InPlaceOp(site, self.guard, aliased_in, by_optimizer))
                self._has_stale_saves = True
        if not self.guard:
            storage.saves.clear()

    def returned(self, roots: Sequence[Node], is_loss: bool = False) -> None:
        """Assume that backward is called on the result of a `forward` or a loss function."""
        if not self._has_stale_saves:
            return
        nodes = _ancestors(roots)
        needed = (
            save
            for save in _stale(nodes)
            if save.needed_by.flow >= Flow.LIKELY
            or (is_loss and _needs_gradient(save.needed_by, nodes, None))
        )
        self._report(needed, roots)

    def backward(
        self, roots: Sequence[Node], inputs: Sequence[Node] | None, retain: bool, report: bool
    ) -> None:
        nodes = _ancestors(roots)
        if report:
            needed = (
                each for each in _stale(nodes) if _needs_gradient(each.needed_by, nodes, inputs)
            )
            self._report(needed, roots)
        for node in nodes:
            node.has_grad = node.has_grad or inputs is None
            if not retain:
                node.saves = ()

    def _report(self, stale: Iterable[Save], roots: Sequence[Node]) -> None:
        reached: dict[Guard, set[Save]] = {}
        for save, write in ((each, write) for each in stale for write in each.writes):
            is_possible = all(_is_on_path(each.guard, self.guard) for each in (save, write))
            if not is_possible or write.site in self.conflicts:
                continue
            path = save.guard + write.guard + write.aliased_in + self.guard
            if path not in reached:
                reached[path] = {each for node in _walk(roots, path) for each in node.saves}
            # A tensor may need a gradient only on a path other than this one.
            if save in reached[path] and (
                not path or any(map(_is_source, _walk([save.needed_by], path)))
            ):
                self.conflicts[write.site] = Conflict(save, write)


def _leads_to(outer: Guard, inner: Guard) -> bool:
    return inner[: len(outer)] == outer


def _is_on_path(earlier: Guard, now: Guard) -> bool:
    """Whether one path surely passes both. Two separate branches may test the same thing."""
    is_nested = _leads_to(earlier, now) or _leads_to(now, earlier)
    return is_nested and not any(arm.excluded for arm in earlier)


def _meets(saved: Guard, written: Guard) -> bool:
    return (
        _is_on_path(saved, written)
        and all(arm.saves_count for arm in saved[len(written) :])
        and all(arm.writes_count for arm in written[len(saved) :])
    )


def _saves_hit(storage: Storage, guard: Guard, depth: int) -> list[tuple[Save, Guard]]:
    """Each save that a write overwrites, and the arms in which `storage` is what it saved."""
    hit: list[tuple[Save, Guard]] = [
        (save, ()) for save in storage.saves if _meets(save.guard, guard)
    ]
    if depth and storage.one_of:
        arms = [(arm, _saves_hit(each, arm, depth - 1)) for arm, each in storage.one_of]
        in_every_arm = all(saves for _, saves in arms)
        for arm, saves in arms:
            if _meets(arm, guard) or (in_every_arm and all(each.writes_count for each in guard)):
                hit += [(save, (*arm, *inner)) for save, inner in saves]
    return hit


def _ancestors(roots: Iterable[Node]) -> dict[Node, None]:
    """Return them as a dict, which keeps their order."""
    seen: dict[Node, None] = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen[node] = None
            pending += node.parents
    return seen


def _walk(roots: Sequence[Node], path: Guard) -> Iterator[Node]:
    """The nodes that backward comes to on a run that takes the arms of `path`."""
    assumed = _assuming({}, path)
    pending = [] if assumed is None else [(root, assumed) for root in roots]
    seen = set()
    while pending:
        node, before = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        sides = _assuming(before, node.guard) if node.guard else before
        if sides is None:
            pending += [(other, before) for other in node.otherwise]
        else:
            yield node
            pending += [(parent, sides) for parent in node.parents]


def _assuming(sides: dict[object, int], arms: Guard) -> dict[object, int] | None:
    """The side that each test has taken, or None where one would have to take two."""
    sides = dict(sides)
    return sides if all(sides.setdefault(arm.test, arm.side) == arm.side for arm in arms) else None


def _stale(nodes: Iterable[Node]) -> Iterator[Save]:
    return (save for node in nodes for save in node.saves if save.writes)


def _needs_gradient(node: Node, graph: Iterable[Node], inputs: Sequence[Node] | None) -> bool:
    if inputs is not None:
        return not _ancestors([node]).keys().isdisjoint(inputs)
    if node.flow >= Flow.LIKELY:
        return True
    # The backward call shows that some source needs a gradient. Is each of them behind `node`?
    behind = _ancestors([node])
    return all(each in behind for each in graph if _is_source(each))


def _is_source(node: Node) -> bool:
    return node.flow > max((parent.flow for parent in node.parents), default=Flow.NONE)
