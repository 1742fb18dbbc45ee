"""Making tensors from data, from a shape, or after another tensor."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast

import numpy as np

from autograd_core import devices, dtypes
from autograd_core.devices import Device, check_device
from autograd_core.dtypes import INT64, NumpyType, numpy_type_of
from autograd_core.memory import Array, Geometry
from autograd_core.ops.define import Out, Values, named, op
from autograd_core.ops.promotion import checked_value, common_type
from autograd_core.quiet import quiet_context
from autograd_core.settings import are_deterministic_algorithms_enabled
from autograd_core.shapes import Ints, Shape, Size, as_ints, from_varargs
from autograd_core.tensor_base import Operand, TensorBase, is_inexact, is_tensor, wrap
from autograd_core.warn import warn

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "arange", "as_tensor", "empty", "empty_like", "empty_strided", "eye", "from_numpy", "full",
    "full_like", "linspace", "logspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip


class Options(TypedDict, total=False):
    """The keywords that every factory takes."""

    dtype: dtypes.dtype | None
    device: Device
    layout: devices.layout | None
    requires_grad: bool
    pin_memory: bool


class LikeOptions(Options, total=False):
    """The keywords of the factories that imitate a tensor."""

    memory_format: devices.memory_format | None


def create(
    build: Callable[[NumpyType], Values],
    default_type: NumpyType | None = None,
    *,
    dtype: dtypes.dtype | None = None,
    device: Device = None,
    layout: devices.layout | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """A new leaf, which holds `build(dtype)`."""
    check_device(device)
    devices.check_layout(layout)
    if pin_memory:
        raise NotImplementedError("pinned memory is not supported by autograd_core")
    tensor = wrap(quiet_context().run(build, numpy_type_of(dtype, default_type)))
    if requires_grad is not False:
        _check_can_require_grad(tensor, requires_grad)
        tensor._requires_grad = True
    return tensor


def as_leaf(tensor: Tensor, requires_grad: bool) -> Tensor:
    _check_can_require_grad(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _check_can_require_grad(tensor: Tensor, flag: object) -> None:
    if not isinstance(flag, bool):
        raise TypeError(f"argument 'requires_grad' must be bool, not {type(flag).__name__}")
    if flag and not is_inexact(tensor):
        raise RuntimeError("Only Tensors of floating point and complex dtype can require gradients")


def create_like(
    input: Tensor, values: Callable[[Shape, NumpyType], Values], options: LikeOptions
) -> Tensor:
    """A new leaf with the shape, type and layout of `input`, filled from `values`."""
    if not is_tensor(input):
        raise TypeError(f"argument 'input' must be Tensor, not {type(input).__name__}")
    source = input._array
    keeps_order = devices.keeps_strides(options.pop("memory_format", None))

    def build(dtype: NumpyType) -> Array:
        array = np.empty_like(
            source, dtype, "K" if keeps_order and 0 not in source.strides else "C"
        )
        array[...] = values(source.shape, dtype)
        return array

    return create(build, source.dtype, **cast(Options, options))


def read_shape(sizes: Sequence[Ints], size: Ints | None = None) -> Shape:
    if not sizes and size is None:
        raise TypeError("missing the size of the tensor")
    shape = from_varargs(sizes, size)
    if shape and min(shape) < 0:
        raise RuntimeError(f"Trying to create tensor with negative dimension: {list(shape)}")
    return shape


def _check_supported(array: Array) -> Array:
    dtypes.own_type(array.dtype)
    return array


def _without_tensors(data: Any, types: set[NumpyType]) -> Any:
    """Nested lists for NumPy to read. `types` gains those that the elements stand for."""
    if isinstance(data, TensorBase | np.ndarray | np.generic):
        array = data._array if isinstance(data, TensorBase) else _check_supported(np.asarray(data))
        types.add(array.dtype)
        return array
    if isinstance(data, str | bytes):
        raise TypeError(f"new(): invalid data type '{type(data).__name__}'")
    if isinstance(data, Sequence):
        if data and set(map(type, data)) in ({float}, {int}):
            types.add(dtypes.numpy_type_of_number(data[0]))
            return data
        return [_without_tensors(item, types) for item in data]
    if not isinstance(data, int | float | complex):
        raise RuntimeError(f"Could not infer dtype of {type(data).__name__}")
    types.add(dtypes.numpy_type_of_number(data))
    return data


@op
def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of `data`, with no history."""
    if is_tensor(data):
        warn("To copy construct from a tensor, it is recommended to use tensor.detach().clone().")
    types: set[NumpyType] = set()
    nested = _without_tensors(data, types)
    inferred = functools.reduce(dtypes.promote, types) if types else None
    return create(lambda dtype: np.array(nested, dtype, order="C"), inferred, **options)


@op
def from_numpy(ndarray: Array) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"expected np.ndarray (got {type(ndarray).__name__})")
    if any(stride < 0 or stride % ndarray.itemsize for stride in _check_supported(ndarray).strides):
        raise ValueError(
            "At least one stride in the given numpy array is negative or not a multiple of the "
            "element size, which is not supported. Pass array.copy() instead."
        )
    result = wrap(ndarray.view(dtypes.own_type(ndarray.dtype), np.ndarray))
    result._storage.shared_with_numpy = True
    return result


@op
def as_tensor(data: Any, dtype: dtypes.dtype | None = None, device: Device = None) -> Tensor:
    """Like `tensor`, but it keeps the memory and the history of `data` where it can."""
    if isinstance(data, np.ndarray):
        data = from_numpy(data)
    if is_tensor(data):
        return data.to(dtype=dtype, device=device)
    return tensor(data, dtype=dtype, device=device)


@op
def zeros(
    *sizes: Ints, size: Ints | None = None, out: Out = None, **options: Unpack[Options]
) -> Tensor:
    return create(functools.partial(np.zeros, read_shape(sizes, size)), **options)


@op
def ones(
    *sizes: Ints, size: Ints | None = None, out: Out = None, **options: Unpack[Options]
) -> Tensor:
    return create(functools.partial(np.ones, read_shape(sizes, size)), **options)


def _unfilled(zeros: Tensor) -> Tensor:
    """An empty tensor holds zeros. In deterministic mode it holds values that get noticed."""
    if are_deterministic_algorithms_enabled():
        if is_inexact(zeros):
            zeros._array[...] = np.nan
        else:
            zeros._array[...] = zeros.dtype is dtypes.bool_ or dtypes.iinfo(zeros.dtype).max
    return zeros


@op
def empty(
    *sizes: Ints, size: Ints | None = None, out: Out = None, **options: Unpack[LikeOptions]
) -> Tensor:
    devices.keeps_strides(options.pop("memory_format", None))
    return _unfilled(zeros(read_shape(sizes, size), **cast(Options, options)))


@op
def empty_strided(size: Ints, stride: Ints, **options: Unpack[Options]) -> Tensor:
    layout = Geometry(read_shape((), size), as_ints(stride), 0)
    return create(
        lambda dtype: wrap(np.zeros(layout.end, dtype)).as_strided(*layout)._array, **options
    )


@op
def full(size: Ints, fill_value: Operand, *, out: Out = None, **options: Unpack[Options]) -> Tensor:
    def build(dtype: NumpyType) -> Array:
        return np.full(read_shape((), size), checked_value(fill_value, dtype))

    number = fill_value.item() if is_tensor(fill_value) else fill_value
    return create(build, dtypes.numpy_type_of_number(number), **options)


@op
def eye(n: int, m: int | None = None, *, out: Out = None, **options: Unpack[Options]) -> Tensor:
    rows, columns = read_shape((n, n if m is None else m))
    return create(lambda dtype: np.eye(rows, columns, dtype=dtype), **options)


@op
def arange(
    start: Operand = 0,
    end: Operand | None = None,
    step: Operand = 1,
    *,
    out: Out = None,
    **options: Unpack[Options],
) -> Tensor:
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, stride = (each.item() if is_tensor(each) else each for each in bounds)
    if not stride:
        raise RuntimeError("step must be nonzero")
    if not math.isfinite(last - first) or (last - first) * stride < 0:
        raise RuntimeError("upper bound and lower bound inconsistent with step sign")
    values = first + stride * np.arange(math.ceil((last - first) / stride))
    return create(values.astype, dtypes.promote(INT64, common_type(first, last, stride)), **options)


@op
def linspace(
    start: Operand, end: Operand, steps: int, *, out: Out = None, **options: Unpack[Options]
) -> Tensor:
    if steps < 0:
        raise RuntimeError("number of steps must be non-negative")
    first, last = (each.item() if is_tensor(each) else each for each in (start, end))
    return _from_doubles(np.linspace(first * 1.0, last * 1.0, steps), options)


def _from_doubles(values: Array, options: Options) -> Tensor:
    """A leaf in the default precision, unless `options` give a type."""
    default_type = dtypes.numpy_type_of_number(values.dtype.type(0))
    if default_type.kind == "c" and numpy_type_of(options.get("dtype"), default_type).kind != "c":
        raise RuntimeError(f"complex bounds can't be safely cast to dtype {options['dtype']}")
    return create(values.astype, default_type, **options)


@op
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    out: Out = None,
    **options: Unpack[Options],
) -> Tensor:
    precise = dtypes.BY_NUMPY_TYPE[dtypes.double_type(common_type(start, end))]
    powers = float(base) ** linspace(start, end, steps, dtype=precise)
    return _from_doubles(powers._array, options)


@op
def zeros_like(input: Tensor, **options: Unpack[LikeOptions]) -> Tensor:
    return create_like(input, lambda shape, dtype: 0, options)


@op
def ones_like(input: Tensor, **options: Unpack[LikeOptions]) -> Tensor:
    return create_like(input, lambda shape, dtype: 1, options)


@op
def empty_like(input: Tensor, **options: Unpack[LikeOptions]) -> Tensor:
    return _unfilled(zeros_like(input, **options))


@op
def full_like(input: Tensor, fill_value: Operand, **options: Unpack[LikeOptions]) -> Tensor:
    return create_like(input, lambda shape, dtype: checked_value(fill_value, dtype), options)


def _after(input: Tensor, options: Options) -> Options:
    return {**options, "dtype": options.get("dtype") or input.dtype}


def _new_tensor(input: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    return tensor(data, **_after(input, options))


def _new_zeros(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    return zeros(read_shape(sizes, size), **_after(input, options))


def _new_empty(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    return _unfilled(_new_zeros(input, *sizes, size=size, **options))


def _new_ones(
    input: Tensor, *sizes: Ints, size: Ints | None = None, **options: Unpack[Options]
) -> Tensor:
    return ones(read_shape(sizes, size), **_after(input, options))


def _new_full(input: Tensor, size: Ints, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    return full(size, fill_value, **_after(input, options))


def _can_share(data: object, dtype: NumpyType) -> bool:
    if not isinstance(data, np.ndarray) or data.dtype != dtype:
        return False
    return all(stride >= 0 and stride % data.itemsize == 0 for stride in data.strides)


def construct(dtype: dtypes.dtype | None, *args: Any) -> Tensor:
    """The legacy constructors, such as `Tensor(2, 3)`: integers are sizes, and the rest is data."""
    if len(args) == 1 and is_tensor(args[0]):
        return args[0][...]
    if len(args) == 1 and _can_share(args[0], numpy_type_of(dtype)):
        return from_numpy(args[0])
    if len(args) == 1 and not isinstance(args[0], int | np.integer | Size):
        if not isinstance(args[0], Sequence | np.ndarray):
            raise TypeError(f"new(): data must be a sequence (got {type(args[0]).__name__})")
        return tensor(args[0], dtype=dtype or dtypes.get_default_dtype())
    return empty(*args or (0,), dtype=dtype)


def _new(input: Tensor, *args: Any) -> Tensor:
    return construct(input.dtype, *args)


class FactoryMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    new = _new
    new_empty = named("new_empty", _new_empty)
    new_full = named("new_full", _new_full)
    new_ones = named("new_ones", _new_ones)
    new_tensor = named("new_tensor", _new_tensor)
    new_zeros = named("new_zeros", _new_zeros)
