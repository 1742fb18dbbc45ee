"""The base of the optimizers: parameter groups, state, and the loop of a step."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from autograd_core import observer
from autograd_core._tensor import Tensor
from autograd_core.autograd.grad_mode import enable_grad, no_grad
from autograd_core.dtypes import FLOAT32
from autograd_core.ops.complex_numbers import view_as_real
from autograd_core.ops.define import report
from autograd_core.ops.factories import zeros_like
from autograd_core.tensor_base import is_tensor, wrap
from autograd_core.warn import warn

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


def clear_gradients(
    parameters: Iterable[Tensor], set_to_none: bool, optimizer: Optimizer | None = None
) -> None:
    tensors = list(parameters)

    def clear() -> None:
        for parameter in tensors:
            grad = parameter._grad
            if set_to_none or grad is None:
                parameter._grad = None
            else:
                (grad.requires_grad_(False) if grad.is_leaf else grad.detach_()).zero_()

    if observer.training is None:
        clear()
    else:
        observer.training.clear_gradients(clear, tensors, optimizer)


def as_reals(tensor: Tensor) -> Tensor:
    """An adaptive optimizer treats the two parts of a complex number as two parameters."""
    return view_as_real(tensor) if tensor.is_complex() else tensor


def _observed(step: Callable[..., Any]) -> Callable[..., Any]:
    """Tell the tracer of each step, and let it wrap the closure."""

    @functools.wraps(step)
    def observed_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        self._has_stepped = True
        if observer.training is None:
            return step(self, *args, **kwargs)
        return observer.training.step(self, functools.partial(step, self), *args, **kwargs)

    return observed_step


class Optimizer:
    """Moves groups of parameters by their gradients."""

    # A scheduler warns if it steps before its optimizer has.
    _has_stepped = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "step" in vars(cls):
            cls.step = _observed(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: Group) -> None:
        if is_tensor(params):
            raise TypeError(
                "params argument given to the optimizer should be an iterable of Tensors or dicts, "
                "but got a Tensor"
            )
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        entries: list[Any] = list(params)
        if not entries:
            raise ValueError("optimizer got an empty parameter list")
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("optimizer parameters need to be organized in ordered collections")
        params: list[Any] = [given] if is_tensor(given) else list(given)
        if params and isinstance(params[0], tuple):
            param_group["param_names"], params = map(list, zip(*params, strict=True))
        for param in params:
            if not is_tensor(param):
                raise TypeError(
                    f"optimizer can only optimize Tensors, but got {type(param).__name__}"
                )
            if not (param.is_leaf or param.retains_grad):
                raise ValueError("can't optimize a non-leaf Tensor")
        if len(set(params)) < len(params):
            warn("optimizer contains a parameter group with duplicate parameters")
        if not set(self._parameters()).isdisjoint(params):
            raise ValueError("some parameters appear in more than one parameter group")
        param_group.update(self.defaults | param_group, params=params)
        self.param_groups.append(param_group)
        if observer.training is not None:
            observer.training.parameters_held(self)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._parameters(), set_to_none, self)

    @_observed
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        with no_grad():
            for group in self.param_groups:
                for param in group["params"]:
                    grad = param.grad
                    if grad is not None:
                        grad = -grad if group.get("maximize") else grad
                        # One write, to a tracer: the ops of an update are not the user's.
                        report("update_", self._update, param, grad, group)
        return loss

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with parameters given by number."""
        numbers = {param: number for number, param in enumerate(self._parameters())}
        return {
            "state": {numbers[param]: state for param, state in self.state.items()},
            "param_groups": [
                {**group, "params": [numbers[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        saved = copy.deepcopy(state_dict)
        groups = saved["param_groups"]
        if [len(each["params"]) for each in groups] != [
            len(each["params"]) for each in self.param_groups
        ]:
            raise ValueError(
                "loaded state dict has parameter groups that don't match the optimizer's in number "
                "or in size"
            )
        numbers = (number for group in groups for number in group["params"])
        by_number = dict(zip(numbers, self._parameters(), strict=True))
        self.state = defaultdict(dict)
        for number, state in saved["state"].items():
            param = by_number[number]
            self.state[param] = {
                name: value.to(param.dtype) if is_tensor(value) and name != "step" else value
                for name, value in state.items()
            }
        self.param_groups = [
            {**group, "params": [by_number[number] for number in group["params"]]}
            for group in groups
        ]

    def __repr__(self) -> str:
        settings = [
            {k: v for k, v in group.items() if k != "params"} for group in self.param_groups
        ]
        return f"{type(self).__name__}({settings})"

    def _update(self, param: Tensor, grad: Tensor, group: Group) -> None:
        """Move one parameter."""
        raise NotImplementedError

    def _parameters(self) -> Iterator[Tensor]:
        return (param for group in self.param_groups for param in group["params"])

    def _buffer(self, param: Tensor, name: str) -> Tensor:
        """A running value in the parameter's shape, which starts at zero. It is `as_reals`."""
        state = self.state[param]
        if name not in state:
            state[name] = zeros_like(param)
        return as_reals(state[name])

    def _count_step(self, param: Tensor) -> float:
        state = self.state[param]
        count = float(state["step"]._array) + 1 if "step" in state else 1.0
        state["step"] = wrap(np.array(count, FLOAT32))
        return count


def check_settings(settings: Group, *non_negative: str) -> Group:
    for name in non_negative:
        if not settings[name] >= 0:
            label = "learning rate" if name == "lr" else f"{name} value"
            raise ValueError(f"Invalid {label}: {settings[name]}")
    for name in ("capturable", "differentiable"):
        if settings.get(name):
            raise NotImplementedError(f"{name}=True is not supported by autograd_core")
    return settings
