"""Element types, and PyTorch's rules for promoting them."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

from autograd_core.requirements import load

NumpyType: TypeAlias = "np.dtype[Any]"


class dtype:
    """An element type."""

    def __init__(self, name: str, legacy_name: str, numpy_type: type | None = None) -> None:
        self.name = name
        self.legacy_name = legacy_name
        self._numpy = None if numpy_type is None else np.dtype(numpy_type)
        self.is_floating_point = "float" in name
        self.is_complex = "complex" in name
        self.is_signed = name not in ("bool", "uint8")

    @property
    def numpy(self) -> NumpyType:
        assert self._numpy is not None
        return self._numpy

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    def to_real(self) -> dtype:
        return BY_NUMPY_TYPE[real_type(self.numpy)]

    def to_complex(self) -> dtype:
        return BY_NUMPY_TYPE[complex_type(self.numpy)]

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return "bool_" if self.name == "bool" else self.name


class _BFloat16(dtype):
    """NumPy gets this type from `ml_dtypes`, which is slow to import, so that waits for its use."""

    @property
    def numpy(self) -> NumpyType:
        if self._numpy is None:
            numpy_type = np.dtype(load("ml_dtypes").bfloat16)
            BY_NUMPY_TYPE[numpy_type] = self
            HALF_TYPES.add(numpy_type)
            self._numpy = numpy_type
        return self._numpy


bool_ = dtype("bool", "Bool", np.bool_)
uint8 = dtype("uint8", "Byte", np.uint8)
int8 = dtype("int8", "Char", np.int8)
int16 = dtype("int16", "Short", np.int16)
int32 = dtype("int32", "Int", np.int32)
int64 = dtype("int64", "Long", np.int64)
float16 = dtype("float16", "Half", np.float16)
float32 = dtype("float32", "Float", np.float32)
float64 = dtype("float64", "Double", np.float64)
bfloat16 = _BFloat16("bfloat16", "BFloat16")
complex64 = dtype("complex64", "ComplexFloat", np.complex64)
complex128 = dtype("complex128", "ComplexDouble", np.complex128)

SUPPORTED = (
    bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64, complex64,
    complex128,
)  # fmt: skip
BY_NUMPY_TYPE = {each.numpy: each for each in SUPPORTED if each is not bfloat16}
BOOL, INT64 = bool_.numpy, int64.numpy
FLOAT16, FLOAT32, FLOAT64 = float16.numpy, float32.numpy, float64.numpy
COMPLEX64, COMPLEX128 = complex64.numpy, complex128.numpy
# NumPy's `kind` of each floating-point type. It gives bfloat16, which it does not know, "V".
FLOAT_KINDS = "fV"
# The floating-point and complex types: those that can have a gradient.
INEXACT_KINDS = "fVc"
HALF_TYPES = {FLOAT16}

_BY_PYTHON_TYPE: dict[object, dtype] = {
    bool: bool_,
    int: int64,
    float: float64,
    complex: complex128,
}
_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}
_default = float32


def get_default_dtype() -> dtype:
    return _default


def set_default_dtype(d: dtype) -> None:
    global _default
    if numpy_type_of(d).kind not in FLOAT_KINDS:
        raise TypeError("only floating-point types are supported as the default type")
    _default = BY_NUMPY_TYPE[numpy_type_of(d)]


def numpy_type_of(requested: object, fallback: NumpyType | None = None) -> NumpyType:
    """Resolve a `dtype=` argument. None means `fallback`, or else the default float type."""
    if requested is None:
        return _default.numpy if fallback is None else fallback
    if isinstance(requested, dtype):
        return requested.numpy
    if isinstance(requested, type) and requested in _BY_PYTHON_TYPE:
        return _BY_PYTHON_TYPE[requested].numpy
    raise TypeError(f"argument 'dtype' must be torch.dtype, not {type(requested).__name__}")


def own_type(foreign: NumpyType) -> NumpyType:
    """The engine's object for the type of an array from outside. Fast paths compare by identity."""
    if foreign.kind == "V" and foreign.name == "bfloat16":
        return bfloat16.numpy
    if foreign not in BY_NUMPY_TYPE:
        raise TypeError(f"can't convert np.ndarray of type {foreign} to a tensor")
    return BY_NUMPY_TYPE[foreign].numpy


def numpy_type_of_number(number: object) -> NumpyType:
    if isinstance(number, bool | np.bool_):
        return BOOL
    if isinstance(number, int | np.integer):
        return INT64
    if isinstance(number, float | np.floating):
        return _default.numpy
    if isinstance(number, complex | np.complexfloating):
        return complex_type(_default.numpy)
    raise TypeError(f"expected a Tensor or a number, but got {type(number).__name__}")


def legacy_name(numpy_type: NumpyType) -> str:
    """The name that PyTorch's error messages use, such as `Float`."""
    return BY_NUMPY_TYPE[numpy_type].legacy_name


def category(numpy_type: NumpyType) -> int:
    """The order is boolean, integer, floating-point, complex, whatever the width."""
    return _CATEGORY[numpy_type.kind]


def working_type(numpy_type: NumpyType) -> NumpyType:
    """Half precision is computed in single precision, and rounded once at the end."""
    return FLOAT32 if numpy_type in HALF_TYPES else numpy_type


def real_type(numpy_type: NumpyType) -> NumpyType:
    """The type of a complex number's parts. Any other type stays as it is."""
    if numpy_type.kind != "c":
        return numpy_type
    return FLOAT32 if numpy_type == COMPLEX64 else FLOAT64


def complex_type(numpy_type: NumpyType) -> NumpyType:
    """The narrowest complex type with the precision of a floating-point one."""
    return COMPLEX128 if numpy_type in (FLOAT64, COMPLEX128) else COMPLEX64


def double_type(numpy_type: NumpyType) -> NumpyType:
    return COMPLEX128 if numpy_type.kind == "c" else FLOAT64


def promote(first: NumpyType, second: NumpyType) -> NumpyType:
    if first != second and first in HALF_TYPES and second in HALF_TYPES:
        return FLOAT32
    if category(first) == category(second) or first.kind + second.kind in ("fc", "cf"):
        return np.promote_types(first, second)
    return max(first, second, key=category)


def promote_types(type1: dtype, type2: dtype) -> dtype:
    return BY_NUMPY_TYPE[promote(type1.numpy, type2.numpy)]


def can_cast(from_: dtype, to: dtype) -> bool:
    return category(from_.numpy) <= category(to.numpy)


def _float_limits(numpy_type: NumpyType) -> Any:
    if numpy_type.kind == "f":
        return np.finfo(numpy_type)
    return load("ml_dtypes").finfo(numpy_type)


@functools.cache
def largest_float(numpy_type: NumpyType) -> float:
    return float(_float_limits(numpy_type).max)


class finfo:
    """The limits of a floating-point type."""

    def __init__(self, type: dtype | None = None) -> None:
        numpy_type = real_type(numpy_type_of(type))
        if numpy_type.kind not in FLOAT_KINDS:
            raise TypeError("finfo() requires a floating point input type. Use iinfo instead")
        limits = _float_limits(numpy_type)
        self.dtype = numpy_type.name
        self.bits = limits.bits
        self.eps = float(limits.eps)
        self.min, self.max = float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0 ** -int(limits.precision)


class iinfo:
    """The limits of an integer type."""

    def __init__(self, type: dtype) -> None:
        numpy_type = numpy_type_of(type)
        if numpy_type.kind not in "iu":
            raise TypeError("iinfo() requires an integer input type. Use finfo instead")
        limits = np.iinfo(numpy_type)
        self.dtype = numpy_type.name
        self.bits, self.min, self.max = limits.bits, limits.min, limits.max
