"""A tensor's state and metadata, which the ops build on. `Tensor` adds the ops as methods."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from numpy import asarray, ndarray

from autograd_core import devices, dtypes
from autograd_core.autograd.state import state
from autograd_core.dtypes import FLOAT_KINDS, INEXACT_KINDS
from autograd_core.memory import Array, Geometry, address, allocation
from autograd_core.shapes import Shape, Size, wrap_dim

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from autograd_core._tensor import Tensor
    from autograd_core.autograd.history import ViewKind
    from autograd_core.autograd.node import Node
    from autograd_core.autograd.tangents import Tangents

Operand: TypeAlias = "Tensor | float"
Hooks: TypeAlias = dict[int, Callable[..., Any]]


class VersionCounter:
    """Counts the in-place writes to a tensor, its views and its detached aliases."""

    __slots__ = ("is_inference", "version")

    def __init__(self) -> None:
        self.version = 0
        self.is_inference = False


class Storage(VersionCounter):
    """The identity of a block of memory.

    It is also the version counter of the tensor that it was made for, which spares each op an
    allocation. Only `.data` parts the two.
    """

    __slots__ = ("__weakref__", "shared_with_numpy")

    def __init__(self) -> None:
        super().__init__()
        self.shared_with_numpy = False


class TensorBase:
    """A NumPy view, with its storage, its version counter and its place in the graph."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_array",
        "_base",
        "_counter",
        "_grad_fn",
        "_output_nr",
        "_requires_grad",
        "_storage",
        "_view_kind",
        "_view_version",
    )

    _array: Array
    _storage: Storage
    _counter: VersionCounter
    _requires_grad: bool
    _grad_fn: Node | None
    _output_nr: int
    _base: Tensor | None
    # Set for views only: how the view was made, and the version that its `_grad_fn` describes.
    _view_kind: ViewKind
    _view_version: int

    # Few tensors have these, so they default here and cost a new tensor nothing.
    _grad: Tensor | None = None
    _accumulator: weakref.ref[Node] | None = None
    _backward_hooks: Hooks | None = None
    _post_accumulate_grad_hooks: Hooks | None = None
    _retains_grad = False
    # Forward mode's derivatives. A view has none of its own: it reads those of its base.
    _tangents: Tangents | None = None
    # Nodes numbered below this saved the tensor with a history that `detach_` has since cut.
    _detached_at = 0

    device = devices.CPU
    layout = devices.layout.strided
    is_cpu = True
    is_cuda = is_ipu = is_maia = is_meta = is_mps = is_mtia = is_vulkan = is_xla = is_xpu = False
    is_mkldnn = is_nested = is_quantized = is_sparse = is_sparse_csr = False

    @property
    def _version(self) -> int:
        if self._counter.is_inference:
            raise RuntimeError("Inference tensors do not track version counter.")
        return self._counter.version

    @property
    def shape(self) -> Size:
        return Size(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return dtypes.BY_NUMPY_TYPE[self._array.dtype]

    @property
    def itemsize(self) -> int:
        return self._array.itemsize

    @property
    def nbytes(self) -> int:
        return self._array.nbytes

    @overload
    def size(self, dim: None = None) -> Size: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Size | int:
        return self.shape if dim is None else self._array.shape[self._existing_dim(dim)]

    @overload
    def stride(self, dim: None = None) -> Shape: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> Shape | int:
        strides = Geometry.of(self._array, self._array).strides
        return strides if dim is None else strides[self._existing_dim(dim)]

    def dim(self) -> int:
        return self._array.ndim

    def numel(self) -> int:
        return self._array.size

    def element_size(self) -> int:
        return self._array.itemsize

    ndimension, nelement = dim, numel

    def storage_offset(self) -> int:
        return Geometry.of(self._array, allocation(self._array)).offset

    def data_ptr(self) -> int:
        return address(self._array)

    def is_contiguous(self, memory_format: devices.memory_format | None = None) -> bool:
        devices.keeps_strides(memory_format)
        return self._array.flags.c_contiguous

    def is_floating_point(self) -> bool:
        return self._array.dtype.kind in FLOAT_KINDS

    def is_complex(self) -> bool:
        return self._array.dtype.kind == "c"

    def is_signed(self) -> bool:
        return self.dtype.is_signed

    def is_same_size(self, other: TensorBase) -> bool:
        return self.shape == other.shape

    def is_pinned(self, device: devices.Device = None) -> bool:
        return False

    def is_shared(self) -> bool:
        """No tensor's memory is shared with another process."""
        return False

    is_distributed = is_shared

    def get_device(self) -> int:
        return -1

    def is_inference(self) -> bool:
        return self._counter.is_inference

    def _is_view(self) -> bool:
        return self._base is not None

    def __len__(self) -> int:
        if not self._array.ndim:
            raise TypeError("len() of a 0-d tensor")
        return len(self._array)

    def _existing_dim(self, dim: int) -> int:
        if not self._array.ndim:
            raise IndexError(f"Dimension specified as {dim} but tensor has no dimensions")
        return wrap_dim(dim, self._array.ndim)


# `Tensor` is assembled from the ops, so they cannot import it. It puts itself here.
tensor_class: type[Tensor]
_allocate = object.__new__


def wrap(array: Any) -> Tensor:
    """A tensor that owns `array`, which may be the scalar that NumPy returns for a 0-d result."""
    tensor = _allocate(tensor_class)  # noqa: F821
    tensor._array = array if type(array) is ndarray else asarray(array)
    # Every op comes through here, and calling `Storage()` would double the cost.
    tensor._storage = tensor._counter = storage = _allocate(Storage)
    storage.version, storage.is_inference, storage.shared_with_numpy = 0, state.inference, False
    tensor._requires_grad = False
    tensor._grad_fn = tensor._base = None
    tensor._output_nr = 0
    return tensor


def alias(source: TensorBase, array: Array, cls: type[Tensor] | None = None) -> Tensor:
    """A tensor with no history over `source`'s memory, which shares its version counter."""
    tensor = _allocate(cls or tensor_class)  # noqa: F821
    tensor._array = array
    tensor._storage = source._storage
    tensor._counter = source._counter
    tensor._requires_grad = False
    tensor._grad_fn = tensor._base = None
    tensor._output_nr = 0
    return tensor


def is_tensor(obj: object) -> TypeIs[Tensor]:
    return isinstance(obj, TensorBase)


def needs_grad(value: object) -> bool:
    """Say whether `value` is a tensor that requires a gradient, as any view of one does."""
    return isinstance(value, TensorBase) and (
        value._requires_grad or (value._base is not None and value._base._requires_grad)
    )


def is_inexact(tensor: TensorBase) -> bool:
    """Say whether the tensor is floating-point or complex, and so can have a gradient."""
    return tensor._array.dtype.kind in INEXACT_KINDS


def type_name(tensor: TensorBase) -> str:
    return f"torch.{tensor.dtype.legacy_name}Tensor"
