"""Whether the rest of a function relies on a write being in place.

Making a write out of place changes what every other name for that tensor holds.
"""

import ast
from collections.abc import Iterator

from autograd_diagnosis.source.names import FunctionNode, end_of, start_of
from autograd_diagnosis.source.syntax import Syntax

from ..static.ops import NO_GRAD
from .holders import OUTSIDE, Holders, TensorSet
from .layers import NodePath, in_place_names

_Located = ast.expr | ast.stmt


class Aliases:
    """The variables that may refer to the tensor `written`, at the write that `path` ends in."""

    def __init__(self, syntax: Syntax, path: NodePath, written: ast.expr) -> None:
        self._path = path
        self._statement = next(node for node in reversed(path) if isinstance(node, ast.stmt))
        scope = syntax.scope_of(path)
        self._names = syntax.names(scope)
        located = (node for node in ast.walk(scope) if isinstance(node, _Located))
        self._nodes = sorted((node for node in located if node is not scope), key=start_of)
        self._loops = [node for node in path if isinstance(node, ast.For | ast.While)]
        signature = ast.walk(scope.args) if isinstance(scope, FunctionNode) else ()
        parameters = [node for node in signature if isinstance(node, ast.arg)]
        on_the_way = {
            statement
            for block in (scope, *path)
            for part in ("body", "orelse", "finalbody")
            if isinstance(statements := getattr(block, part, None), list)
            and any(step in statements for step in path)
            for statement in statements
        }
        layers = in_place_names(syntax.tree)
        self.belongs_to_caller = False
        self._holders: set[str] = set()
        self._is_operand = False
        for history in self._histories():
            holders = Holders(parameters, self._names.nonlocals, layers)
            for node in history:
                holders.follow(node, surely_runs=node in on_the_way)
            tensors = holders.shared_with(written)
            self.belongs_to_caller |= not tensors.isdisjoint(parameters)
            self._holders |= holders.holding(tensors)
            self._is_operand |= self._is_earlier_operand(holders, tensors)

    def can_rebind(self, name: str) -> bool:
        """Whether `name = new_tensor`, in place of the write, leaves all other values the same."""
        # If a function writes to its argument and never reads it, the write is for the caller.
        is_wanted = not self.belongs_to_caller or self._is_read_later(name)
        return is_wanted and self._is_unseen_by(self._holders - {name})

    def can_leave_unwritten(self) -> bool:
        """Whether only a call's result is used, and not the argument that it overwrote."""
        targets = getattr(self._statement, "targets", [])
        rebound = {target.id for target in targets if isinstance(target, ast.Name)}
        after_call = self._between(end_of(self._path[-1]), end_of(self._statement))
        rebound -= {node.id for node in after_call if isinstance(node, ast.Name)}
        return not self._is_operand and self._is_unseen_by(self._holders - rebound)

    def _is_unseen_by(self, names: set[str]) -> bool:
        if OUTSIDE in names or self._is_update():
            return False
        return not any(self._is_read_later(name) for name in names)

    def _histories(self) -> Iterator[list[_Located]]:
        """Yield the code that runs before the write: the first time, and in later loop rounds."""
        write = start_of(self._statement)
        first = self._between((0, 0), write)
        # A loop that has ended may have handed a tensor on from name to name.
        for loop in [node for node in first if isinstance(node, ast.For | ast.While)][::-1]:
            if loop not in self._loops:
                body = self._between(start_of(loop), end_of(loop))
                at = first.index(loop)
                first[at:at] = body
        yield first
        for loop in self._loops:
            a_round = self._between(write, end_of(loop)) + self._between(start_of(loop), write)
            yield first + a_round
            yield first + a_round * 2

    def _is_earlier_operand(self, holders: Holders, tensors: TensorSet) -> bool:
        """In `x + act(x)`, the first `x` is read only after `act` has written to it."""
        inside = self._path[self._path.index(self._statement) :]
        operands = (
            child
            for node in inside[:-1]
            if not isinstance(node, ast.Assign | ast.IfExp)
            for child in ast.iter_child_nodes(node)
            if isinstance(child, ast.expr) and end_of(child) <= start_of(self._path[-1])
        )
        owners = (each.value if isinstance(each, ast.Attribute) else each for each in operands)
        return any(holders.shared_with(owner) & tensors for owner in owners)

    def _is_update(self) -> bool:
        """A write under `no_grad` updates a parameter or a buffer, so it must stay in place."""
        contexts: list[ast.expr] = []
        for node in self._path:
            contexts += getattr(node, "decorator_list", [])
            contexts += [item.context_expr for item in getattr(node, "items", [])]
        return any(NO_GRAD.search(ast.unparse(context)) for context in contexts)

    def _is_read_later(self, name: str) -> bool:
        # The value of `x[i] = value` is computed before the write, although it stands after it.
        is_target = self._path[-1] in getattr(self._statement, "targets", ())
        return bool(self._names.reads_after(self._statement if is_target else self._path[-1], name))

    def _between(self, start: tuple[int, int], end: tuple[int, int]) -> list[_Located]:
        return [node for node in self._nodes if start <= start_of(node) < end]
