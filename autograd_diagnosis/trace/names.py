"""Names a leaf without reading a frame's locals, which would keep their tensors alive."""

import ast

from autograd_diagnosis.history.history import numbered
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable


def leaf_name(state: TraceState, spans: Spans, tensor: Tensor) -> str:
    """Return its path in its model, else the variable that it was first given to, else ""."""
    if path := state.sites.modules.path(tensor):
        return path
    record = state.leaves.find(tensor)
    if record is None or record.made is None:
        return ""
    location = spans.locate(record.made)
    match location.statement:
        case ast.Assign(targets=[ast.Name() | ast.Attribute() as target], value=value):
            return location.text(target) if value is location.expression else ""
    return ""


class UniqueNames:
    """The names of one run's weights. A second model's are as "fc.bias (2)"."""

    def __init__(self, state: TraceState, spans: Spans) -> None:
        self._state = state
        self._spans = spans
        self._names: WeakTable[str] = WeakTable()
        self._owners: dict[str, LeafRecord] = {}

    def of(self, tensor: Tensor) -> str:
        """A new weight takes over the name of one that is gone."""
        if (known := self._names.find(tensor)) is not None:
            return known
        for name in numbered(leaf_name(self._state, self._spans, tensor) or "parameter"):
            if name not in self._owners or self._owners[name].tensor is None:
                break
        self._owners[name] = self._state.leaf(tensor)
        return self._names.put(tensor, name)
