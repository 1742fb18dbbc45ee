"""Keeps the vitals under the full trace. Under `--rewind`, the light watch keeps them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autograd_diagnosis.history.vitals import Jump
from autograd_diagnosis.trace.check import Check, Context
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.leaf_names import leaf_name
from autograd_diagnosis.trace.outliers import batches_in_variables, find_outlier
from autograd_diagnosis.trace.tables import WeakTable


def learning_rate(optimizer: Any) -> Any:
    """Return the largest rate of the groups. A rate that is a tensor is returned unread."""
    groups = optimizer.param_groups
    if len(groups) == 1 and type(rate := groups[0].get("lr")) is float:
        return rate
    rates = [group["lr"] for group in groups if group.get("lr") is not None]
    numbers = [float(rate) for rate in rates if isinstance(rate, int | float | np.number)]
    return max(numbers) if numbers else next((r for r in rates if hasattr(r, "detach")), None)


def unique_name(name: str, position: int, taken: Iterable[str]) -> str:
    if not name:
        return f"parameter {position}"
    return f"{name} (parameter {position})" if name in taken else name


class VitalsRecorder(Check):
    """Reads the gradient norms of each step, with one wait for the device."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._names: WeakTable[str] = WeakTable()

    def before_step(self, step: OptimizerEvent) -> None:
        if self.state.extras.api is None:
            return
        gradients: dict[str, Tensor] = {}
        for position, (tensor, _) in enumerate(step.parameters):
            name = self._names.find(tensor)
            if name is None:
                name = unique_name(leaf_name(self, tensor), position, gradients)
                self._names.put(tensor, name)
            gradients[name] = tensor.grad
        norms, (rate,) = self.state.extras.measure(
            list(gradients.values()), [learning_rate(step.optimizer)]
        )
        vitals, loss = self.collector.vitals, None
        if vitals.readings:
            loss = sum(term.value for term in vitals.readings[-1].terms.values())
        by_name = dict(zip(gradients, norms, strict=True))
        if vitals.add_step(type(step.optimizer).__name__, step.number, loss, rate, by_name):
            batches = batches_in_variables(self.engine, self.spans.is_user_code)
            vitals.jumps.append(Jump(step.number, find_outlier(self.engine, batches)))
