"""Pooling over the last one, two or three dimensions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from autograd_core.memory import Array
from autograd_core.nn.functional.windows import Window
from autograd_core.ops.define import Values, multi_primitive, op, primitive
from autograd_core.shapes import Ints, Shape, Size, per_dimension, with_size
from autograd_core.summation import accurate_sum
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "lp_pool1d", "lp_pool2d", "lp_pool3d", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d",
    "max_unpool2d", "max_unpool3d",
]  # fmt: skip


class Span(NamedTuple):
    """Along a dimension of length `size`, where each box starts and ends. Neither ever falls."""

    starts: Array
    ends: Array
    size: int

    def transposed(self) -> Span:
        """For each position, the range of the boxes that hold it."""
        places = np.arange(self.size)
        first, last = (each.searchsorted(places, "right") for each in (self.ends, self.starts))
        return Span(first, last, len(self.starts))


Spans: TypeAlias = Sequence[Span]
# None keeps the size of its dimension.
OutputSize: TypeAlias = int | Sequence[int | None]


def _check_pooled(name: str, input: Tensor, dims: int) -> Size:
    """Check the input of a pooling over `dims` dimensions, and return their sizes."""
    if input.ndim not in (dims + 1, dims + 2) or 0 in input.shape[-dims - 1 :]:
        raise RuntimeError(
            f"{name}{dims}d: non-empty {dims + 1}D or {dims + 2}D (batch mode) tensor expected for "
            f"input, but got {list(input.shape)}"
        )
    return input.shape[-dims:]


def _pooling_window(
    space: Shape,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Window:
    dims = len(space)
    kernel = per_dimension(kernel_size, dims, "kernel_size")
    pads = per_dimension(padding, dims, "padding")
    strides = kernel if stride in (None, (), []) else per_dimension(stride, dims, "stride")
    window = Window(kernel, strides, per_dimension(dilation, dims, "dilation"), pads, pads)
    if any(2 * pad > size for pad, size in zip(pads, kernel, strict=True)):
        raise RuntimeError(
            f"pad should be at most half of kernel size, but got pad={pads} for {kernel}"
        )
    if not ceil_mode:
        return window
    after = []
    for size, pad, reach, step in zip(space, pads, window.reach, strides, strict=True):
        # One more window is added if it starts inside the input.
        last_start = -(-(size + 2 * pad - reach) // step) * step
        after.append(last_start + reach - size - pad if last_start < size + pad else pad)
    return window._replace(after=tuple(after))


def _max_pool_gradient(grad: Tensor, input: Tensor, indices: Tensor, window: Window) -> Tensor:
    first = -len(window.kernel)
    planes = grad.new_zeros(*input.shape[:first], input.shape[first:].numel())
    return planes.scatter_add(-1, indices.flatten(first), grad.flatten(first)).view(input.shape)


def _maxima(input: Tensor, window: Window) -> Values:
    leading, space = input.shape[: -len(window.kernel)], input.shape[-len(window.kernel) :]
    planes = np.ascontiguousarray(input._array).reshape(1, leading.numel(), *space)
    lowest = -np.inf if input.is_floating_point() else np.iinfo(planes.dtype).min
    positions = window.positions(space)
    shape = (math.prod(window.kernel), *positions)
    windows = window.slide(planes, lowest).reshape(planes.shape[1], *shape)
    sources = window.slide(np.arange(space.numel()).reshape(1, 1, *space), -1).reshape(1, *shape)
    peaks = windows.max(1, keepdims=True)
    # The first peak that is not padding, or else the last NaN.
    first = ((windows == peaks) & (sources >= 0)).argmax(1, keepdims=True)
    last_nan = shape[0] - 1 - np.isnan(windows[:, ::-1]).argmax(1, keepdims=True)
    winners = np.where(np.isnan(peaks), last_nan, first)
    indices = np.take_along_axis(sources, winners, 1)
    return [each.reshape(*leading, *positions) for each in (peaks, indices)]


_max_pool, _max_pool_3d = (
    multi_primitive(name, ("result", "indices"), input=_max_pool_gradient)(_maxima)
    for name in ("MaxPool2DWithIndicesBackward0", "MaxPool3DWithIndicesBackward0")
)


def _pool_maxima(dims: int, input: Tensor, return_indices: bool, *settings: Any) -> Any:
    window = _pooling_window(_check_pooled("max_pool", input, dims), *settings)
    values_and_indices = (_max_pool_3d if dims == 3 else _max_pool)(input, window)
    return values_and_indices if return_indices else values_and_indices[0]


@op
def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return _pool_maxima(1, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@op
def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return _pool_maxima(2, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


@op
def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    return _pool_maxima(3, input, return_indices, kernel_size, stride, padding, dilation, ceil_mode)


def _unpool(
    dims: int, input: Tensor, indices: Tensor, output_size: Sequence[int] | None, *settings: Any
) -> Tensor:
    positions = _check_pooled("max_unpool", input, dims)
    if indices.shape != input.shape:
        raise RuntimeError(
            f"Expected shape of indices to be: {list(input.shape)} but got: {list(indices.shape)}"
        )
    kernel_size, stride, padding = settings
    window = _pooling_window(positions, kernel_size, stride, padding, 1, False)
    usual = window.covered(positions)
    space = usual if output_size is None else tuple(output_size[-dims:])
    if any(
        abs(size - plain) >= step
        for size, plain, step in zip(space, usual, window.stride, strict=True)
    ):
        raise ValueError(
            f"invalid output_size {list(space)}: it must be within a stride of {list(usual)}"
        )
    planes = input.new_zeros(*input.shape[:-dims], math.prod(space))
    return planes.scatter(-1, indices.flatten(-dims), input.flatten(-dims)).unflatten(-1, space)


@op
def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return _unpool(1, input, indices, output_size, kernel_size, stride, padding)


@op
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return _unpool(2, input, indices, output_size, kernel_size, stride, padding)


@op
def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return _unpool(3, input, indices, output_size, kernel_size, stride, padding)


def _spread_over_boxes(grad: Tensor, spans: Spans) -> Tensor:
    return _sum_boxes(grad, [each.transposed() for each in spans])


@primitive("AvgPool2DBackwardBackward0", input=_spread_over_boxes)
def _sum_boxes(input: Tensor, spans: Spans) -> Values:
    return _box_sums(input._array, spans).astype(input._array.dtype, "C", copy=False)


def _box_sums(array: Array, spans: Spans) -> Array:
    for axis, (starts, ends, size) in enumerate(spans, array.ndim - len(spans)):
        # A box that is shorter than the longest is filled up from an added slice of zeros.
        chosen = starts[:, None] + np.arange((ends - starts).max(initial=0))
        chosen[chosen >= ends[:, None]] = size
        padded = np.concatenate(
            [array, np.zeros(with_size(array.shape, axis, 1), array.dtype)], axis
        )
        array = accurate_sum(padded.take(chosen, axis), (axis + 1,))
    return array


def _box_means(input: Tensor, spans: Spans, counts: Array) -> Values:
    return (_box_sums(input._array, spans) / counts).astype(input._array.dtype, "C")


def _average_gradient(grad: Tensor, input: Tensor, spans: Spans, counts: Array) -> Tensor:
    return _spread_over_boxes(grad / wrap(counts.astype(grad._array.dtype)), spans)


def _box_mean_primitive(node_name: str) -> Callable[[Tensor, Spans, Array], Tensor]:
    """An op that sums over boxes, and divides each sum by its count."""
    return primitive(node_name, input=_average_gradient)(_box_means)


_average_pool = _box_mean_primitive("AvgPool2DBackward0")
_average_pool_3d = _box_mean_primitive("AvgPool3DBackward0")


def _box_sizes(lengths: Sequence[Array]) -> Array:
    """The number of elements in each box, from the boxes' lengths along each dimension."""
    return functools.reduce(np.multiply.outer, lengths)


def _pool_means(
    input: Tensor, window: Window, count_include_pad: bool, divisor: int | None
) -> Tensor:
    if divisor == 0:
        raise RuntimeError("divisor must be not zero")
    space = input.shape[-len(window.kernel) :]
    spans, lengths = [], []
    for axis, count in enumerate(window.positions(space)):
        starts = np.arange(count) * window.stride[axis] - window.before[axis]
        ends = np.minimum(starts + window.kernel[axis], space[axis] + window.before[axis])
        span = Span(np.maximum(starts, 0), np.minimum(ends, space[axis]), space[axis])
        spans.append(span)
        lengths.append(ends - starts if count_include_pad else span.ends - span.starts)
    counts = _box_sizes(lengths) if divisor is None else np.array(divisor)
    return (_average_pool_3d if len(space) == 3 else _average_pool)(input, spans, counts)


@op
def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    space = _check_pooled("avg_pool", input, 1)
    window = _pooling_window(space, kernel_size, stride, padding, 1, ceil_mode)
    return _pool_means(input, window, count_include_pad, None)


@op
def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    space = _check_pooled("avg_pool", input, 2)
    window = _pooling_window(space, kernel_size, stride, padding, 1, ceil_mode)
    return _pool_means(input, window, count_include_pad, divisor_override)


@op
def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    space = _check_pooled("avg_pool", input, 3)
    window = _pooling_window(space, kernel_size, stride, padding, 1, ceil_mode)
    return _pool_means(input, window, count_include_pad, divisor_override)


def _pool_norms(
    dims: int, input: Tensor, p: float, kernel_size: Ints, stride: Ints | None, ceil_mode: bool
) -> Tensor:
    window = _pooling_window(
        _check_pooled("lp_pool", input, dims), kernel_size, stride, 0, 1, ceil_mode
    )
    if math.isinf(p):
        sign = 1 if p > 0 else -1
        return sign * (_max_pool_3d if dims == 3 else _max_pool)(sign * input.abs(), window)[0]
    means = _pool_means(input**p, window, True, None)
    # The `relu` makes the gradient zero, rather than NaN, where the sum is zero.
    return (means.sign() * means.abs().relu() * math.prod(window.kernel)) ** (1 / p)


@op
def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    return _pool_norms(1, input, norm_type, kernel_size, stride, ceil_mode)


@op
def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    return _pool_norms(2, input, norm_type, kernel_size, stride, ceil_mode)


@op
def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    return _pool_norms(3, input, norm_type, kernel_size, stride, ceil_mode)


def _adaptive_bounds(
    name: str, dims: int, input: Tensor, output_size: OutputSize
) -> list[tuple[Array, Array]]:
    """For each dimension, where the boxes start and where they end."""
    space = _check_pooled(name, input, dims)
    wanted = output_size if isinstance(output_size, Sequence) else (output_size,) * dims
    if len(wanted) != dims or any(count is not None and count < 0 for count in wanted):
        raise RuntimeError(
            f"{name}{dims}d: output_size must be {dims} non-negative values, but got {list(wanted)}"
        )
    bounds = []
    for size, count in zip(space, wanted, strict=True):
        boxes = np.arange(size if count is None else count)
        parts = max(len(boxes), 1)
        bounds.append((boxes * size // parts, -(-(boxes + 1) * size // parts)))
    return bounds


_adaptive_pool = _box_mean_primitive("AdaptiveAvgPool2DBackward0")
_adaptive_pool_3d = _box_mean_primitive("AdaptiveAvgPool3DBackward0")


def adaptive_means(dims: int, input: Tensor, output_size: OutputSize) -> Tensor:
    bounds = _adaptive_bounds("adaptive_avg_pool", dims, input, output_size)
    if all(len(starts) == 1 for starts, _ in bounds):
        return input.mean(tuple(range(-dims, 0)), True)
    spans = [Span(*each, size) for each, size in zip(bounds, input.shape[-dims:], strict=True)]
    counts = _box_sizes([ends - starts for starts, ends in bounds])
    return (_adaptive_pool_3d if dims == 3 else _adaptive_pool)(input, spans, counts)


@op
def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_means(1, input, output_size)


@op
def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_means(2, input, output_size)


@op
def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_means(3, input, output_size)


def _adaptive_maxima(
    dims: int, input: Tensor, output_size: OutputSize, return_indices: bool
) -> Any:
    bounds = _adaptive_bounds("adaptive_max_pool", dims, input, output_size)
    space = input.shape[-dims:]
    values, indices = input, wrap(np.arange(space.numel()).reshape(space)).expand(input.shape)
    # The last dimension goes first, so that among ties the earliest element wins.
    for axis, (starts, ends) in zip(reversed(range(input.ndim)), reversed(bounds), strict=False):
        # A shorter box repeats its last member.
        steps = np.arange((ends - starts).max(initial=1))
        members = wrap(np.minimum(starts[:, None] + steps, ends[:, None] - 1))
        key = (*(slice(None),) * axis, members)
        values, winners = values[key].max(axis + 1)
        indices = indices[key].gather(axis + 1, winners.unsqueeze(axis + 1)).squeeze(axis + 1)
    return (values, indices) if return_indices else values


@op
def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    return _adaptive_maxima(1, input, output_size, return_indices)


@op
def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    return _adaptive_maxima(2, input, output_size, return_indices)


@op
def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    return _adaptive_maxima(3, input, output_size, return_indices)
