"""Gradient clipping, and parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from autograd_core import observer
from autograd_core.autograd.grad_mode import no_grad
from autograd_core.dtypes import numpy_type_of
from autograd_core.nn.utils import rnn as rnn
from autograd_core.ops.joining import cat, stack
from autograd_core.tensor_base import is_tensor, wrap
from autograd_core.unsupported import missing_from

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


def _as_list(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameters] if is_tensor(parameters) else list(parameters)


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [grad for each in parameters if (grad := each.grad) is not None]


def _report_clip(parameters: list[Tensor], limit: float, total_norm: Tensor | None) -> None:
    if observer.training is not None:
        observer.training.gradients_clipped(parameters, limit, total_norm)


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Return the old norm."""
    parameters = _as_list(parameters)
    grads, order = _gradients(parameters), float(norm_type)
    norms = [grad.norm(order) for grad in grads]
    total = stack(norms).norm(order) if norms else wrap(np.zeros((), numpy_type_of(None)))
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"The total norm of order {order} for gradients from `parameters` is non-finite, so it "
            "cannot be clipped."
        )
    factor = (float(max_norm) / (total + 1e-6)).clamp(max=1.0)
    for grad in grads:
        grad.mul_(factor)
    _report_clip(parameters, max_norm, total)
    return total


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    parameters = _as_list(parameters)
    for grad in _gradients(parameters):
        grad.clamp_(-clip_value, clip_value)
    _report_clip(parameters, clip_value, None)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    return cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    start = 0
    for parameter in parameters:
        parameter.data = vec[start : start + parameter.numel()].view_as(parameter).data
        start += parameter.numel()


globals()["__getattr__"] = missing_from(__name__)
