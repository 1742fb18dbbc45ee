"""`stale-gradient`: `zero_grad` is named as a statement, but not called."""

import ast
from collections.abc import Iterator

from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.kinds import Kind

from .scopes import CheckedFile, Scope, warning


def check(source: CheckedFile) -> Iterator[Finding]:
    for scope in source.scopes_with(r"\.zero_grad\b(?!\()"):
        if _calls(scope, "zero_grad"):
            continue  # The gradients are cleared after all, perhaps through the model.
        for statement in scope.statements:
            match statement:
                case ast.Expr(value=ast.Attribute(attr="zero_grad") as method):
                    if not _only_tests_for_it(scope, statement):
                        yield _finding(source, scope, method)


def _calls(scope: Scope, method: str) -> list[ast.Call]:
    calls = (each.value for each in scope.statements if isinstance(each, ast.Expr))
    return [
        call
        for call in calls
        if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == method
    ]


def _only_tests_for_it(scope: Scope, statement: ast.stmt) -> bool:
    """Alone in a `try` or a `with`, the statement only tests that the attribute exists."""
    blocks = (each for each in scope.statements if isinstance(each, ast.Try | ast.With))
    return any(block.body == [statement] for block in blocks)


def _finding(source: CheckedFile, scope: Scope, method: ast.Attribute) -> Finding:
    fix = f"{source.syntax.text(method)}()"
    spans = [source.span(Role.CAUSE, method, "this does not call it")]
    # A run reports the step as the cause. This span lets the editor merge the two findings.
    spans += [
        source.span(Role.STEP, step, "this also applies the gradients of earlier steps")
        for step in _calls(scope, "step")
        if ast.unparse(method.value) in ast.unparse(step) or len(_calls(scope, "step")) == 1
    ]
    message = "`zero_grad` is not called, so the gradients of all steps add up"
    return warning(Kind.STALE_GRADIENT, message, f"write `{fix}`", spans, fix)
