"""Answers the trace's questions about PyTorch's tensors and nodes."""

import cmath
import contextlib
import ctypes
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from autograd_diagnosis.trace.containers import rebuilt
from autograd_diagnosis.trace.engine import Array, Extras, Node
from autograd_diagnosis.trace.ranks import Ranks
from autograd_diagnosis.trace.tables import LeafRecord, NodeRecord, WeakTable
from autograd_diagnosis.trace.workspace import Workspace
from pytest_autograd.engines.pytorch import arrays, norms, private, private_distributed, release
from pytest_autograd.engines.pytorch.device import (
    DeviceWorkspace,
    default_generators,
    is_capturing,
    readable,
)
from pytest_autograd.engines.pytorch.subclasses import PLAIN_TYPES, is_dtensor, is_wrapper, local
from pytest_autograd.engines.pytorch.transforms import plain
from pytest_autograd.engines.pytorch.unpacking import unpacker
from pytest_autograd.run.patches import Patches

_RECORD = "pytest_autograd"
_AUTOCAST_DEVICES = "cpu", "cuda", "mps", "xpu"
_MAX_COPIED_ELEMENTS = 16_384  # For fewer than these, a copy is quicker than a view.
_MAX_READ_BYTES = 8192
_HIGHEST_BYTE = 3 if sys.byteorder == "little" else 0
_MEMORY = (ctypes.c_char * (sys.maxsize // 2)).from_address(0)  # It is indexed by address.
_FLOAT32, _STRIDED = torch.float32, torch.strided  # Looking these up each time would be slow.
_is_on_cpu = operator.attrgetter("is_cpu")
_SUMMABLE = {torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64}
_SUMMABLE |= {torch.complex128}
# These have few kernels, so they are looked at in a wider dtype.
_WIDENED = {
    **{getattr(torch, name): torch.float32 for name in dir(torch) if name.startswith("float8_")},
    torch.complex32: torch.complex64,
}


class TorchEngine:
    """PyTorch, as the trace sees it."""

    name = "torch"
    tensor_type: type = torch.Tensor
    module_call = private.MODULE_CALL

    def __init__(self, cannot_read: Callable[[type], None] = lambda _: None) -> None:
        """`cannot_read` is told of each subclass whose values are hidden."""
        self._cannot_read = cannot_read
        self.shards: WeakTable[LeafRecord] = WeakTable()  # By FSDP's gathered parameters.
        # These are bound here, as a method around each would cost more than the call itself.
        self.is_grad_enabled = torch.is_grad_enabled
        self.next_sequence_nr = private.next_sequence_nr
        self.sequence_nr = private.sequence_nr
        self.version = private.version
        self.saved = (unpacker or private).saved
        self.saved_as = (unpacker or private).saved_as
        self._turns = itertools.cycle(range(release.SPACING))

    def unobserved(self) -> contextlib.AbstractContextManager[object]:
        return _without_modes_and_autocast() if private.in_autocast() else private.NoTorchFunction()

    def is_distributed(self) -> bool:
        return _has_process_group() and torch.distributed.get_world_size() > 1

    def storage(self, tensor: torch.Tensor) -> object | None:
        if type(tensor) not in PLAIN_TYPES:
            tensor = local(tensor)
            if not self._has_values(tensor):
                return None
        if tensor.is_nested or tensor.layout is not _STRIDED:
            return None
        if not tensor.is_cpu and (tensor.is_meta or is_capturing()):
            return None
        try:
            storage = tensor.untyped_storage()
            # Reading a tensor whose memory was freed, or that never had any, would crash.
            if storage.data_ptr() or not (private.is_functional(tensor) or tensor.numel()):
                return storage
        except RuntimeError:
            if private.is_wrapped(tensor) and not private.is_functional(tensor):
                return self.storage(private.unwrap(tensor))
        return None

    def _has_values(self, tensor: torch.Tensor) -> bool:
        """A lazy module's parameter has none, and a rank may have no part of a small tensor."""
        kind = type(tensor)
        if issubclass(kind, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer):
            return False
        if is_wrapper(kind) and not private.is_stand_in(kind):
            self._cannot_read(kind)
        return not is_wrapper(kind) and tensor.numel() > 0

    def is_shared_with_numpy(self, storage: Any) -> bool:
        return not storage.resizable()

    def is_finite(self, tensor: torch.Tensor) -> bool:
        dtype = tensor.dtype
        if dtype is _FLOAT32 and type(tensor) in PLAIN_TYPES and _bytes_look_finite(tensor):
            return True
        if (dtype not in _SUMMABLE and dtype not in _WIDENED) or self.storage(tensor) is None:
            return True
        if type(tensor) not in PLAIN_TYPES:
            tensor = local(tensor)
        if private.dispatch_modes() or private.is_wrapped(tensor) or dtype in _WIDENED:
            with _unseen():
                return _is_finite(plain(tensor).detach().to(_WIDENED.get(dtype, dtype)))
        return _is_finite(tensor)

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        if type(tensor) in PLAIN_TYPES and not (private.dispatch_modes() or private.in_transform()):
            return plain(tensor).detach().clone()
        with private.NoTorchDispatch(), private.NoTransforms():
            return local(plain(tensor)).detach().clone()

    def array(self, tensor: torch.Tensor) -> Array:
        is_usual = tensor.dtype is _FLOAT32 and type(tensor) in PLAIN_TYPES and tensor.is_cpu
        if is_usual and not (private.dispatch_modes() or private.in_transform()):
            values = plain(tensor).detach()
            if values.numel() <= _MAX_COPIED_ELEMENTS:
                return values.clone().numpy()
        with _unseen():
            values = readable(local(plain(tensor)).detach())
            dtype = _WIDENED.get(values.dtype, values.dtype)
            if dtype is torch.bfloat16:
                dtype = torch.float32  # NumPy lacks it.
            # `numpy()` would make the user's storage unresizable, which DLPack does not.
            if values.is_cpu and values.dtype is dtype and values.numel() > _MAX_COPIED_ELEMENTS:
                return np.from_dlpack(values)
            return values.to("cpu", dtype, copy=True).numpy()

    def grad_fn(self, tensor: torch.Tensor) -> Node | None:
        try:
            return tensor.grad_fn
        except RuntimeError:  # It is a view whose base was written in a way that PyTorch forbids.
            return None

    def leaf(self, node: Node) -> torch.Tensor | None:
        if type(node).__name__ != "AccumulateGrad":
            return None
        tensor: torch.Tensor = node.variable
        shard = self.shards.find(tensor) if self.shards else None
        return tensor if shard is None or shard.tensor is None else shard.tensor

    def record(self, node: Node) -> NodeRecord | None:
        return node.metadata.get(_RECORD)  # type: ignore[no-any-return]

    def attach(self, node: Node, record: NodeRecord) -> None:
        node.metadata[_RECORD] = record
        if unpacker is not None:
            unpacker.node_created(node)
        if not next(self._turns):
            release.end_recursion_at(node)


class TorchExtras(Extras):
    """What PyTorch can answer beyond that."""

    api = torch

    def __init__(self) -> None:
        self._engine = TorchEngine()

    def is_whole(self, tensor: torch.Tensor) -> bool:
        """cuDNN keeps all weights of an RNN in one storage, and none of them is a view."""
        values = local(plain(tensor))
        return plain(tensor)._base is None and values.nbytes >= values.untyped_storage().nbytes()

    def is_parameter(self, value: object) -> bool:
        """A parameter that is a DTensor keeps its own class, and only has a flag."""
        kind = type(value)
        if issubclass(kind, torch.nn.Parameter):
            return True
        return issubclass(kind, torch.Tensor) and isinstance(value, torch.nn.Parameter)

    def is_sharded(self, tensor: torch.Tensor) -> bool:
        return is_dtensor(tensor) or private_distributed.is_flat_parameter(tensor)

    def is_flat_parameter(self, tensor: torch.Tensor) -> bool:
        return private_distributed.is_flat_parameter(tensor)

    def local(self, tensor: torch.Tensor) -> torch.Tensor:
        return local(tensor)

    def count_collectives(self, wrapper: Any) -> int | None:
        if private_distributed.has_communication_hook(wrapper):  # It may use any group.
            return None
        return private_distributed.count_collectives(wrapper.process_group)

    def packed(self, node: Node) -> Sequence[torch.Tensor]:
        return self._engine.saved(node, is_packed=True) or ()

    def workspace(self, tensors: Sequence[torch.Tensor]) -> Workspace | None:
        # The user's dispatch modes and transforms must not see our ops.
        if tensors[0].is_cpu or private.dispatch_modes() or private.in_transform():
            return None
        if any(each.dtype in _WIDENED or private.is_wrapped(each) for each in tensors):
            return None
        return DeviceWorkspace(self._engine.array, tensors[0].device)

    def surely_finite(self, tensors: Sequence[torch.Tensor]) -> Sequence[bool] | None:
        if all(map(_is_on_cpu, tensors)) or private.in_transform():
            return None
        summable = [
            each if each.dtype in _SUMMABLE and self._engine.storage(each) is not None else None
            for each in tensors
        ]
        return [
            each is not None and math.isfinite(norm)
            for each, norm in zip(summable, self.measure(summable, ())[0], strict=True)
        ]

    def can_read_later(self, tensors: Sequence[torch.Tensor]) -> bool:
        """Among several ranks, a collective or sharded training may write or free any tensor."""
        if private.dispatch_modes() or private.in_transform() or _has_process_group():
            return False
        return all(
            type(each) in PLAIN_TYPES
            and (not each.is_cpu or each.ndim == 0)  # `x * 2` saves its number on the CPU.
            and not each.is_complex()
            and each.dtype not in _WIDENED
            and self._engine.storage(each) is not None
            for each in tensors
        )

    def peaks(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        inexact = [each.detach() for each in tensors if each.dtype in _SUMMABLE and each.numel()]
        return [torch.linalg.vector_norm(each, math.inf) for each in inexact]

    def read_peaks(self, peaks: Sequence[torch.Tensor]) -> list[float]:
        if not peaks or is_capturing():  # Values that cannot be read count as finite.
            return [0.0] * len(peaks)
        for device in {each.device for each in peaks if each.is_cuda}:
            torch.cuda.synchronize(device)  # They may be from several streams.
        with _unseen():
            return norms.read(peaks)

    def ranks(self, models: Sequence[Any] = ()) -> Ranks | None:
        distributed = torch.distributed
        if private_distributed.default_store is None or not distributed.is_initialized():
            return None
        parallel = torch.nn.parallel.DistributedDataParallel
        modules = (y for x in models if isinstance(x, torch.nn.Module) for y in x.modules())
        wrapper = next((module for module in modules if isinstance(module, parallel)), None)
        group = distributed.group.WORLD if wrapper is None else wrapper.process_group
        members = tuple(distributed.get_process_group_ranks(group))
        if len(members) < 2:
            return None
        is_shared = wrapper is not None or any(map(self.needs_other_ranks, models))
        return Ranks(
            distributed.get_rank(), members, private_distributed.default_store(), is_shared
        )

    def follow_array(self, array: object, was_given: bool) -> Callable[[], bool]:
        return arrays.follow(array, was_given)

    def measure(
        self, gradients: Sequence[torch.Tensor | None], scalars: Sequence[Any]
    ) -> tuple[list[float], list[Any]]:
        if not private.dispatch_modes():
            return norms.measure(gradients, scalars)
        with private.NoTorchDispatch():
            return norms.measure(gradients, scalars)

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_initialized()) and is_capturing()  # type: ignore[no-untyped-call]

    def autocast_devices(self) -> Sequence[str]:
        return list(filter(torch.is_autocast_enabled, _AUTOCAST_DEVICES))

    def needs_other_ranks(self, value: Any) -> bool:
        if not self._engine.is_distributed():
            return False
        if not isinstance(value, torch.nn.Module):
            return isinstance(value, torch.Tensor) and self.is_sharded(value)
        # FSDP's modules may hold their gathered parameters at the moment.
        kinds = (kind for each in value.modules() for kind in type(each).__mro__)
        has_fsdp = any(kind.__module__.startswith("torch.distributed.fsdp") for kind in kinds)
        return has_fsdp or any(map(self.is_sharded, value.parameters()))

    @contextlib.contextmanager
    def without_averaging(self) -> Iterator[None]:
        with Patches() as patches:
            patches.set(torch.nn.parallel.DistributedDataParallel, "forward", _call_inner_module)
            yield

    def set_version(self, tensor: torch.Tensor, version: int) -> None:
        private.set_versions((tensor,), (version,))

    def random_state(self) -> dict[str, torch.Tensor]:
        return {name: each.get_state() for name, each in default_generators().items()}

    def set_random_state(self, state: dict[str, torch.Tensor]) -> None:
        for name, generator in default_generators().items():
            # A snapshot may have one state for a kind of device, under a name such as "cuda".
            saved = state.get(name, state.get(name.partition(":")[0]))
            if saved is None:  # The device has started since, so its stream was at its seed.
                generator.manual_seed(generator.initial_seed())
            else:
                generator.set_state(saved)


def _call_inner_module(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    if wrapper.device_ids:
        args, kwargs = rebuilt((args, kwargs), torch.Tensor, lambda x: x.to(wrapper.device))
    return wrapper.module(*args, **kwargs)


def _has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


@contextlib.contextmanager
def _without_modes_and_autocast() -> Iterator[None]:
    with private.NoTorchFunction(), private.NoAutocast():
        yield


@contextlib.contextmanager
def _unseen() -> Iterator[None]:
    """Hide our own ops from the user's dispatch modes, and from `torch.func`."""
    with private.NoTorchDispatch(), private.NoTransforms():
        yield


def _bytes_look_finite(tensor: torch.Tensor) -> bool:
    """For a small float32 tensor, reading its bytes is quicker than any op.

    The highest byte of a NaN or an inf is 0x7f or 0xff. So is that of a number beyond 1.7e38, so
    False only means that an op has to decide.
    """
    try:
        size = tensor.nbytes
        if size > _MAX_READ_BYTES or not tensor.is_cpu or not tensor.is_contiguous():
            return False
        start = tensor.data_ptr()
        # A tensor whose memory was freed has its offset for an address.
        if start == 4 * tensor.storage_offset():
            return False
    except RuntimeError:  # It is sparse, or a wrapper of `torch.func`.
        return False
    highest: Any = _MEMORY[start + _HIGHEST_BYTE : start + size : 4]
    return 0x7F not in highest and 0xFF not in highest


def _is_finite(tensor: torch.Tensor) -> bool:
    if not tensor.ndim:
        return cmath.isfinite(tensor.item())
    builds_graph = tensor.requires_grad and torch.is_grad_enabled()
    try:
        if builds_graph:
            private.set_grad_enabled(False)
        # A sum is quick, and is finite nearly whenever the values are.
        total: Any = tensor.sum().item()
        if cmath.isfinite(total):
            return True
        # The sum may have overflowed. `isfinite` on all values takes twenty times as long as this.
        if total == -math.inf:  # So it is with a mask.
            return math.isfinite(tensor.min().item())
        extremes = tensor if tensor.is_complex() else torch.stack([tensor.min(), tensor.max()])
        return bool(extremes.isfinite().all())
    finally:
        if builds_graph:
            private.set_grad_enabled(True)
