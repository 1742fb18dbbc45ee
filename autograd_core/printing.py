"""A tensor as text, in PyTorch's format."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core import dtypes
from autograd_core.dtypes import FLOAT64, FLOAT_KINDS
from autograd_core.memory import Array

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


_PREFIX = "tensor("
_options = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
) -> None:
    for name, value in zip(_options, (precision, threshold, edgeitems, linewidth), strict=True):
        if value is not None:
            _options[name] = value


def format_tensor(tensor: Tensor) -> str:
    array = tensor._array
    suffixes = []
    if not array.size and array.ndim != 1:
        suffixes.append(f"size={array.shape}")
    default = dtypes.get_default_dtype()
    implied = [default, *((dtypes.int64, dtypes.bool_, default.to_complex()) if array.size else ())]
    if tensor.dtype not in implied:
        suffixes.append(f"dtype={tensor.dtype}")
    try:
        node_name = None if tensor.grad_fn is None else type(tensor.grad_fn).__name__
    except RuntimeError:
        node_name = "Invalid"
    if node_name is not None:
        suffixes.append(f"grad_fn=<{node_name}>")
    elif tensor.requires_grad:
        suffixes.append("requires_grad=True")

    text = _PREFIX + (_format_values(array) if array.size else "[]")
    for suffix in suffixes:
        last_line = len(text) - text.rfind("\n") + 1
        fits = last_line + len(suffix) + 2 <= _options["linewidth"]
        text += f", {suffix}" if fits else f",\n{' ' * len(_PREFIX)}{suffix}"
    return text + ")"


def _format_values(array: Array) -> str:
    edge = _options["edgeitems"] if array.size > _options["threshold"] else None
    shown = array
    for axis, size in enumerate(array.shape):
        if edge is not None and size > 2 * edge:
            shown = shown.take([*range(edge), *range(size - edge, size)], axis)
    if array.dtype.kind != "c":
        style, width = _style_and_width(shown)
        if not array.ndim:
            return style(array.item())
        return _nest(array, lambda value: style(value).rjust(width), width, edge, len(_PREFIX))

    real_style, real_width = _style_and_width(shown.real)
    imaginary_style, imaginary_width = _style_and_width(shown.imag)

    def both_parts(value: complex, width: int) -> str:
        imaginary = imaginary_style(value.imag)
        sign = "" if imaginary.startswith("-") else "+"
        return f"{real_style(value.real).rjust(width)}{sign}{imaginary}j"

    if not array.ndim:
        return both_parts(array.item(), 0)
    width = real_width + imaginary_width + 1
    return _nest(array, lambda value: both_parts(value, real_width), width, edge, len(_PREFIX))


def _style_and_width(shown: Array) -> tuple[Callable[[Any], str], int]:
    style = _choose_style(shown)
    # Zeros and non-finite floats are padded to the width, but do not count towards it.
    counted = shown[np.isfinite(shown) & (shown != 0)] if shown.dtype.kind in FLOAT_KINDS else shown
    return style, max((len(style(value)) for value in counted.reshape(-1).tolist()), default=1)


def _choose_style(array: Array) -> Callable[[Any], str]:
    if array.dtype.kind not in FLOAT_KINDS:
        return str
    sizes = np.abs(array[np.isfinite(array) & (array != 0)].astype(FLOAT64))
    largest, smallest = (sizes.max(), sizes.min()) if sizes.size else (1, 1)
    are_whole = bool((sizes == np.ceil(sizes)).all())
    if largest / 1000 > smallest or largest > 1e8 or (smallest < 1e-4 and not are_whole):
        return f"{{:.{_options['precision']}e}}".format
    return "{:#.0f}".format if are_whole else f"{{:.{_options['precision']}f}}".format


def _nest(
    array: Array, style: Callable[[Any], str], width: int, edge: int | None, indent: int
) -> str:
    items: list[Any] = list(array)
    if edge is not None and len(items) > 2 * edge:
        items[edge : len(items) - edge] = [None]
    if array.ndim == 1:
        cells = [" ..." if item is None else style(item.item()) for item in items]
        per_line = max(1, (_options["linewidth"] - indent) // (width + 2))
        rows = [", ".join(cells[at : at + per_line]) for at in range(0, len(cells), per_line)]
    else:
        rows = [
            "..." if item is None else _nest(item, style, width, edge, indent + 1) for item in items
        ]
    separator = "," + "\n" * max(1, array.ndim - 1) + " " * (indent + 1)
    return f"[{separator.join(rows)}]"
