"""`Module`, the base of every layer and model."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar

from autograd_core import observer
from autograd_core._tensor import Tensor
from autograd_core.autograd.grad_mode import no_grad
from autograd_core.autograd.state import state
from autograd_core.devices import Device
from autograd_core.nn.modules.backward_hooks import BackwardHooks, hook_last_node
from autograd_core.nn.modules.tree import ModuleTree
from autograd_core.optim.optimizer import clear_gradients
from autograd_core.tensor_base import Hooks, is_inexact
from autograd_core.utils.hooks import RemovableHandle, add_hook

__tracebackhide__ = True

Hook: TypeAlias = Callable[..., Any]
M = TypeVar("M", bound="Module")


class _ForwardHook(NamedTuple):
    """A hook, with the options that it was registered with."""

    function: Hook
    with_kwargs: bool
    always_call: bool = False


class Module(ModuleTree):
    """A layer or a model. A subclass sets its members in `__init__`, and defines `forward`."""

    training: bool
    # The attributes that `repr` shows, for a layer that does not write `extra_repr`.
    _shown: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.training = True
        self._forward_pre_hooks: dict[int, _ForwardHook] = {}
        self._forward_hooks: dict[int, _ForwardHook] = {}
        self._backward_pre_hooks: Hooks = {}
        self._backward_hooks: Hooks = {}

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args, **kwargs):
            raise NotImplementedError(
                f'Module [{type(self).__name__}] is missing the required "forward" function'
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if observer.training is not None and observer.training.wants_module_calls:
            return observer.training.module_call(self, Module._call_with_hooks, args, kwargs)
        if (
            self._forward_pre_hooks
            or self._forward_hooks
            or self._backward_pre_hooks
            or self._backward_hooks
        ):
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def run(hook: _ForwardHook, *more: Any) -> Any:
            return hook.function(self, args, *([kwargs] if hook.with_kwargs else []), *more)

        pending, result, backward_hooks = list(self._forward_hooks.values()), None, None
        try:
            for hook in tuple(self._forward_pre_hooks.values()):
                returned = run(hook)
                if returned is not None and hook.with_kwargs:
                    args, kwargs = returned
                elif returned is not None:
                    args = returned if isinstance(returned, tuple) else (returned,)
            if state.recording and (self._backward_hooks or self._backward_pre_hooks):
                backward_hooks = BackwardHooks(
                    self, self._backward_hooks.values(), self._backward_pre_hooks.values()
                )
                args = backward_hooks.watch_inputs(args)
            result = self.forward(*args, **kwargs)
            while pending:
                returned = run(pending.pop(0), result)
                result = result if returned is None else returned
        except Exception:
            for hook in pending:
                if hook.always_call:
                    run(hook, result)
            raise
        return result if backward_hooks is None else backward_hooks.watch_outputs(result)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return add_hook(self._forward_pre_hooks, _ForwardHook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return add_hook(self._forward_hooks, _ForwardHook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)`. It may return a tuple to replace `grad_output`."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return a new `grad_input`."""
        return add_hook(self._backward_hooks, hook, prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The deprecated form: `hook` sees the gradients of the module's last node alone."""
        return self.register_forward_hook(functools.partial(hook_last_node, hook))

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError("training mode is expected to be boolean")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes what `Tensor.to` does. Only floating-point and complex tensors are cast."""
        if not is_inexact(Tensor().to(*args, **kwargs)):
            raise TypeError("nn.Module.to only accepts floating point or complex dtypes")
        return _cast_members(self, lambda tensor: tensor.to(*args, **kwargs), is_inexact)

    def type(self, dst_type: Any) -> Self:
        return self.to(Tensor().type(dst_type).dtype)

    def cpu(self) -> Self:
        return self

    def cuda(self, device: Device = None) -> Self:
        return self.to("cuda")

    def half(self) -> Self:
        return _cast_members(self, Tensor.half, Tensor.is_floating_point)

    def bfloat16(self) -> Self:
        return _cast_members(self, Tensor.bfloat16, Tensor.is_floating_point)

    def float(self) -> Self:
        return _cast_members(self, Tensor.float, Tensor.is_floating_point)

    def double(self) -> Self:
        return _cast_members(self, Tensor.double, Tensor.is_floating_point)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines()
        if not self._modules and len(lines) <= 1:
            return f"{type(self).__name__}({''.join(lines)})"
        lines += [f"({name}): {child!r}" for name, child in self._modules.items()]
        body = textwrap.indent("\n".join(lines), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


def _cast_members(
    root: M, cast: Callable[[Tensor], Tensor], applies_to: Callable[[Tensor], bool]
) -> M:
    def convert(tensor: Tensor) -> Tensor:
        return cast(tensor) if applies_to(tensor) else tensor

    with no_grad():
        for parameter in root.parameters():
            if (converted := convert(parameter)) is not parameter:
                parameter.data = converted
                parameter.grad = None if parameter._grad is None else convert(parameter._grad)
    for module in root.modules():
        for name, buffer in module._buffers.items():
            module._buffers[name] = None if buffer is None else convert(buffer)
    return root
