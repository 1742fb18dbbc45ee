"""`watch(on_step=)`: a step's record as a flat dict of numbers, as trackers take it."""

import functools
import math
import statistics
from collections import defaultdict

from autograd_diagnosis.history.record import StepRecord, TermOrigin, TermRecord
from autograd_diagnosis.source.spans import Spans


class Figures:
    """Names the figures of one run."""

    def __init__(self, spans: Spans) -> None:
        self._spans = spans
        self._first_optimizer = ""
        self._name_of = functools.lru_cache(maxsize=1024)(self._name)

    def of(self, record: StepRecord) -> dict[str, float]:
        """A figure that the step does not have is left out."""
        figures = {"loss": record.loss, "loss_scale": record.loss_scale, "rate": record.rate}
        if len(record.rates) > 1:
            figures |= {f"rate/{group}": rate for group, rate in enumerate(record.rates)}
        weights = [each for each in record.weights if each.gradient_norm is not None]
        figures["gradient_norm"] = math.hypot(*(each.unclipped_norm or 0 for each in weights))
        if record.clips:
            figures["clipped_norm"] = math.hypot(*(each.gradient_norm or 0 for each in weights))
        figures |= {f"gradient_norm/{each.name}": each.unclipped_norm for each in weights}
        terms: defaultdict[str, list[TermRecord]] = defaultdict(list)
        for term in (term for each in record.passes for term in each.terms):
            terms[self._name_of(term.origin)].append(term)
        for name, alike in terms.items():
            figures[f"term/{name}"] = statistics.mean(each.value for each in alike)
            figures[f"term_weight/{name}"] = statistics.mean(each.weight for each in alike)
        self._first_optimizer = self._first_optimizer or record.optimizer
        prefix = "" if record.optimizer == self._first_optimizer else f"{record.optimizer}/"
        return {prefix + name: float(x) for name, x in figures.items() if x is not None}

    def _name(self, origin: TermOrigin) -> str:
        """Return a name such as "train.py:41:12 cross_entropy"."""
        column = self._spans.locate(origin.site).start[1]
        return f"{self._spans.place(origin.site)}:{column} {origin.site.op}"
