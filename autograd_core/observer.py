"""What the engine tells a tracer. With no observer set, none of this costs more than a test."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor
    from autograd_core.autograd.graph import Node


class Observer(Protocol):
    """Hears of each op, and of each node of a backward pass."""

    def call(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run a public call on tensors and return its result.

        The engine reports every such call, also those that one op or a gradient formula makes
        of another. The observer tells the outermost from the rest.
        """

    def apply(self, name: str, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Run `function(*args)`, the whole of a custom `Function.apply`, and return its result."""

    def node_started(self, node: Node, grad_outputs: Sequence[Tensor | None]) -> None:
        """The pass turns to `node`. None of its hooks, nor those of its tensors, has run yet."""

    def node_finished(
        self,
        node: Node,
        grad_outputs: Sequence[Tensor | None],
        grad_inputs: Sequence[Tensor | None],
    ) -> None:
        """`node` and its hooks have run, and its saved tensors are not yet freed.

        `grad_inputs` pairs with `next_functions`, in the inputs' shapes and dtypes.
        """

    def user_code(self, function: Callable[..., Any], args: tuple[Any, ...], is_hook: bool) -> Any:
        """Run code of the user's that a backward pass calls: a hook, or a custom `backward`."""


class TrainingObserver(Protocol):
    """Hears of what happens around the ops."""

    wants_module_calls: bool

    def backward(
        self,
        run: Callable[[], Any],
        roots: Sequence[Tensor],
        gradients: Sequence[Tensor | None],
        inputs: Sequence[Tensor],
        retain_graph: bool,
        accumulate: bool,
    ) -> Any:
        """Run a backward pass and return its result: for `grad()`, one gradient an input.

        `run` also raises the refusals for want of a graph and for an unused input.
        """

    def parameters_held(self, optimizer: Any) -> None:
        """`optimizer` has been given a group of parameters."""

    def step(self, optimizer: Any, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run an optimizer's step as `run(*args, **kwargs)`, and return its result."""

    def gradients_clipped(
        self, parameters: list[Tensor], limit: float, total_norm: Tensor | None
    ) -> None:
        """Gradients have been clipped by their norm, which was `total_norm`, or else by value."""

    def scheduler_step(self, scheduler: Any, run: Callable[[], Any]) -> Any:
        """Run a learning rate scheduler's step, and return its result."""

    def next_batch(self, loader: Any, load: Callable[[], tuple[Any, Any]]) -> Any:
        """Return a loader's next batch. `load` gives it, together with the indices of its rows."""

    def module_call(
        self, module: Any, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Run `run(module, args, kwargs)`. This is called only if `wants_module_calls`."""

    def clear_gradients(
        self, run: Callable[[], None], parameters: Sequence[Tensor], optimizer: Any
    ) -> None:
        """Run `zero_grad`, of `optimizer` or else of a module."""

    def attribute_set(self, module: Any, name: str, value: object) -> None:
        """An attribute of `module` is about to be set."""

    def scaled_step(self, scaler: Any, optimizer: Any, run: Callable[[], Any]) -> Any:
        """Run a loss scaler's `step`, which may skip that of `optimizer`, and return its result."""

    def checkpointed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return what to call in place of `function`, first in forward and then to recompute."""


# There is one of each for the whole process, so that it sees every thread.
current: Observer | None = None
training: TrainingObserver | None = None
