"""The questions that the trace asks of an engine.

Tensors and nodes are otherwise used through what both engines share with PyTorch's public API:
`requires_grad`, `grad`, `shape`, `dtype`, `name()` and `next_functions`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import CodeType
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from autograd_diagnosis.trace.ranks import Ranks
from autograd_diagnosis.trace.tables import NodeRecord
from autograd_diagnosis.trace.workspace import Workspace

Tensor: TypeAlias = Any
Node: TypeAlias = Any
Array: TypeAlias = NDArray[Any]
# Whether grad mode and inference mode are on, and the dtype of autocast by the kind of device.
Modes: TypeAlias = tuple[bool, bool, dict[str, Any]]


class Engine(Protocol):
    """What every engine answers."""

    name: str
    tensor_type: type
    module_call: CodeType | None  # runs each call of a module, which is its local `self`

    def unobserved(self) -> AbstractContextManager[object]:
        """Hides the trace's own work on tensors from the trace and from the user's code."""

    def is_grad_enabled(self) -> bool: ...

    def is_distributed(self) -> bool:
        """Whether values may come from other processes."""

    def storage(self, tensor: Tensor) -> object | None:
        """What a tensor shares with its aliases, weakly referable. None where it has no values."""

    def is_shared_with_numpy(self, storage: Any) -> bool: ...

    def version(self, tensor: Tensor) -> int | None: ...

    def is_finite(self, tensor: Tensor) -> bool:
        """True also where the values cannot be read."""

    def copy(self, tensor: Tensor) -> Tensor:
        """A quick one, with no graph."""

    def array(self, tensor: Tensor) -> Array:
        """The values of a tensor that has a storage. They may share its memory: only read them."""

    def grad_fn(self, tensor: Tensor) -> Node | None: ...

    def next_sequence_nr(self) -> int:
        """The number that this thread's next node will get."""

    def sequence_nr(self, node: Node) -> int: ...

    def leaf(self, node: Node) -> Tensor | None:
        """The tensor whose gradient `node` accumulates. For a gathered parameter, its shard."""

    def saved(self, node: Node) -> Sequence[Tensor] | None:
        """What `node` saved, without a version check. None where the node does not tell."""

    def saved_as(self, node: Node, name: str) -> Any:
        """The tensor or option that `node` saved under PyTorch's `name` for it, or None."""

    def record(self, node: Node) -> NodeRecord | None: ...

    def attach(self, node: Node, record: NodeRecord) -> None:
        """Keep `record` for as long as `node` lives."""


class Extras:
    """What an engine may answer beyond that. The checks that need an answer idle without one."""

    api: Any = None  # The engine's top-level module, where that has PyTorch's API.

    def is_module(self, value: object) -> bool:
        return self.api is not None and isinstance(value, self.api.nn.Module)

    def is_parameter(self, value: object) -> bool:
        return self.api is not None and issubclass(type(value), self.api.nn.Parameter)

    def is_sharded(self, tensor: Tensor) -> bool:
        """Say whether a computation with this tensor may need the other ranks."""
        return False

    def is_flat_parameter(self, tensor: Tensor) -> bool:
        """Say whether sharded training has joined several weights into this one."""
        return False

    def is_whole(self, tensor: Tensor) -> bool:
        """Say whether a tensor has all of its storage to itself."""
        return tensor._base is None

    def local(self, tensor: Tensor) -> Tensor:
        """Return the part of a tensor that this process has. Run ops of your own only on that."""
        return tensor

    def count_collectives(self, wrapper: Any) -> int | None:
        """Return how often the ranks of a data-parallel wrapper have communicated, if known."""
        return None

    def is_inference(self, tensor: Tensor) -> bool:
        return self.api is not None and bool(tensor.is_inference())

    def packed(self, node: Node) -> Sequence[Tensor]:
        """Return the tensors that hooks on saved tensors have kept for `node`."""
        return ()

    def workspace(self, tensors: Sequence[Tensor]) -> Workspace | None:
        """Return a workspace on the device of the first tensor, or None to work on the host."""
        return None

    def surely_finite(self, tensors: Sequence[Tensor]) -> Sequence[bool] | None:
        """Say which tensors on a device are finite, with one wait. False means "not sure"."""
        return None

    def can_read_later(self, tensors: Sequence[Tensor]) -> bool:
        """Say whether these are all on a device, where only an op can change or free them."""
        return False

    def peaks(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return the largest magnitude of each tensor that can hold a NaN, without a wait."""
        return []

    def read_peaks(self, peaks: Sequence[Tensor]) -> list[float]:
        """Return those peaks as numbers, with one wait."""
        return []

    def follow_array(self, array: object, was_given: bool) -> Callable[[], bool]:
        """Return a test of whether the program can still write a tensor through `array`.

        The array was given to the engine to make the tensor, or else was made from the tensor.
        """
        return lambda: True

    def loss_scale(self, scaler: Any) -> Any:
        """Return a loss scaler's scale unread, so that `measure` can read it with the rest."""
        return getattr(scaler, "_scale", None)

    def ranks(self, models: Sequence[Any] = ()) -> Ranks | None:
        """Return the processes that train `models` together, or None if this one is alone."""
        return None

    def measure(
        self, gradients: Sequence[Tensor | None], scalars: Sequence[Any]
    ) -> tuple[list[float], list[Any]]:
        """Return the norms of `gradients`, and `scalars` with each tensor as a number.

        A missing gradient has the norm 0. A norm is finite wherever the values are.
        """
        norms = [
            0.0 if each is None else float(each.detach().double().norm()) for each in gradients
        ]
        return norms, [each.item() if hasattr(each, "item") else each for each in scalars]

    def is_capturing(self) -> bool:
        """Say whether a device's graph is being captured, during which nothing may be read."""
        return False

    def modes(self) -> Modes:
        """Return this thread's settings that decide how an op runs."""
        api = self.api
        casts = {x: api.get_autocast_dtype(x) for x in self.autocast_devices()}
        return api.is_grad_enabled(), api.is_inference_mode_enabled(), casts

    def autocast_devices(self) -> Sequence[str]:
        return ["cpu"] if self.api.is_autocast_enabled("cpu") else []

    @contextmanager
    def in_modes(self, modes: Modes) -> Iterator[None]:
        api, (is_grad_enabled, is_inference, casts) = self.api, modes
        with ExitStack() as stack:
            stack.enter_context(api.inference_mode(is_inference))
            stack.enter_context(api.set_grad_enabled(is_grad_enabled))
            for device in {*casts, *self.autocast_devices()}:
                cast = api.autocast(device, casts.get(device), device in casts, cache_enabled=False)
                stack.enter_context(cast)
            yield

    def needs_other_ranks(self, value: Any) -> bool:
        """Say whether a call of this module, or an op on this tensor, may wait for other ranks."""
        return False

    def without_averaging(self) -> AbstractContextManager[object]:
        """In the block, a data-parallel wrapper only calls its module."""
        return nullcontext()

    def set_version(self, tensor: Tensor, version: int) -> None:
        """Set a tensor's version counter back, once a write to it has been undone."""

    def random_state(self) -> dict[str, Tensor]:
        """Return the state of the default stream of each device that has started, by its name."""
        return {} if self.api is None else {"cpu": self.api.get_rng_state()}

    def set_random_state(self, state: dict[str, Tensor]) -> None:
        if self.api is not None:
            self.api.set_rng_state(state["cpu"])


def is_inexact(tensor: Tensor) -> bool:
    """Say whether a tensor's dtype can hold a NaN."""
    return bool(tensor.is_floating_point()) or "complex" in str(tensor.dtype)


def is_lazy(tensor: Tensor) -> bool:
    """Say whether this is a lazy layer's weight that has no values yet."""
    return type(tensor).__name__.startswith("Uninitialized")


def is_all_zero(engine: Engine, tensor: Tensor) -> bool:
    """Values that cannot be read, as those of a sparse tensor, do not count as zeros."""
    return engine.storage(tensor) is not None and not bool(engine.copy(tensor).any())


def shares_storage(engine: Engine, tensor: Tensor, other: Tensor) -> bool:
    return engine.storage(tensor) is engine.storage(other)


def is_tracked_leaf(engine: Engine, tensor: Tensor) -> bool:
    """`is_leaf` raises for a view that was made under `no_grad`, once its base is written."""
    return bool(tensor.requires_grad) and engine.grad_fn(tensor) is None
