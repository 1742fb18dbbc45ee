"""Adadelta."""

from __future__ import annotations

from autograd_core._tensor import Tensor
from autograd_core.optim.optimizer import Group, Optimizer, Params, as_reals, check_settings


class Adadelta(Optimizer):
    """Scales each step by the ratio of the recent steps' size to the recent gradients'."""

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"Invalid rho value: {rho}")
        settings = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, check_settings(settings, "lr", "eps", "weight_decay"))

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        rho, eps = group["rho"], group["eps"]
        if group["weight_decay"]:
            grad = grad.add(param, alpha=group["weight_decay"])
        grad = as_reals(grad)
        self._count_step(param)
        of_grads = self._buffer(param, "square_avg").mul_(rho).addcmul_(grad, grad, value=1 - rho)
        of_steps = self._buffer(param, "acc_delta")
        step = (of_steps + eps).sqrt() / (of_grads + eps).sqrt() * grad
        of_steps.mul_(rho).addcmul_(step, step, value=1 - rho)
        as_reals(param).add_(step, alpha=-float(group["lr"]))
