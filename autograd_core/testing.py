"""`assert_close`, as `torch.testing` has it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from autograd_core import dtypes
from autograd_core._tensor import Tensor
from autograd_core.memory import Array
from autograd_core.ops.factories import tensor
from autograd_core.unsupported import missing_from

__tracebackhide__ = True

# Relative and absolute. Other types must be equal.
_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Compare tensors, arrays and numbers, also inside sequences and mappings."""
    if (rtol is None) != (atol is None):
        raise ValueError("Both 'rtol' and 'atol' must be either specified or omitted.")

    def difference(actual: Tensor, expected: Tensor) -> str | None:
        checked = {"shape": True, "dtype": check_dtype, "stride()": check_stride}
        for name in filter(checked.get, checked):
            values = [
                each.stride() if "()" in name else getattr(each, name)
                for each in (actual, expected)
            ]
            if values[0] != values[1]:
                return (
                    f"The values for attribute '{name}' do not match: {values[0]} != {values[1]}."
                )
        defaults = [_TOLERANCES.get(each.dtype.to_real(), (0, 0)) for each in (actual, expected)]
        relative, absolute = max(defaults) if rtol is None or atol is None else (rtol, atol)
        common = dtypes.promote_types(actual.dtype, expected.dtype)
        is_close = actual.to(common).isclose(expected.to(common), relative, absolute, equal_nan)
        if is_close.all():
            return None
        return _describe(actual._array, expected._array, ~is_close._array, relative, absolute)

    try:
        for path, pair in _pairs(actual, expected, "", allow_subclasses):
            if (problem := difference(*pair)) is not None:
                raise AssertionError(problem + _where(path))
    except AssertionError as error:
        if msg is None:
            raise
        raise AssertionError(msg(str(error)) if callable(msg) else msg) from None


def _where(path: str) -> str:
    return f"\n\nThe failure occurred for item {path}" if path else ""


def _pairs(
    actual: Any, expected: Any, path: str, allow_subclasses: bool
) -> Iterator[tuple[str, tuple[Tensor, Tensor]]]:
    def both(kind: Any) -> bool:
        return isinstance(actual, kind) and isinstance(expected, kind)

    if both(Mapping) or (both(Sequence) and not both(str)):
        keys = [list(each) if both(Mapping) else range(len(each)) for each in (actual, expected)]
        if set(keys[0]) != set(keys[1]):
            what = "keys of the mappings" if both(Mapping) else "length of the sequences"
            raise AssertionError(
                f"The {what} mismatch: {list(keys[0])} != {list(keys[1])}{_where(path)}"
            )
        for key in keys[0]:
            yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]", allow_subclasses)
    elif both(int | float | complex | np.number | np.bool_):
        dtype = dtypes.int64 if both(int | np.integer) else dtypes.float64
        if np.iscomplexobj([actual, expected]):
            dtype = dtypes.complex128
        yield path, (tensor(actual, dtype=dtype), tensor(expected, dtype=dtype))
    elif both(np.ndarray):
        yield path, (tensor(actual), tensor(expected))
    elif both(Tensor) and (allow_subclasses or type(actual) is type(expected)):
        yield path, (actual, expected)
    elif not both(type(None)):
        raise TypeError(
            f"No comparison pair was able to handle inputs of type {type(actual)} and "
            f"{type(expected)}.{_where(path)}"
        )


def _describe(actual: Array, expected: Array, differs: Array, rtol: float, atol: float) -> str:
    with np.errstate(all="ignore"):
        absolute = np.where(
            differs, np.abs(actual.astype(dtypes.double_type(actual.dtype)) - expected), 0
        )
        relative = np.where(differs, absolute / np.abs(expected), 0)
    subject = "Tensor-likes" if actual.ndim else "Scalars"
    lines = [
        f"{subject} are not {'close' if rtol or atol else 'equal'}!\n",
        f"Mismatched elements: {differs.sum()} / {differs.size} ({differs.mean():.1%})",
    ]
    for kind, sizes, allowed in (("absolute", absolute, atol), ("relative", relative, rtol)):
        index = tuple(map(int, np.unravel_index(sizes.argmax(), sizes.shape)))
        lines.append(
            f"Greatest {kind} difference: {sizes[index]} at index {index} (up to {allowed} allowed)"
        )
    return "\n".join(lines)


globals()["__getattr__"] = missing_from(__name__)
