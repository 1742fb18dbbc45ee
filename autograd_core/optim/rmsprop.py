"""RMSprop."""

from __future__ import annotations

from autograd_core._tensor import Tensor
from autograd_core.optim.optimizer import Group, Optimizer, Params, as_reals, check_settings


class RMSprop(Optimizer):
    """Divides each gradient by the root of the gradients' running mean square."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        settings = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(
            params, check_settings(settings, "lr", "alpha", "eps", "weight_decay", "momentum")
        )

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        lr, alpha = float(group["lr"]), group["alpha"]
        if group["weight_decay"]:
            grad = grad.add(param, alpha=group["weight_decay"])
        grad = as_reals(grad)
        self._count_step(param)
        square = self._buffer(param, "square_avg").mul_(alpha).addcmul_(grad, grad, value=1 - alpha)
        if group["centered"]:
            mean = self._buffer(param, "grad_avg").lerp_(grad, 1 - alpha)
            square = square.addcmul(mean, mean, value=-1)
        spread = square.sqrt().add_(group["eps"])
        if group["momentum"]:
            velocity = self._buffer(param, "momentum_buffer").mul_(group["momentum"])
            as_reals(param).add_(velocity.addcdiv_(grad, spread), alpha=-lr)
        else:
            as_reals(param).addcdiv_(grad, spread, value=-lr)
