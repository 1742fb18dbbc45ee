"""Says which row of which batch a non-finite value began in."""

from collections.abc import Sequence

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Call, OptimizerEvent
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.outliers import row_in_words
from autograd_diagnosis.trace.tables import Batch

_MAX_SITES = 200_000


class BatchRows(Recorder):
    """Follows batches through the ops. It runs only in the steps that `--rewind` traces."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._batches = self.state.batches
        self._by_site: dict[Site, Batch | None] = {}
        self._latest: Batch | None = None

    def after_op(self, call: Call) -> None:
        batches = [batch for each in call.operands if (batch := self._batches.find(each))]
        batch = max(batches, key=lambda each: each.is_loaded, default=None)
        if batch is None and call.records:
            batch = self._data_among(call.operands)
        if batch is not None:
            self._latest = batch
            for result in call.results:
                if not self.state.extras.is_parameter(result):
                    self._batches.put(result, batch._replace(loaded_at=0))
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
