"""Keeps an optimizer's step from changing anything."""

from typing import Any

from autograd_diagnosis.trace.steps import parameters_of


def drop_gradients(optimizer: Any) -> None:
    for parameter in parameters_of(optimizer):
        parameter.grad = None


class Hold:
    """A hook cannot skip a step. So the step runs, but with no gradient and no parameter."""

    def __init__(self) -> None:
        self._taken: list[tuple[dict[str, Any], list[Any]]] = []

    def begin(self, optimizer: Any) -> None:
        drop_gradients(optimizer)
        for group in optimizer.param_groups:
            self._taken.append((group, group["params"]))
            group["params"] = []

    def end(self) -> None:
        while self._taken:
            group, parameters = self._taken.pop()
            group["params"] = parameters
