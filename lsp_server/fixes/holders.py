"""Which names of a function may hold the same tensor, or a view of it."""

import ast
from collections.abc import Collection, Iterable

from autograd_diagnosis.source.names import last_name

from ..static.ops import MAY_SHARE_MEMORY
from .layers import is_class, is_in_place

# Stands for any holder outside the function: an attribute, a global, a loop's iterable.
OUTSIDE = "<outside>"
_SHARING_METHODS = {*MAY_SHARE_MEMORY, "copy", "get", "items", "pop", "setdefault", "values"}
_SHARING_FUNCTIONS = {
    *MAY_SHARE_MEMORY,
    *("dict", "enumerate", "getattr", "iter", "list", "next", "rearrange", "reversed", "tuple"),
    "zip",
}
_KEEP_NOTHING = {"backward", "print"}

TensorSet = frozenset[object]  # Each is identified by the parameter or assignment that made it.
_NONE: TensorSet = frozenset()


class Holders:
    """Tracks which tensors each name holds. Call `follow` on each node, in running order."""

    def __init__(
        self, parameters: Iterable[ast.arg], outer: Collection[str], layers: Collection[str]
    ) -> None:
        """`outer` has the global and nonlocal names, and `layers` those of in-place layers."""
        self._holds = {each.arg: frozenset[object]([each]) for each in parameters}
        self._holds[OUTSIDE] = frozenset([OUTSIDE])
        self._outer = outer
        self._layers = layers

    def holding(self, tensors: TensorSet) -> set[str]:
        names = {name for name, held in self._holds.items() if held & tensors}
        return names if names.isdisjoint(self._outer) else names | {OUTSIDE}

    def follow(self, node: ast.AST, surely_runs: bool) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                tensors = self.shared_with(value)
                if len(targets) > 1:
                    tensors = tensors or _new_tensor()
                for target in targets:
                    self._bind(target, tensors, surely_runs)
            case (
                ast.AnnAssign(target=target, value=ast.expr() as value)
                | ast.NamedExpr(target=target, value=value)
            ):
                self._bind(target, self.shared_with(value), surely_runs)
            case ast.AugAssign(target=holder, value=ast.List() | ast.Tuple() as value):
                self._put_in(holder, self.shared_with(value))
            case ast.For(target=target, iter=value):
                self._bind(target, self.shared_with(value) | {OUTSIDE}, replaces=False)
            case ast.Yield(value=ast.expr() as value):
                self._holds[OUTSIDE] |= self.shared_with(value)
            case ast.Expr(value=ast.Call(func=callee) as call):
                # A call whose result is dropped may keep its arguments, as `append` does.
                if last_name(callee) not in _KEEP_NOTHING and not self._writes(call):
                    self._put_in(getattr(callee, "value", callee), self._given_to(call))

    def shared_with(self, value: ast.expr) -> TensorSet:
        """The existing tensors whose memory `value` may share."""
        match value:
            case ast.Name(id=name):
                return self._holds.get(name, frozenset([OUTSIDE]))
            case ast.Subscript(value=base) | ast.Starred(value=base) | ast.NamedExpr(value=base):
                return self.shared_with(base)
            case ast.Attribute(attr="saved_tensors"):  # no one relies on a write to these
                return _NONE
            case ast.Attribute(value=base, attr=name):
                return self.shared_with(base) if name in MAY_SHARE_MEMORY else frozenset([OUTSIDE])
            case ast.Call():
                return self._returned_by(value)
            case (
                ast.Tuple(elts=parts)
                | ast.List(elts=parts)
                | ast.BoolOp(values=parts)
                | ast.Dict(values=parts)
            ):
                return self._shared_with_any(parts)
            case (
                ast.BinOp(left=ast.List() | ast.Tuple()) | ast.BinOp(right=ast.List() | ast.Tuple())
            ):
                return self._shared_with_any([value.left, value.right])
            case ast.IfExp(body=body, orelse=orelse):
                return self._shared_with_any([body, orelse])
            case ast.ListComp(elt=item) | ast.GeneratorExp(elt=item) | ast.DictComp(value=item):
                for each in value.generators:
                    self._bind(each.target, self.shared_with(each.iter), replaces=False)
                return self.shared_with(item)
        return _NONE

    def _returned_by(self, call: ast.Call) -> TensorSet:
        callee, name = call.func, last_name(call.func)
        writes = self._writes(call)
        match callee:
            case ast.Attribute(value=owner) if name in _SHARING_METHODS or name.endswith("_"):
                # `x.view(...)` shares with `x`, and `torch.transpose(x, ...)` with its argument.
                is_module = isinstance(owner, ast.Name) and owner.id not in self._holds
                if not (is_module and call.args and (writes or name in MAY_SHARE_MEMORY)):
                    return self.shared_with(owner)
            case ast.Name() | ast.Attribute(value=ast.Name(id="self")) if not (
                call.args or call.keywords or is_class(callee) or name in _SHARING_FUNCTIONS
            ):
                return frozenset([OUTSIDE])  # a getter
        if writes or name in MAY_SHARE_MEMORY:
            return self._shared_with_any(call.args[:1])
        return self._given_to(call) if name in _SHARING_FUNCTIONS or is_class(callee) else _NONE

    def _writes(self, call: ast.Call) -> bool:
        is_layer = ast.unparse(call.func) in self._layers
        return is_layer or is_in_place(call) or last_name(call.func).endswith("_")

    def _given_to(self, call: ast.Call) -> TensorSet:
        given = self._shared_with_any([*call.args, *(each.value for each in call.keywords)])
        return given if last_name(call.func) != "getattr" else given | {OUTSIDE}

    def _shared_with_any(self, values: Iterable[ast.expr]) -> TensorSet:
        return _NONE.union(*map(self.shared_with, values))

    def _bind(self, target: ast.expr, tensors: TensorSet, replaces: bool) -> None:
        match target:
            case ast.Name(id=name):
                before = _NONE if replaces else self._holds.get(name, _NONE)
                self._holds[name] = before | (tensors or _new_tensor())
            case ast.Tuple(elts=elements) | ast.List(elts=elements):
                for element in elements:
                    self._bind(element, tensors, replaces)
            case ast.Starred(value=element):
                self._bind(element, tensors, replaces)
            case ast.Attribute():
                self._holds[OUTSIDE] |= tensors
            case ast.Subscript(value=holder):
                self._put_in(holder, tensors)

    def _put_in(self, holder: ast.expr, tensors: TensorSet) -> None:
        """Add tensors to a collection. If that is an argument, the caller can reach them too."""
        collections = self.shared_with(holder)
        names = self.holding(collections) if collections else {OUTSIDE}
        if any(isinstance(each, ast.arg) for each in collections):
            names.add(OUTSIDE)
        for name in names:
            self._holds[name] |= tensors


def _new_tensor() -> TensorSet:
    return frozenset([object()])
