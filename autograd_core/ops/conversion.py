"""Copies, casts, and the ways out of a tensor into Python and NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core import devices, dtypes
from autograd_core.autograd.state import state
from autograd_core.devices import Device, check_device
from autograd_core.dtypes import BY_NUMPY_TYPE, NumpyType, numpy_type_of
from autograd_core.memory import Array
from autograd_core.ops.complex_support import takes_complex
from autograd_core.ops.define import Values, named, op, primitive, same_gradient
from autograd_core.ops.promotion import castable
from autograd_core.tensor_base import alias, is_inexact, is_tensor, needs_grad, type_name
from autograd_core.unsupported import refusal
from autograd_core.warn import warn_once

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__all__ = [
    "clone", "contiguous", "detach", "to",
]  # fmt: skip


@primitive("CloneBackward0", input=same_gradient)
@takes_complex
def clone(input: Tensor, *, memory_format: devices.memory_format | None = None) -> Values:
    return _copied(input._array, input._array.dtype, memory_format)


def _copied(array: Array, dtype: NumpyType, memory_format: devices.memory_format | None) -> Array:
    # NumPy would make an expanded dimension the innermost one.
    keeps_order = devices.keeps_strides(memory_format) and 0 not in array.strides
    return array.astype(dtype, "K" if keeps_order else "C")


@op
def contiguous(input: Tensor, memory_format: devices.memory_format | None = None) -> Tensor:
    if input.is_contiguous(memory_format):
        return input
    return clone(input, memory_format=devices.memory_format.contiguous_format)


@op
def detach(input: Tensor) -> Tensor:
    return alias(input, input._array)


@primitive("ToCopyBackward0", input=same_gradient)
@takes_complex
def _cast(input: Tensor, dtype: NumpyType, memory_format: devices.memory_format | None) -> Values:
    return _copied(castable(input._array, dtype), dtype, memory_format)


@op
def to(
    input: Tensor,
    *args: Any,
    dtype: dtypes.dtype | None = None,
    device: Device = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: devices.memory_format | None = None,
) -> Tensor:
    """By position, it takes a device, a dtype or a tensor to imitate, `non_blocking` and `copy`."""
    flags = [each for each in args if isinstance(each, bool)]
    for each in args[: len(args) - len(flags)]:
        if is_tensor(each) or isinstance(each, dtypes.dtype | type):
            dtype = each.dtype if is_tensor(each) else BY_NUMPY_TYPE[numpy_type_of(each)]
        else:
            check_device(each)
    check_device(device)
    wanted = numpy_type_of(dtype, input._array.dtype)
    if wanted != input._array.dtype or copy or any(flags[1:]):
        return _cast(input, wanted, memory_format)
    return input if devices.keeps_strides(memory_format) else contiguous(input)


def _cast_method(name: str, dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    def cast_to(input: Tensor, *, memory_format: devices.memory_format | None = None) -> Tensor:
        return to(input, dtype, memory_format=memory_format)

    return named(name, cast_to)


def _type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of the tensor's type, or with an argument a cast to that type."""
    if dtype is None:
        return type_name(input)
    by_name = {f"torch.{each.legacy_name}Tensor": each for each in dtypes.SUPPORTED}
    if isinstance(dtype, str) and dtype not in by_name:
        raise ValueError(f"invalid type: '{dtype}'")
    return to(input, by_name[dtype] if isinstance(dtype, str) else getattr(dtype, "dtype", dtype))


def _type_as(input: Tensor, other: Tensor) -> Tensor:
    return to(input, other)


def _itself(input: Tensor) -> Tensor:
    return input


def _single_value(input: Tensor, error: type[Exception] = ValueError) -> Any:
    if input._array.size != 1:
        raise error(f"a Tensor with {input.numel()} elements cannot be converted to Scalar")
    return input._array.item()


def _item(input: Tensor) -> Any:
    return _single_value(input, RuntimeError)


def _float(input: Tensor) -> float:
    if state.grad_enabled and needs_grad(input):
        warn_once(
            "Converting a tensor with requires_grad=True to a scalar may lead to unexpected "
            "behavior. Detach it first."
        )
    return float(_single_real_value(input))


def _int(input: Tensor) -> int:
    return int(_single_real_value(input))


def _complex(input: Tensor) -> complex:
    return complex(_single_value(input))


def _single_real_value(input: Tensor) -> Any:
    value = _single_value(input)
    if value.imag:
        raise RuntimeError("value cannot be converted to a real type without overflow")
    return value.real


def _index(input: Tensor) -> int:
    if is_inexact(input) or input.numel() != 1:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return _int(input)


def _bool(input: Tensor) -> bool:
    if input._array.size != 1:
        amount = "more than one value" if input._array.size else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {amount} is ambiguous")
    return bool(input._array.item())


def _tolist(input: Tensor) -> Any:
    return input._array.tolist()


def _numpy(input: Tensor, *, force: bool = False) -> Array:
    if needs_grad(input) and state.grad_enabled and not force:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    if input.dtype is dtypes.bfloat16:
        raise TypeError("Got unsupported ScalarType BFloat16")
    input._storage.shared_with_numpy = True
    return input._array.view()


def _array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    was_shared = input._storage.shared_with_numpy
    shared = _numpy(input)
    array = np.array(shared, dtype, copy=copy)
    input._storage.shared_with_numpy = was_shared or array is shared
    return array


class ConversionMethods:
    """Those of this file's ops that are methods of `Tensor`."""

    clone = clone
    contiguous = contiguous
    detach = detach
    to = to
    type = _type
    type_as = _type_as
    cpu = _itself
    cuda = refusal("CUDA")
    to_sparse = refusal("a sparse tensor")

    is_nonzero = named("is_nonzero", _bool)
    item = named("item", _item)
    numpy = named("numpy", _numpy)
    tolist = named("tolist", _tolist)
    __array__ = named("__array__", _array)
    __bool__ = named("__bool__", _bool)
    __complex__ = named("__complex__", _complex)
    __float__ = named("__float__", _float)
    __index__ = named("__index__", _index)
    __int__ = named("__int__", _int)

    bool = _cast_method("bool", dtypes.bool_)
    byte = _cast_method("byte", dtypes.uint8)
    char = _cast_method("char", dtypes.int8)
    short = _cast_method("short", dtypes.int16)
    int = _cast_method("int", dtypes.int32)
    long = _cast_method("long", dtypes.int64)
    half = _cast_method("half", dtypes.float16)
    bfloat16 = _cast_method("bfloat16", dtypes.bfloat16)
    float = _cast_method("float", dtypes.float32)
    double = _cast_method("double", dtypes.float64)
    cfloat = _cast_method("cfloat", dtypes.complex64)
    cdouble = _cast_method("cdouble", dtypes.complex128)
