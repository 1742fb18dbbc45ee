"""`Tensor`: the ops as methods, and a tensor's own side of autograd."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self, cast

import numpy as np

from autograd_core import dtypes, tensor_base
from autograd_core.autograd import passes
from autograd_core.autograd.history import ViewKind, current_grad_fn, gradient_edge
from autograd_core.autograd.node import Edge, Node, peek_sequence_nr
from autograd_core.autograd.state import state
from autograd_core.devices import Device, check_device
from autograd_core.linalg.legacy import LinalgMethods
from autograd_core.memory import Array, Geometry, allocation
from autograd_core.ops.arithmetic import ArithmeticMethods
from autograd_core.ops.complex_numbers import ComplexMethods, imag, real
from autograd_core.ops.composite import CompositeMethods
from autograd_core.ops.conversion import ConversionMethods
from autograd_core.ops.define import op, report
from autograd_core.ops.elementwise import ElementwiseMethods
from autograd_core.ops.factories import FactoryMethods, construct, from_numpy
from autograd_core.ops.fills import FillMethods
from autograd_core.ops.indexing import IndexingMethods
from autograd_core.ops.joining import JoiningMethods
from autograd_core.ops.logic import LogicMethods
from autograd_core.ops.operators import OperatorMethods
from autograd_core.ops.ordering import OrderingMethods
from autograd_core.ops.products import ProductMethods
from autograd_core.ops.ranks import RankMethods
from autograd_core.ops.reductions import ReductionMethods
from autograd_core.ops.resizing import ResizingMethods
from autograd_core.ops.sampling import SamplingMethods
from autograd_core.ops.scans import ScanMethods
from autograd_core.ops.scatter import ScatterMethods
from autograd_core.ops.scatter_reduce import ScatterReduceMethods
from autograd_core.ops.searching import SearchingMethods
from autograd_core.ops.selection import SelectionMethods
from autograd_core.ops.slicing import SlicingMethods
from autograd_core.ops.special_functions import SpecialMethods
from autograd_core.ops.spectral import SpectralMethods
from autograd_core.ops.stacking import StackingMethods
from autograd_core.ops.statistics import StatisticsMethods
from autograd_core.ops.unary import UnaryMethods
from autograd_core.ops.view_copies import ViewCopyMethods
from autograd_core.ops.views import ViewMethods
from autograd_core.printing import format_tensor
from autograd_core.tensor_base import (
    Operand,
    TensorBase,
    VersionCounter,
    alias,
    is_inexact,
    is_tensor,
    needs_grad,
    wrap,
)
from autograd_core.unsupported import MissingMethods
from autograd_core.utils.hooks import RemovableHandle, add_hook
from autograd_core.warn import warn


class Tensor(
    TensorBase,
    ArithmeticMethods,
    ComplexMethods,
    CompositeMethods,
    ConversionMethods,
    ElementwiseMethods,
    FactoryMethods,
    FillMethods,
    IndexingMethods,
    JoiningMethods,
    LinalgMethods,
    LogicMethods,
    OperatorMethods,
    OrderingMethods,
    ProductMethods,
    RankMethods,
    ReductionMethods,
    ResizingMethods,
    SamplingMethods,
    ScanMethods,
    ScatterMethods,
    ScatterReduceMethods,
    SearchingMethods,
    SelectionMethods,
    SlicingMethods,
    SpecialMethods,
    SpectralMethods,
    StackingMethods,
    StatisticsMethods,
    UnaryMethods,
    ViewCopyMethods,
    ViewMethods,
    MissingMethods,
):
    """An array of numbers, with the history that autograd differentiates."""

    def __new__(cls, *args: Any, device: Device = None) -> Self:
        check_device(device)
        made = construct(None, *args)
        made.__class__ = cls
        return cast(Self, made)

    @property
    def requires_grad(self) -> bool:
        return needs_grad(self)

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        if not isinstance(flag, bool):
            raise RuntimeError("requires_grad must be a bool")
        if self._grad_fn is not None:
            raise RuntimeError(
                "you can only change requires_grad flags of leaf variables. To use a computed "
                "variable without its history, use var.detach()."
            )
        if flag and not is_inexact(self):
            raise RuntimeError(
                "only Tensors of floating point and complex dtype can require gradients"
            )
        self.requires_grad_(flag)

    @op
    def requires_grad_(self, requires_grad: bool = True) -> Self:
        if not isinstance(requires_grad, bool):
            raise TypeError(f"requires_grad must be bool, not {type(requires_grad).__name__}")
        if not requires_grad and self._grad_fn is not None:
            self.requires_grad = False
        if requires_grad and not is_inexact(self):
            raise RuntimeError("only Tensors of floating point dtype can require gradients")
        if requires_grad and self._counter.is_inference and not state.inference:
            raise RuntimeError(
                "Setting requires_grad=True on inference tensor outside InferenceMode is not "
                "allowed."
            )
        self._requires_grad = requires_grad
        return self

    @property
    def grad_fn(self) -> Node | None:
        return current_grad_fn(self)

    @property
    def is_leaf(self) -> bool:
        # A view gains a history when its base does.
        return self._grad_fn is None and (
            self._base is None or self._view_kind is not ViewKind.PLAIN or self.grad_fn is None
        )

    @property
    def output_nr(self) -> int:
        return self._output_nr

    @property
    def retains_grad(self) -> bool:
        return self._retains_grad

    @property
    def grad(self) -> Tensor | None:
        if self._grad is None and self._grad_fn is not None and not self._retains_grad:
            warn(
                "The .grad attribute of a Tensor that is not a leaf Tensor is being accessed. It "
                "won't be populated during autograd.backward() unless you call .retain_grad()."
            )
        return cast("Tensor | None", report("grad", _get_grad, self))

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            _check_assigned_grad(self, value)
        report("set_grad", _set_grad, self, value)

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def grad_dtype(self) -> dtypes.dtype:
        return self.dtype

    @grad_dtype.setter
    def grad_dtype(self, value: dtypes.dtype | None) -> None:
        if value is not self.dtype:
            raise NotImplementedError("a grad_dtype other than the dtype is not supported")

    @property
    def data(self) -> Tensor:
        """An alias with a version counter of its own, so that autograd misses writes to it."""
        return cast(Tensor, report("data", _get_data, self))

    @data.setter
    def data(self, value: Tensor) -> None:
        report("set_data", _set_data, self, value)

    @data.deleter
    def data(self) -> None:
        raise RuntimeError("Deleting tensor data is not allowed. Delete tensor instead!")

    @property
    def real(self) -> Tensor:
        return real(self) if self.is_complex() else self

    @real.setter
    def real(self, value: Operand) -> None:
        self.real.copy_(value)

    @property
    def imag(self) -> Tensor:
        return imag(self)

    @imag.setter
    def imag(self, value: Operand) -> None:
        self.imag.copy_(value)

    @property
    def T(self) -> Tensor:
        return cast(Tensor, report("T", _reverse_dims, self))

    @property
    def mT(self) -> Tensor:
        return cast(Tensor, report("mT", _transpose_matrices, self))

    @property
    def H(self) -> Tensor:
        if self.ndim not in (0, 2):
            raise RuntimeError(f"tensor.H is only supported on matrices. Got {self.ndim}-D tensor.")
        return self.mH

    @property
    def mH(self) -> Tensor:
        return self.adjoint()

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: passes.Ends | None = None,
    ) -> None:
        passes.backward(self, gradient, retain_graph, create_graph, inputs=inputs)

    @op
    def detach_(self) -> Self:
        if self._base is not None:
            raise RuntimeError("Can't detach views in-place. Use detach() instead.")
        if self._grad_fn is not None:
            self._detached_at = peek_sequence_nr()
        self._requires_grad, self._grad_fn, self._output_nr = False, None, 0
        if self._tangents is not None:
            self._tangents = None
        return self

    def retain_grad(self) -> None:
        """Fill `.grad` in backward passes, although this tensor is not a leaf."""
        if not needs_grad(self):
            raise RuntimeError("can't retain_grad on Tensor that has requires_grad=False")
        if not self.is_leaf and (node := self.grad_fn) is not None:
            node._own_hooks().retaining[self._output_nr] = weakref.ref(self)
            self._retains_grad = True

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook` with each gradient for the present value. It may return a replacement."""
        self._check_takes_hooks()
        node = self.grad_fn
        if self._backward_hooks is None:
            self._backward_hooks = {}
            if node is not None:
                node._own_hooks().on_tensors.append((self._output_nr, self._backward_hooks))
        return add_hook(self._backward_hooks, hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        """Call `hook` with this leaf each time that its `.grad` has been updated."""
        self._check_takes_hooks()
        if self.grad_fn is not None:
            raise RuntimeError(
                "post accumulate grad hooks cannot be registered on non-leaf tensors"
            )
        if self._post_accumulate_grad_hooks is None:
            self._post_accumulate_grad_hooks = {}
        return add_hook(self._post_accumulate_grad_hooks, hook)

    def _check_takes_hooks(self) -> None:
        if not needs_grad(self):
            raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")

    def _gradient_edge(self) -> Edge:
        return gradient_edge(self)

    def __array_wrap__(self, array: Array, *context: object) -> Tensor:
        """Makes `np.exp(tensor)` a tensor."""
        return from_numpy(np.asarray(array))

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind(0))

    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.ndim else self

    def __contains__(self, element: Operand) -> bool:
        return bool(self.eq(element).any())

    def __repr__(self) -> str:
        return format_tensor(self)

    def __format__(self, specification: str) -> str:
        if self.ndim:
            return object.__format__(self, specification)
        return format(self._array.item(), specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._array, needs_grad(self)), self._user_attributes()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not self.is_leaf:
            raise RuntimeError(
                "Only Tensors created explicitly by the user (graph leaves) support the deepcopy "
                "protocol at the moment."
            )
        twin = memo[id(self)] = _copy_with_memory(self, memo)
        twin.__class__, twin._requires_grad = type(self), needs_grad(self)
        twin._grad = copy.deepcopy(self._grad, memo)
        vars(twin).update(copy.deepcopy(self._user_attributes(), memo))
        return cast(Self, twin)

    def _user_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in vars(TensorBase)}


tensor_base.tensor_class = Tensor


def _rebuild(cls: type[Tensor], array: Array, requires_grad: bool) -> Tensor:
    tensor = wrap(array.view(dtypes.own_type(array.dtype)))
    tensor.__class__, tensor._requires_grad = cls, requires_grad
    return tensor


def _copy_with_memory(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """Tensors that share memory get copies that do, though each with its own version counter."""
    array, memory = tensor._array, allocation(tensor._array)
    is_plain = memory.dtype == array.dtype and memory.flags.c_contiguous and array.size
    if tensor._storage.shared_with_numpy or not is_plain:
        return wrap(array.copy("K"))
    key = id(tensor._storage)
    if key not in memo:
        memo[key] = wrap(memory.copy())
    return _get_data(memo[key].as_strided(*Geometry.of(array, memory)))


def _set_grad(tensor: Tensor, value: Tensor | None) -> None:
    tensor._grad = value


def _get_grad(tensor: Tensor) -> Tensor | None:
    return tensor._grad


def _check_assigned_grad(tensor: Tensor, grad: object) -> None:
    if not is_tensor(grad):
        raise TypeError(
            "assigned grad expected to be a Tensor or None but got grad of type "
            f"{type(grad).__name__}"
        )
    if grad is tensor:
        raise RuntimeError("can't assign Variable as its own grad")
    if grad.dtype is not tensor.dtype:
        raise RuntimeError(
            f"attempting to assign a gradient with dtype '{grad.dtype}' to a tensor with dtype "
            f"'{tensor.dtype}'."
        )
    if grad.shape != tensor.shape:
        raise RuntimeError(
            f"attempting to assign a gradient of size '{list(grad.shape)}' to a tensor of size "
            f"'{list(tensor.shape)}'."
        )


def _get_data(tensor: Tensor) -> Tensor:
    data = alias(tensor, tensor._array)
    data._counter = VersionCounter()
    data._counter.is_inference = tensor._counter.is_inference
    return data


def _set_data(tensor: Tensor, value: object) -> None:
    if not is_tensor(value):
        raise TypeError(f"Variable data has to be a tensor, but got {type(value).__name__}")
    if needs_grad(tensor) and not is_inexact(value):
        raise RuntimeError(
            "data set to a tensor that requires gradients must be floating point or complex dtype"
        )
    if value.dtype is not tensor.dtype:
        tensor._accumulator = None
    if value._storage is not tensor._storage:
        tensor._base = None
    tensor._array, tensor._storage = value._array, value._storage


def _reverse_dims(tensor: Tensor) -> Tensor:
    return tensor.permute(range(tensor.ndim - 1, -1, -1))


def _transpose_matrices(tensor: Tensor) -> Tensor:
    if tensor.ndim == 1:
        raise RuntimeError("tensor.mT is only supported on matrices or batches of matrices.")
    return tensor.transpose(-2, -1) if tensor.ndim else tensor
