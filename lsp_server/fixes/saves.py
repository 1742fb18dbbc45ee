"""Whether an earlier statement may also have saved the tensor that a statement overwrites."""

import ast

from autograd_diagnosis.source.fixes import WriteStatement, saveable_reads
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.syntax import Syntax

from ..static.ops import MAY_SHARE_MEMORY, OPS, OUTPUT, PLAIN_LAYERS
from .layers import NodePath


def may_be_saved_before(syntax: Syntax, path: NodePath, write: WriteStatement) -> bool:
    """Only the function around the write is read. `path` leads to the write."""
    scope = syntax.scope_of(path)
    # In a loop, the lines below the write come before it too.
    loops = [node for node in path if isinstance(node, ast.For | ast.While)]
    last = (loops[0] if loops else write.statement).end_lineno or 0
    own = write.reads
    if any(read not in own and read.lineno <= last for read in saveable_reads(scope, write.base)):
        return True
    names = syntax.names(scope)
    return any(
        _may_be_saved(names.value_of(binding) or statement.value)
        for binding in names.bindings(write.base)
        if isinstance(statement := names.statement_of(binding), ast.Assign | ast.AnnAssign)
        if statement.lineno <= last
    )


def _may_be_saved(value: ast.expr | None) -> bool:
    """Tell whether it may be an output that its op saved, or another name for an older tensor."""
    match value:
        case ast.BinOp(op=operator):
            return isinstance(operator, ast.Pow)
        case ast.UnaryOp():
            return False
        case ast.Call(func=callee):
            name = last_name(callee.func if isinstance(callee, ast.Call) else callee)
            op = OPS.get(PLAIN_LAYERS.get(name, name))
            saves_output = op is not None and any(saved == OUTPUT for saved, _ in op.saves)
            return saves_output or name in MAY_SHARE_MEMORY or name.endswith("_")
    return True
