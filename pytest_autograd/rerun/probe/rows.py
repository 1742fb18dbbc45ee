"""Follows how the program makes its batches, to learn whether an input's rows are samples."""

from enum import IntEnum
from typing import NamedTuple

from autograd_diagnosis.trace.containers import tensors_of
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, Fetch
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.tables import WeakTable

_SELECTS_ROWS = ("__getitem__", "index_select", "narrow", "split", "chunk", "tensor_split")


class Source(IntEnum):
    """Where rows come from. The later, the surer it is that they are samples."""

    UNKNOWN = 0
    SLICE = 1  # Neighbours in a larger tensor. They may also be a stretch of time.
    DRAWN = 2  # A loader has collated them, or an index has picked them.


class Rows(NamedTuple):
    """The dimension that holds a tensor's rows, and where they come from."""

    dim: int = 0
    source: Source = Source.UNKNOWN


class RowSources(Recorder):
    """Knows the rows of the tensors that are computed from data alone."""

    wants_ops_with_nodes = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._rows: WeakTable[Rows] = WeakTable()

    def of(self, tensor: Tensor) -> Rows:
        return self._rows.find(tensor) or Rows()

    def batch_fetched(self, fetch: Fetch) -> None:
        for tensor in self._with_values(list(tensors_of(fetch.batch, self.engine.tensor_type))):
            # A collate function may put the positions first.
            dims = [dim for dim, size in enumerate(tensor.shape[:2]) if size == len(fetch.indices)]
            if len(dims) == 1:
                self._rows.put(tensor, Rows(dims[0], Source.DRAWN))
            else:
                self._rows.discard(tensor)

    def after_op(self, call: Call) -> None:
        known = next((each for each in call.operands if id(each) in self._rows), None)
        may_select = call.op.plain in _SELECTS_ROWS
        if call.written or (known is None and not may_select):
            return
        for result in self._with_values(list(call.results)):
            if may_select and _are_some_rows(result, whole := call.operands[0]):
                is_drawn = self.engine.storage(result) is not self.engine.storage(whole)
                is_drawn |= self.of(whole) == (0, Source.DRAWN)
                self._rows.put(result, Rows(0, Source.DRAWN if is_drawn else Source.SLICE))
            elif known is not None and (dim := self._dim_in(result, known)) is not None:
                self._rows.put(result, Rows(dim, self.of(known).source))

    def _dim_in(self, result: Tensor, operand: Tensor) -> int | None:
        """Return the dimension of `result` that holds the rows of `operand`."""
        dim = self.of(operand).dim
        if dim >= operand.ndim:
            return None
        size = operand.shape[dim]
        if self.engine.storage(result) is not self.engine.storage(operand):
            return dim if dim < result.ndim and result.shape[dim] == size else None
        alike = size, operand.stride(dim)
        return next(
            (x for x in range(result.ndim) if (result.shape[x], result.stride(x)) == alike), None
        )

    def _with_values(self, tensors: list[Tensor]) -> list[Tensor]:
        return [each for each in tensors if self.engine.storage(each) is not None and each.ndim]


def _are_some_rows(part: Tensor, whole: Tensor) -> bool:
    """A tensor that has merely lost its first or last rows is a sequence that is being shifted."""
    return bool(part.ndim == whole.ndim and 2 * part.shape[0] <= whole.shape[0])
