"""Normalizing activations and vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autograd_core.autograd.grad_mode import no_grad
from autograd_core.autograd.state import state
from autograd_core.dtypes import BY_NUMPY_TYPE, HALF_TYPES, finfo, working_type
from autograd_core.memory import row_major
from autograd_core.nn.functional.layers import pad
from autograd_core.ops.complex_support import require_real
from autograd_core.ops.define import Out, Values, multi_primitive, op, primitive
from autograd_core.ops.promotion import (
    common_type,
    require_floating,
    require_same_type,
    values_of,
)
from autograd_core.ops.reductions import reduced_count
from autograd_core.ops.statistics import _vector_norm
from autograd_core.shapes import Ints, Shape, as_ints, broadcast_shapes
from autograd_core.summation import accurate_sum

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "batch_norm", "cosine_similarity", "group_norm", "instance_norm", "layer_norm",
    "local_response_norm", "normalize", "rms_norm",
]  # fmt: skip


class Layout(NamedTuple):
    """What tells layer, batch and group norm apart."""

    # The shape in which the input is standardized, and the axes of that shape to do it over.
    grouped: Shape
    axes: Shape
    # The shape of the weight and the bias, and that in which they broadcast against the input.
    parameter: Shape
    affine: Shape


def _standardize(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, layout: Layout, eps: float
) -> Values:
    """The result, and for the gradient the standardized input and its inverse deviation."""
    dtype = input._array.dtype
    x = row_major(values_of(input, working_type(dtype))).reshape(layout.grouped)
    count = reduced_count(x.shape, layout.axes)
    standard = x - accurate_sum(x, layout.axes, True) / count
    variance = accurate_sum(standard * standard, layout.axes, True) / count
    scale = 1 / np.sqrt(variance + eps)
    standard *= scale
    result = standard.reshape(input._array.shape)
    result = result.copy() if weight is None else result * weight._array.reshape(layout.affine)
    if bias is not None:
        result += bias._array.reshape(layout.affine)
    return result.astype(dtype, copy=False), standard, scale


def _gradients(
    grad: Tensor,
    needs: Sequence[bool],
    input: Tensor,
    weight: Tensor | None,
    standard: Tensor,
    scale: Tensor,
    layout: Layout,
    eps: float,
) -> tuple[Tensor | None, ...]:
    axes = layout.axes
    if state.recording or state.dual_levels:
        # The saved statistics have no history, and a second derivative must see theirs.
        grouped = input.reshape(layout.grouped)
        centred = grouped - grouped.mean(axes, True)
        scale = ((centred * centred).mean(axes, True) + eps).rsqrt()
        standard = centred * scale
    of_input = of_weight = of_bias = None
    if needs[0]:
        inner = grad if weight is None else grad * weight.reshape(layout.affine)
        inner = inner.reshape(layout.grouped)
        along_standard = standard * (inner * standard).mean(axes, True)
        of_input = ((inner - inner.mean(axes, True) - along_standard) * scale).reshape(input.shape)
    if needs[1]:
        products = grad * standard.reshape(input.shape)
        of_weight = products.sum_to_size(layout.affine).reshape(layout.parameter)
    if needs[2]:
        of_bias = grad.sum_to_size(layout.affine).reshape(layout.parameter)
    return of_input, of_weight, of_bias


def _norm_primitive(
    node_name: str, formula: Callable[..., Any]
) -> Callable[[Callable[..., Values]], Callable[..., tuple[Tensor, ...]]]:
    formulas = dict.fromkeys(("input", "weight", "bias"), formula)
    return multi_primitive(node_name, ("result", "standard", "scale"), 1, **formulas)


_layer_norm = _norm_primitive(
    "NativeLayerNormBackward0",
    lambda grad, needs, input, weight, bias, standard, scale, layout, eps: _gradients(
        grad, needs, input, weight, standard, scale, layout, eps
    ),
)(_standardize)
_group_norm = _norm_primitive("NativeGroupNormBackward0", _gradients)(_standardize)


def _check_parameters(name: str, input: Tensor, shape: Shape, *tensors: Tensor | None) -> None:
    require_floating(name, input)
    for tensor in tensors:
        if tensor is not None and tensor._array.shape != shape:
            raise RuntimeError(
                f"{name}: expected parameters of shape {list(shape)} for input of shape "
                f"{list(input.shape)}, but got {list(tensor.shape)}"
            )
    if input._array.dtype not in HALF_TYPES:
        require_same_type(name, input, *tensors)


def _by_channel(input: Tensor) -> Shape:
    return (input.size(1), *(1,) * (input.ndim - 2))


def _last_axes(input: Tensor, last: Shape) -> Shape:
    """The last axes of `input`, which must have the sizes `last`."""
    shape = input._array.shape
    if not last or shape[-len(last) :] != last:
        raise RuntimeError(
            f"Given normalized_shape={list(last)}, expected input with shape [*, "
            f"{', '.join(map(str, last))}], but got input of size{list(shape)}"
        )
    return tuple(range(len(shape) - len(last), len(shape)))


def _update_statistics(
    input: Tensor,
    axes: Shape,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    momentum: float,
) -> None:
    """Move towards each channel's statistics over `axes`. As in PyTorch, this counts no version."""
    samples = input.detach()
    for running, measure in ((running_mean, samples.mean), (running_var, samples.var)):
        if running is not None and input.numel():
            found = measure(axes)
            running.data.mul_(1 - momentum).add_(
                found if 0 in axes else found.mean(0), alpha=momentum
            )


@op
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    shape, last = input._array.shape, as_ints(normalized_shape)
    axes = _last_axes(input, last)
    _check_parameters("layer_norm", input, last, weight, bias)
    return _layer_norm(input, weight, bias, Layout(shape, axes, last, last), eps)[0]


@op
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    if input.ndim < 2 or input.size(1) % num_groups:
        raise RuntimeError(
            "Expected number of channels in input to be divisible by num_groups, but got input of "
            f"shape {list(input.shape)} and num_groups={num_groups}"
        )
    _check_parameters("group_norm", input, input.shape[1:2], weight, bias)
    grouped = (len(input), num_groups, input.shape[1:].numel() // num_groups)
    layout = Layout(grouped, (2,), input.shape[1:2], _by_channel(input))
    return _group_norm(input, weight, bias, layout, eps)[0]


@op
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if eps < 0:
        raise ValueError(f"batch_norm eps must be non-negative, but got {eps}")
    if input.shape == (0,):
        return input.clone()
    channels = (input.size(1),)
    _check_parameters("batch_norm", input, channels, running_mean, running_var, weight, bias)
    if not training:
        if running_mean is None or running_var is None:
            raise RuntimeError("running_mean and running_var must be defined in evaluation mode")
        return _frozen_batch_norm(input, weight, bias, running_mean, running_var, eps)
    axes = (0, *range(2, input.ndim))
    if reduced_count(input.shape, axes) == 1:
        raise ValueError(
            f"Expected more than 1 value per channel when training, got input size {input.shape}"
        )
    _update_statistics(input, axes, running_mean, running_var, momentum)
    layout = Layout(input.shape, axes, channels, _by_channel(input))
    return _batch_norm(input, weight, bias, running_mean, running_var, True, layout, eps)[0]


def _training_gradients(
    grad: Tensor,
    needs: Sequence[bool],
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    standard: Tensor,
    scale: Tensor,
    layout: Layout,
    eps: float,
) -> tuple[Tensor | None, ...]:
    """It names the running statistics only because PyTorch saves them."""
    return _gradients(grad, needs, input, weight, standard, scale, layout, eps)


@_norm_primitive("NativeBatchNormBackward0", _training_gradients)
def _batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    layout: Layout,
    eps: float,
) -> Values:
    return _standardize(input, weight, bias, layout, eps)


def _frozen_gradients(
    grad: Tensor,
    needs: Sequence[bool],
    input: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    eps: float,
) -> tuple[Tensor | None, ...]:
    shape, axes = _by_channel(input), (0, *range(2, input.ndim))
    scaled = grad * (running_var.reshape(shape) + eps).rsqrt()
    return (
        scaled if weight is None else scaled * weight.reshape(shape),
        (scaled * (input - running_mean.reshape(shape))).sum(axes) if needs[1] else None,
        grad.sum(axes) if needs[2] else None,
    )


@primitive(
    "NativeBatchNormBackward0", **dict.fromkeys(("input", "weight", "bias"), _frozen_gradients)
)
def _frozen_batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    eps: float,
) -> Values:
    shape = _by_channel(input)
    scale = (1 if weight is None else weight._array) / np.sqrt(running_var._array + eps)
    result = (input._array - running_mean._array.reshape(shape)) * scale.reshape(shape)
    if bias is not None:
        result += bias._array.reshape(shape)
    return result.astype(input._array.dtype, "C", copy=False)


@op
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    axes = tuple(range(2, input.ndim))
    if input.shape[2:].numel() == 1:
        raise ValueError(
            f"Expected more than 1 spatial element when training, got input size {input.shape}"
        )
    channels = (input.size(1),)
    _check_parameters("instance_norm", input, channels, running_mean, running_var, weight, bias)
    _update_statistics(input, axes, running_mean, running_var, momentum)
    layout = Layout(input.shape, axes, channels, _by_channel(input))
    return _batch_norm(input, weight, bias, None, None, True, layout, eps)[0]


@op
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    axes = _last_axes(input, as_ints(normalized_shape))
    require_floating("rms_norm", input)
    if weight is not None and weight.shape != as_ints(normalized_shape):
        raise RuntimeError(
            f"Expected weight to be of same shape as normalized_shape {list(normalized_shape)}, "
            f"but got {list(weight.shape)}"
        )
    x = input.contiguous().to(BY_NUMPY_TYPE[working_type(input._array.dtype)])
    eps = finfo(x.dtype).eps if eps is None else eps
    result = x * (x.square().mean(axes, True) + eps).rsqrt()
    return (result if weight is None else result * weight).to(input)


@op
def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    require_real("local_response_norm", input)
    if input.ndim < 3:
        raise ValueError(
            f"Expected 3D or higher dimensionality input (got {input.ndim} dimensions)"
        )
    if not input.numel():
        return input
    squares = pad(input.square().movedim(1, -1), (size // 2, (size - 1) // 2))
    means = squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)
    return input / (means * alpha + k) ** beta


@op
def normalize(
    input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12, out: Out = None
) -> Tensor:
    return input / input.norm(p, dim, True).clamp_min(eps)


@op
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    if eps < 0:
        raise RuntimeError(f"eps must be non-negative, got: {eps}")
    require_real("cosine_similarity", x1, x2)

    def direction(x: Tensor) -> Tensor:
        x = x.to(dtype).expand(shape)
        length = _vector_norm(x, 2, dim, True, None).clone()
        with no_grad():
            length.clamp_min_(eps)
        return x / length

    shape, dtype = broadcast_shapes(x1.shape, x2.shape), BY_NUMPY_TYPE[common_type(x1, x2)]
    return (direction(x1) * direction(x2)).sum(dim)
