"""Adagrad."""

from __future__ import annotations

from autograd_core import dtypes
from autograd_core._tensor import Tensor
from autograd_core.ops import factories
from autograd_core.optim.optimizer import Group, Optimizer, Params, as_reals, check_settings


class Adagrad(Optimizer):
    """Divides each step by the root of the sum of all the squared gradients so far."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        settings = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        non_negative = "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"
        super().__init__(params, check_settings(settings, *non_negative))

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        for param in param_group["params"]:
            self.state[param]["step"] = factories.tensor(0.0, dtype=dtypes.float32)
            self._buffer(param, "sum").fill_(self.defaults["initial_accumulator_value"])

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        if group["weight_decay"]:
            grad = grad.add(param, alpha=group["weight_decay"])
        grad = as_reals(grad)
        rate = float(group["lr"]) / (1 + (self._count_step(param) - 1) * group["lr_decay"])
        total = self._buffer(param, "sum").addcmul_(grad, grad)
        as_reals(param).addcdiv_(grad, total.sqrt().add_(group["eps"]), value=-rate)
