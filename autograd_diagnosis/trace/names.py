"""Names a leaf without reading a frame's locals, which would keep their tensors alive."""

import ast

from autograd_diagnosis.history.history import numbered
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.state import TraceState
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable

_MANY_NAMESAKES = 32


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


class _Namesakes:
    """Hands out "weight", "weight (2)" and so on. A new leaf takes the name of one that is gone."""

    def __init__(self, name: str) -> None:
        self._unused = numbered(name)
        self._owners: dict[str, LeafRecord] = {}
        self._free: list[str] = []
        self._next_search = 0

    def name_for(self, leaf: LeafRecord) -> str:
        if not self._free and len(self._owners) >= self._next_search:
            owners = self._owners.items()
            self._free = [name for name, owner in reversed(owners) if owner.tensor is None]
            # Where very many are all alive, a search for each new one would take quadratic time.
            is_futile = not self._free and len(self._owners) > _MANY_NAMESAKES
            self._next_search = 2 * len(self._owners) if is_futile else 0
        name = self._free.pop() if self._free else next(self._unused)
        self._owners[name] = leaf
        return name


class UniqueNames:
    """The names of one run's weights. A second model's are as "fc.bias (2)"."""

    def __init__(self, state: TraceState, spans: Spans) -> None:
        self._state = state
        self._spans = spans
        self._names: WeakTable[str] = WeakTable()
        self._namesakes: dict[str, _Namesakes] = {}

    def of(self, tensor: Tensor) -> str:
        if (known := self._names.find(tensor)) is not None:
            return known
        name = leaf_name(self._state, self._spans, tensor) or "parameter"
        if name not in self._namesakes:
            self._namesakes[name] = _Namesakes(name)
        return self._names.put(tensor, self._namesakes[name].name_for(self._state.leaf(tensor)))
