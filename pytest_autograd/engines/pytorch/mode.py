"""The function mode through which PyTorch shows each outermost call."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FrameType, FunctionType
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from autograd_diagnosis.trace.adapter import Adapter
from pytest_autograd.engines.pytorch import (
    op_warnings,
    private,
    private_distributed,
    replaced,
    subclasses,
    transforms,
)
from pytest_autograd.engines.pytorch.backward import WatchedHook

__tracebackhide__ = True


class _Route:
    """Not an Enum, whose members are slow to look up."""

    OP = "op"
    REFLECTED = "reflected"  # `1 - x` arrives as `__rsub__(x, 1)`
    OPAQUE = "opaque"
    COLLECTIVE = "collective"
    HOOK = "hook"
    PASS = "pass"


_GETTERS = {"data", "grad", "T", "mT", "H", "mH", "real", "imag"}
_SETTERS = {"data": "set_data", "grad": "set_grad", "requires_grad": "requires_grad_"}
_HOOKS = {"register_hook", "register_post_accumulate_grad_hook"}
_NO_VALUES = """
    __deepcopy__ __dir__ __format__ __hash__ __len__ __reduce_ex__ __repr__ __setstate__ backward
    _has_compatible_shallow_copy_type _is_view _parse_to _set_grad_enabled _typed_storage
    device dim element_size get_device grad ndimension nelement numel size storage
    storage_offset stride untyped_storage
"""
_PASSED_ON = set(_NO_VALUES.split())
_OPERATORS = """
    add and div floordiv lshift matmul mod mul or pow rshift sub truediv xor eq ne lt le gt ge
"""
_OPERATOR_NAMES = {name: name for name in _OPERATORS.split()} | {
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
}


@functools.lru_cache(maxsize=4096)
def _known_route(function: Any) -> tuple[str, str, bool]:
    return *_route(function), replaced.is_pytorchs_own(function)


def _route(function: Any) -> tuple[str, str]:
    name = getattr(function, "__name__", "call")
    if isinstance(function, private.OP_TYPES):
        name = name.partition(".")[0]
        if private_distributed.is_functional_collective(function):
            return _Route.COLLECTIVE, name
        return (_Route.PASS if name.startswith("_record_function") else _Route.OPAQUE), name
    if type(function).__module__.startswith(("torch._higher_order_ops", "torch._functorch")):
        return _Route.PASS, name
    if name in ("__get__", "__set__"):
        attribute = getattr(function.__self__, "__name__", "")
        if name == "__get__" and attribute in _GETTERS:
            return _Route.OP, attribute
        if name == "__set__" and attribute in _SETTERS:
            return _Route.OP, _SETTERS[attribute]
        return _Route.PASS, name
    if name in _PASSED_ON or name.startswith("is_"):
        return _Route.PASS, name
    if name in _HOOKS:
        return _Route.HOOK, name
    if name.startswith("__"):
        bare = name.strip("_")
        if bare in _OPERATOR_NAMES:
            return _Route.OP, _OPERATOR_NAMES[bare]
        if operator := _OPERATOR_NAMES.get(bare[1:]):
            return (_Route.OP, f"{operator}_") if bare[0] == "i" else (_Route.REFLECTED, operator)
    return _Route.OP, name.removeprefix("special_").removeprefix("linalg_")


def stands_aside() -> bool:
    """Under these, tensors are stand-ins, or any op of ours would become part of the program."""
    return is_compiling() or private.in_transform() or private.is_recording()


def stands_aside_for_ops() -> bool:
    """This is `stands_aside` for ops and backward passes, which are traced in `torch.func` too."""
    if is_compiling() or private.is_recording():
        return True
    return private.in_transform() and not private.can_see_into_transforms()


def _with_dropped_arguments(
    function: FunctionType, given: int, kwargs: dict[str, Any], handler: FrameType
) -> dict[str, Any]:
    """A few of PyTorch's functions do not hand all their arguments to a mode, as `l1_loss`."""
    code = function.__code__
    first, end = min(given, code.co_argcount), code.co_argcount + code.co_kwonlyargcount
    if len(kwargs) >= end - first or (frame := handler.f_back) is None or frame.f_code is not code:
        return kwargs
    if function.__module__ == "torch.autograd":  # these have merged some arguments into others
        return kwargs
    return {name: frame.f_locals[name] for name in code.co_varnames[first:end]} | kwargs


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda first, second: function(second, first)


def _push(modes: Sequence[Any]) -> None:
    for mode in modes:
        TorchFunctionMode.__enter__(mode)  # type: ignore[no-untyped-call]


def _pop(modes: Sequence[Any]) -> None:
    for mode in modes:
        TorchFunctionMode.__exit__(mode, None, None, None)  # type: ignore[no-untyped-call]


class Mode(TorchFunctionMode):
    """Hands each call to the trace, under the name that the table of ops knows."""

    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        adapter = self._adapter
        if is_compiling():
            return func(*args, **kwargs)
        try:
            route, name, is_own = _known_route(func)
        except TypeError:  # a library's own callable, which cannot be hashed
            route, name, is_own = _Route.PASS, "", False
        if not is_own and (called := replaced.called_function(func, sys._getframe(1))) is not None:
            func, (route, name) = called, _route(called)
        if type(func) is FunctionType:
            kwargs = _with_dropped_arguments(func, len(args), kwargs, sys._getframe(1))
        filters = warnings.filters
        if not filters or filters[0] is not op_warnings.FILTER:
            op_warnings.put_first(op_warnings.FILTER)
        if route == _Route.PASS or not adapter.is_active or private.is_recording():
            return func(*args, **kwargs)
        if private.in_transform():
            is_traced = route in (_Route.OP, _Route.REFLECTED) and adapter.trace.traces_ops
            if is_traced and private.can_see_into_transforms():
                if route == _Route.REFLECTED and len(args) == 2:
                    func, args = _reflected(func), args[::-1]
                return transforms.trace_op(adapter.trace, name, func, args, kwargs)
            return func(*args, **kwargs)
        if route == _Route.OP:
            return adapter.trace.op(name, func, args, kwargs)
        if route == _Route.OPAQUE:
            return adapter.trace.op(name, func, args, kwargs, opaque=True)
        if route == _Route.REFLECTED and len(args) == 2:
            return adapter.trace.op(name, _reflected(func), args[::-1], kwargs)
        if route == _Route.COLLECTIVE:
            return adapter.trace.op(name, subclasses.waiting(func), args, kwargs, opaque=True)
        if (
            route == _Route.HOOK
            and len(args) == 2
            and not private_distributed.is_fsdp_hook(args[1])
        ):
            hook = self._watched(*args) if adapter.trace.traces_ops else args[1]
            return adapter.trace.op(name, func, (args[0], hook), kwargs)
        return func(*args, **kwargs)

    def _watched(self, tensor: torch.Tensor, hook: Callable[..., Any]) -> WatchedHook:
        trace = self._adapter.trace
        with trace.engine.unobserved():
            node = trace.engine.grad_fn(tensor)
        record = None if node is None else trace.engine.record(node)
        site = record.site if record else trace.sites.capture("hook", sys._getframe(2))
        return WatchedHook(self._adapter, hook, site)

    def is_on(self) -> bool:
        return id(self) in map(id, private.function_modes())

    def is_alone(self) -> bool:
        return private.function_modes() == [self]

    def enter_under_others(self) -> None:
        """The user's modes are then still on top, where the ends of their blocks expect them."""
        above = [each for each in private.function_modes() if not private.is_default_device(each)]
        _pop(above)
        _push([self, *above])

    def leave(self) -> None:
        """Come off this thread's stack, also from under a mode that the user has left on."""
        modes = private.function_modes()
        if self not in modes:
            return
        above = modes[modes.index(self) + 1 :]
        _pop([*above, self])
        _push(above)

    @contextmanager
    def entered(self) -> Iterator[None]:
        was_on = self.is_on()
        try:
            if not was_on:
                self.__enter__()  # type: ignore[no-untyped-call]
            yield
        finally:
            if not was_on:
                self.leave()

    @contextmanager
    def taken_off(self) -> Iterator[None]:
        """Come off the stack for the block, and then back to the same place among the user's."""
        modes = private.function_modes()
        if self not in modes:
            yield
            return
        try:
            self.leave()
            yield
        finally:
            if not self.is_on() and self._adapter.wants_ops:
                above = private.function_modes()[modes.index(self) :]
                _pop(above)
                _push([self, *above])

    def left(self) -> "_Leave":
        """Leave the mode for a block, if it is the only one. Beside another, that gains nothing."""
        return _Leave(self, self._adapter)


class _Leave:
    """A block without the mode. Each noted call has one, and a generator would cost much more."""

    def __init__(self, mode: Mode, adapter: Adapter) -> None:
        self._mode, self._adapter = mode, adapter
        self._has_left = False

    def __enter__(self) -> None:
        self._has_left = self._mode.is_alone()
        if self._has_left:
            _pop([self._mode])

    def __exit__(self, *_: object) -> None:
        if self._has_left and self._adapter.wants_ops and not self._mode.is_on():
            _push([self._mode])
