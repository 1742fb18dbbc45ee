"""What the distributions share, and what a user's own may import."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from autograd_core import dtypes
from autograd_core.autograd.grad_mode import enable_grad
from autograd_core.devices import Device
from autograd_core.ops import factories
from autograd_core.ops.sampling import randn
from autograd_core.ops.views import broadcast_tensors
from autograd_core.tensor_base import Operand, is_tensor
from autograd_core.unsupported import missing_from

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


def broadcast_all(*values: Operand) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the type of the first tensor."""
    dtype = next((each.dtype for each in values if is_tensor(each)), dtypes.get_default_dtype())
    return broadcast_tensors(
        *(each if is_tensor(each) else factories.tensor(each, dtype=dtype) for each in values)
    )


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities away from 0 and 1, so that their logarithms are finite."""
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def lazy_property(compute: Callable[[Any], Tensor]) -> functools.cached_property[Tensor]:
    """A parameter's other form. It is computed once, with a gradient whatever the mode is then."""
    return functools.cached_property(enable_grad()(compute))


def sum_rightmost(value: Tensor, count: int) -> Tensor:
    return value.sum(tuple(range(-count, 0))) if count else value


def _standard_normal(shape: Sequence[int], dtype: dtypes.dtype, device: Device = None) -> Tensor:
    return randn(shape, dtype=dtype, device=device)


globals()["__getattr__"] = missing_from(__name__)
