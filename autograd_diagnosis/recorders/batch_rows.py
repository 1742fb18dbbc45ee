"""Says which row of which batch a non-finite value began in."""

from collections.abc import Sequence
from typing import NamedTuple

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check, Context
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, OptimizerEvent
from autograd_diagnosis.trace.outliers import row_in_words
from autograd_diagnosis.trace.tables import WeakTable

_MAX_SITES = 200_000


class Batch(NamedTuple):
    """The batch that a tensor was computed from."""

    rows: int
    indices: Sequence[int] = ()  # Those of its rows in the data set, where they are known.
    is_loaded: bool = False  # A loader gave it. Otherwise it is merely data that met a weight.


class BatchTensors(WeakTable[Batch]):
    """The tensors that come from a batch. Whoever watches the loaders enters theirs."""


class BatchRows(Check):
    """Follows batches through the ops. It runs only in the steps that `--rewind` traces."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._batches = self.state.table(BatchTensors)
        self._by_site: dict[Site, Batch | None] = {}
        self._latest: Batch | None = None

    def after_op(self, call: Call) -> None:
        batches = [batch for each in call.operands if (batch := self._batches.find(each))]
        batch = next((each for each in batches if each.is_loaded), batches[0] if batches else None)
        if batch is None and call.records:
            batch = self._data_among(call.operands)
        if batch is not None:
            self._latest = batch
            for result in call.results:
                if not self.state.extras.is_parameter(result):
                    self._batches.put(result, batch)
        if len(self._by_site) >= _MAX_SITES:
            self._by_site.clear()
        if batch is not None or _are_data(call.operands):
            self._by_site[call.site] = batch

    def after_step(self, step: OptimizerEvent) -> None:
        self._by_site.clear()

    def row_of_batch(self, site: Site, row: int, rows: int) -> str:
        """Name one row of the result of the op at `site`, or return "" if it is of no batch."""
        batch = self._by_site.get(site)
        if batch is None and site in self._by_site:
            # Without a loader, nothing ties the targets to the inputs but their length.
            batch = self._latest if self._latest and not self._latest.is_loaded else None
        if batch is None or rows != batch.rows or rows < 2:
            return ""
        return row_in_words(row, "the batch", batch.indices)

    def _data_among(self, operands: Sequence[Tensor]) -> Batch | None:
        """The first data to meet a weight is the model's input."""
        data = next((each for each in operands if _are_data([each])), None)
        return None if data is None else Batch(data.shape[0])


def _are_data(operands: Sequence[Tensor]) -> bool:
    has_rows = any(each.ndim and not each.is_nested for each in operands)
    return has_rows and not any(each.requires_grad for each in operands)
