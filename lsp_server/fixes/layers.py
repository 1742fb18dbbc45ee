"""In-place layers, such as `nn.ReLU(inplace=True)`: where one is made, and where it is called."""

import ast
import re
from collections.abc import Iterator, Sequence

from autograd_diagnosis.source.names import assignments, end_of, last_name, start_of
from autograd_diagnosis.source.syntax import Syntax

NodePath = Sequence[ast.expr | ast.stmt]  # the nodes around one, outermost first, and then itself
_MAY_RETURN_ITS_INPUT = re.compile(r"Identity|[Ff]latten|Drop|Rearrange|Reshape|View|Permute")


def is_class(callee: ast.expr) -> bool:
    return last_name(callee)[:1].isupper()


def is_in_place(call: ast.Call) -> bool:
    return any(each.arg == "inplace" for each in call.keywords)


def in_place_names(tree: ast.Module) -> set[str]:
    """The names under which in-place layers are kept, such as `self.act`."""
    return {
        ast.unparse(target)
        for node in ast.walk(tree)
        for target, value in assignments(node)
        if isinstance(value, ast.Call) and is_class(value.func) and is_in_place(value)
    }


def calls_in_place_layer(syntax: Syntax, statement: ast.stmt) -> bool:
    names = in_place_names(syntax.tree)
    return any(ast.unparse(call.func) in names for call in _calls(statement))


def maker_of(syntax: Syntax, call: NodePath, module: str) -> NodePath | None:
    """Where the in-place layer that a call runs was made, if only one place fits."""
    callee = ast.unparse(getattr(call[-1], "func", call[-1]))
    makers = [
        each for each in _makers(syntax, _class_around(syntax, call)) if _kept(each) == callee
    ]
    if not makers:  # It is a nested layer. The run gave its class: "trunk.2: Dropout".
        makers = list(_makers(syntax, syntax.tree, module.rpartition(": ")[2]))
    return makers[0] if len(makers) == 1 else None


def calls_of(syntax: Syntax, layer: NodePath) -> list[NodePath] | None:
    """The calls whose argument the layer overwrites, or None if not all can be found."""
    calls: list[NodePath] = []
    pending, names = [layer], set()
    while pending:
        mention = pending.pop()
        at = max(index for index, node in enumerate(mention) if isinstance(node, ast.stmt))
        if called := _call_that_runs(mention):
            calls.append(called)
        elif not _follows_another_layer(syntax, mention, mention[at]):
            name = _kept(mention[: at + 2])
            if name is None:
                return None
            if name not in names:
                names.add(name)
                reads = syntax.names(_class_around(syntax, mention)).reads(name)
                if not reads:
                    return None
                pending += [_path_to(syntax, read) for read in reads]
    return calls


def _call_that_runs(mention: NodePath) -> NodePath | None:
    """The call of the layer itself, or of a `Sequential` in which it is the first layer."""
    for index in range(len(mention) - 1, 0, -1):
        if getattr(mention[index - 1], "func", None) is mention[index]:
            opens = not any(map(_makes_a_new_tensor, _before(mention[index], mention[-1])))
            return mention[:index] if opens else None
    return None


def _follows_another_layer(syntax: Syntax, mention: NodePath, statement: ast.AST) -> bool:
    """If another layer comes first, nothing else refers to this layer's input."""
    scope = statement
    if isinstance(statement, ast.Expr | ast.AugAssign):  # it is added to a list of layers
        scope = syntax.scope_of(mention)
    return any(map(_makes_a_new_tensor, _before(scope, mention[-1])))


def _before(scope: ast.AST, node: ast.expr | ast.stmt) -> Iterator[ast.Call]:
    return (call for call in _calls(scope) if end_of(call) <= start_of(node))


def _calls(scope: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(scope) if isinstance(node, ast.Call))


def _makes_a_new_tensor(layer: ast.Call) -> bool:
    passes_it_on = is_in_place(layer) or _MAY_RETURN_ITS_INPUT.search(last_name(layer.func))
    return is_class(layer.func) and not passes_it_on


def _kept(path: NodePath) -> str | None:
    match path[-2:]:
        case [ast.Assign(targets=[ast.Name() | ast.Attribute() as target]), _]:
            return ast.unparse(target)
    return None


def _class_around(syntax: Syntax, path: NodePath) -> ast.AST:
    return next((node for node in reversed(path) if isinstance(node, ast.ClassDef)), syntax.tree)


def _makers(syntax: Syntax, scope: ast.AST, class_name: str | None = None) -> Iterator[NodePath]:
    for call in _calls(scope):
        if is_class(call.func) and is_in_place(call) and class_name in (None, last_name(call.func)):
            yield _path_to(syntax, call)


def _path_to(syntax: Syntax, node: ast.expr) -> NodePath:
    return syntax.enclosing(syntax.start(node), syntax.end(node))
