"""Writing an op's result into an existing tensor: the in-place and `out=` forms of every op."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autograd_core.autograd.history import check_can_rebase, rebase_history
from autograd_core.autograd.node import output_info
from autograd_core.autograd.saved import SavedTensor
from autograd_core.autograd.state import state
from autograd_core.autograd.tangents import copy_tangents
from autograd_core.dtypes import category, legacy_name
from autograd_core.memory import Array, Geometry
from autograd_core.ops.rule import FormulaNode
from autograd_core.tensor_base import Storage, TensorBase, is_inexact, is_tensor, needs_grad
from autograd_core.warn import warn

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


def write_in_place(
    function: Callable[..., Tensor], target: Tensor, args: Sequence[Any], kwargs: dict[str, Any]
) -> Tensor:
    """Run an out-of-place op on `target`, then move its result and its node there."""
    operands = (*args, *kwargs.values())
    # The graph of a tangent may save the op's input, which is about to be overwritten.
    source = target.clone() if state.dual_levels else target
    if not (state.recording and any(map(needs_grad, (target, *operands)))):
        _store(target, function(source, *args, **kwargs), operands)
        return target

    check_can_rebase(target)
    # Packing waits until the node holds what it will keep.
    pack_hooks, state.pack_hooks = state.pack_hooks, ()
    try:
        result = function(source, *args, **kwargs)
        if result._grad_fn is None and needs_grad(target):
            result = target.clone().copy_(result)
        node = result._grad_fn
        if not isinstance(node, FormulaNode) or not is_inexact(target):
            _store(target, result, operands)
            return target
        saved, names = list(node._saved or ()), node._plan.saved_names
        if "input" in names:
            saved[names.index("input")] = SavedTensor(target.clone())
        _store(target, result, operands)
        if "result" in names:
            saved[names.index("result")] = output = SavedTensor(target, is_output=True)
            assert output.data is not None
            output.data._output_nr = 0
    finally:
        state.pack_hooks = pack_hooks
    node._saved, node._outputs = saved, (output_info(target),)
    rebase_history(target, node)
    if pack_hooks:
        for item in node._saved_tensors():
            if item.data is not None:
                item._pack(target if item.is_output else item.data, *pack_hooks[-1])
    return target


def write_out(
    name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], out: Any
) -> Any:
    result = function(*args, **kwargs)
    targets, results = list(_flatten([out])), list(_flatten([result]))
    has_history = any(each._grad_fn is not None for each in results)
    if state.recording and (has_history or any(map(needs_grad, targets))):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad."
        )
    if len(targets) != len(results) or not all(map(is_tensor, targets)):
        raise TypeError(f"{name}(): argument 'out' must be {len(results)} Tensor(s)")
    for target, each in zip(targets, results, strict=True):
        if target.shape != each.shape:
            _resize(target, each)
        _store(target, each, ())
    if kwargs.get("requires_grad"):
        out.requires_grad_()
    return out if is_tensor(result) else type(result)(*targets)


def check_not_inference(target: Tensor) -> None:
    if target._counter.is_inference and not state.inference:
        raise RuntimeError(
            "Inplace update to inference tensor outside InferenceMode is not allowed. "
            "Clone it to get a normal tensor."
        )


def _flatten(values: Iterable[Any]) -> Iterable[Any]:
    for value in values:
        yield from value if isinstance(value, tuple | list) else (value,)


def _resize(target: Tensor, like: Tensor) -> None:
    if target.numel():
        warn(
            f"An output with one or more elements was resized since it had shape "
            f"{list(target.shape)}, which does not match the required output shape "
            f"{list(like.shape)}."
        )
    move_to_new_memory(target, np.empty(like.shape, target._array.dtype))


def move_to_new_memory(tensor: Tensor, array: Array) -> None:
    tensor._array, tensor._storage, tensor._base = array, Storage(), None


def check_can_store(target: Tensor, result: Tensor) -> None:
    array, values = target._array, result._array
    if values.shape != array.shape:
        raise RuntimeError(
            f"output with shape {list(array.shape)} doesn't match the broadcast shape "
            f"{list(values.shape)}"
        )
    if category(values.dtype) > category(array.dtype):
        raise RuntimeError(
            f"result type {legacy_name(values.dtype)} can't be cast to the desired output "
            f"type {legacy_name(array.dtype)}"
        )


def _store(target: Tensor, result: Tensor, operands: Iterable[object]) -> None:
    array, values = target._array, result._array
    check_not_inference(target)
    if values.shape != array.shape or values.dtype != array.dtype:
        check_can_store(target, result)
        with np.errstate(all="ignore"):
            values = values.astype(array.dtype)
    # Filling with one value is the only write that is well defined where elements share memory.
    if 0 in array.strides and any(values.strides):
        _check_no_internal_overlap(target)
    for operand in operands:
        if isinstance(operand, TensorBase) and operand._storage is target._storage:
            _check_no_partial_overlap(target, operand)
    array[...] = values
    target._counter.version += 1
    if state.dual_levels:
        copy_tangents(result, target)


def _check_no_internal_overlap(target: Tensor) -> None:
    pairs = zip(target.shape, target._array.strides, strict=True)
    if target.numel() and any(size > 1 and stride == 0 for size, stride in pairs):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )


def _check_no_partial_overlap(target: Tensor, operand: TensorBase) -> None:
    """NumPy would cope, but the same program gives wrong values or this error in PyTorch."""
    written = Geometry.of(target._array, target._array)
    read = Geometry.of(operand._array, target._array)
    if not (written.is_dense and read.is_dense and target.numel() and operand.numel()):
        return
    if (read.offset, read.end) == (0, written.end):
        is_partial = read.shape == written.shape and bool(
            (read.positions() != written.positions()).any()
        )
    else:
        is_partial = read.offset < written.end and read.end > 0
    if is_partial:
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor "
            "refer to a single memory location. Please clone() the tensor before performing the "
            "operation."
        )
