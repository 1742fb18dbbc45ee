"""Rewrites `nn.Parameter(x) * 0.5`, which is not a leaf, as `nn.Parameter(x * 0.5)`."""

import ast

from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.source.syntax import as_operand


def make_leaf_last(location: Location) -> tuple[Location, str] | None:
    """Return the assigned value around `location`, and a rewrite of it that is a leaf."""
    statement = location.statement
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
        return None
    value = statement.value
    calls = [node for node in ast.walk(value) if isinstance(node, ast.Call) and node is not value]
    whole = location.of(value)
    for call in calls:
        if last_name(call.func) == "Parameter" and call.args:
            data = call.args[0]
            plain = as_operand(data, location.text(data))
            arguments = [whole.replacing(call, plain), *map(location.text, call.args[1:])]
            arguments += map(location.text, call.keywords)
            return whole, f"{location.text(call.func)}({', '.join(arguments)})"
    for call in calls:
        is_flagged = any(keyword.arg == "requires_grad" for keyword in call.keywords)
        if is_flagged or location.text(call.func).endswith(".requires_grad_"):
            return whole, f"{as_operand(value, location.text(value))}.detach().requires_grad_()"
    return None
