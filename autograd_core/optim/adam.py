"""Adam, and its variant with decoupled weight decay."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autograd_core._tensor import Tensor
from autograd_core.memory import Array
from autograd_core.ops.writing import check_not_inference
from autograd_core.optim.optimizer import Group, Optimizer, Params, as_reals, check_settings
from autograd_core.quiet import quiet_context


class Adam(Optimizer):
    """Steps by the gradients' running mean, over the root of their running mean square."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        for index, beta in enumerate(betas):
            if not 0 <= beta < 1:
                raise ValueError(f"Invalid beta parameter at index {index}: {beta}")
        settings = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, check_settings(settings, "lr", "eps", "weight_decay"))

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        lr, beta1, beta2 = map(float, (group["lr"], *group["betas"]))
        if group["weight_decay"] and group["decoupled_weight_decay"]:
            param.mul_(1 - lr * group["weight_decay"])
        elif group["weight_decay"]:
            grad = grad.add(param, alpha=group["weight_decay"])
        step = self._count_step(param)
        written = [
            as_reals(param),
            self._buffer(param, "exp_avg"),
            self._buffer(param, "exp_avg_sq"),
        ]
        if group["amsgrad"]:
            written.append(self._buffer(param, "max_exp_avg_sq"))
        for tensor in written:
            check_not_inference(tensor)
            tensor._counter.version += 1
        # The bias corrections go into the numbers, which saves a pass over the tensors.
        correction = math.sqrt(1 - beta2**step)
        rate, eps = lr * correction / (1 - beta1**step), group["eps"] * correction
        arrays = [tensor._array for tensor in written]
        quiet_context().run(_move, rate, beta1, beta2, eps, as_reals(grad)._array, *arrays)


def _move(
    rate: float,
    beta1: float,
    beta2: float,
    eps: float,
    grad: Array,
    param: Array,
    mean: Array,
    square: Array,
    peak: Array | None = None,
) -> None:
    """In NumPy, so that every step shares one temporary array, which stays in the cache."""
    work = np.empty_like(param)
    np.subtract(grad, mean, out=work)
    work *= 1 - beta1
    mean += work
    np.multiply(grad, 1 - beta2, out=work)
    work *= grad
    square *= beta2
    square += work
    np.sqrt(square if peak is None else np.maximum(peak, square, out=peak), out=work)
    work += eps
    np.divide(mean, work, out=work)
    work *= rate
    param -= work


class AdamW(Adam):
    """`Adam` whose weight decay shrinks the weights directly."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        """`options` are those that `Adam` takes by keyword."""
        super().__init__(
            params, lr, betas, eps, weight_decay, amsgrad, decoupled_weight_decay=True, **options
        )
