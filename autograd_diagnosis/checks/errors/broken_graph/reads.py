"""Whether a test failed because a read of `.grad` gave None. Only the source can tell."""

import ast
from collections.abc import Sequence

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.statements import FailingStatements


def failed_on_read(spans: Spans, failing: FailingStatements, site: Site) -> bool:
    if not spans.is_direct(site):
        return False
    location = spans.locate(site)
    path = location.enclosing()
    if failing.made(site, also_through_helpers=True):
        # Without exact columns, as in an assert that pytest 8 rewrote, it may be any read.
        reads = [
            location.of(node).enclosing()
            for node in (ast.walk(path[-1]) if path else ())
            if isinstance(node, ast.Attribute) and node.attr == "grad"
        ]
        return not any(map(_wants_none, reads)) and (failing.made(site) or _is_returned(path))
    codes = [code for code, _ in spans.user_frames(site)]
    match path[-2:]:
        case [ast.Assign(targets=[ast.Name(id=name)]), _]:
            return any(value is None for value in failing.values_of(name, codes[:1]))
    gathered = failing.values_of(_collector(path), codes)
    return any(isinstance(value, list | set | dict | bool) for value in gathered)


def _wants_none(path: Sequence[ast.expr | ast.stmt]) -> bool:
    """Say whether the statement expects None, as `assert x.grad is None and ...` does."""
    match path[-2:]:
        case [ast.Compare(ops=[op], comparators=[ast.Constant(value=None)]), _]:
            statement = next(node for node in reversed(path) if isinstance(node, ast.stmt))
            negated = any(isinstance(getattr(node, "op", None), ast.Not) for node in path)
            holds = isinstance(op, ast.Is | ast.Eq) != negated
            if isinstance(statement, ast.If):
                return not holds
            is_filter = any(isinstance(node, ast.IfExp) for node in path) or any(
                path[-2] in generator.ifs
                for node in path
                for generator in getattr(node, "generators", ())
            )
            return holds or is_filter
    return False


def _collector(path: Sequence[ast.expr | ast.stmt]) -> str:
    """Return the variable `missing`, for `missing = [... if p.grad is None]`."""
    match path[-2:]:
        case [ast.Compare(ops=[ast.Is()], comparators=[ast.Constant(value=None)]), _]:
            match next(node for node in reversed(path) if isinstance(node, ast.stmt)):
                case ast.Assign(targets=[ast.Name(id=name)]) if not any(
                    isinstance(node, ast.IfExp) for node in path
                ):
                    return name
                case ast.If(
                    body=[ast.Expr(ast.Call(ast.Attribute(ast.Name(id=name), "append" | "add")))]
                ):
                    return name
    return ""


def _is_returned(path: Sequence[ast.expr | ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for node in path)
