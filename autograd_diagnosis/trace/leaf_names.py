"""Names a leaf without reading a frame's locals, which would keep their tensors alive."""

import ast

from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor


def leaf_name(check: Check, tensor: Tensor) -> str:
    """Return its path in its model, else the variable that it was first given to, else ""."""
    if path := check.state.sites.modules.path(tensor):
        return path
    record = check.state.leaves.find(tensor)
    if record is None or record.made is None:
        return ""
    location = check.spans.locate(record.made)
    match location.statement:
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target], value=value):
            return location.text(target) if value is location.expression else ""
    return ""
