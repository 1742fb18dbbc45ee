"""Finds the function that was really called, where the program has replaced it with a wrapper.

To hand a call to a mode, PyTorch looks the function up again by its name. That finds the program's
wrapper, which is running already. If the mode called it, it would run twice.
"""

import os
from types import (
    BuiltinFunctionType,
    CellType,
    FrameType,
    FunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any

import torch
from torch.overrides import handle_torch_function

from pytest_autograd.engines.pytorch import private

_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_BUILT_IN = BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType, *private.OP_TYPES


def is_pytorchs_own(function: Any) -> bool:
    """False means that it may be a wrapper. `no_grad()(function)` is one, with PyTorch's code."""
    if type(function) is FunctionType:
        is_decorated = hasattr(function, "__wrapped__")
        return function.__code__.co_filename.startswith(_PYTORCH) and not is_decorated
    if type(function) is MethodWrapperType:
        return not isinstance(function.__self__, property)
    return isinstance(function, _BUILT_IN)


def called_function(given: Any, handler: FrameType) -> Any:
    """Return the function that `given` has replaced, or None. `handler` has called the mode."""
    if handler.f_code is handle_torch_function.__code__ and handler.f_back is not None:
        return _python_function(given, handler.f_back)
    if type(given) is MethodWrapperType:  # It gets or sets a property.
        return getattr(_built_in_member(given.__self__), given.__name__, None)
    return _built_in_member(given)


def _built_in_member(given: Any) -> Any:
    names = (name for name, member in vars(torch.Tensor).items() if member is given)
    return getattr(private.TensorBase, next(names, ""), None)


def _python_function(given: Any, frame: FrameType) -> Any:
    code, members = frame.f_code, vars(torch.Tensor)
    if getattr(given, "__code__", None) is code:
        return None
    names = [x for x in code.co_names if frame.f_globals.get(x) is given or members.get(x) is given]
    for function in private.CHOOSING_FUNCTIONS:
        if function.__name__ in names and function.__module__ == frame.f_globals["__name__"]:
            return function
    is_own_name = any(name.strip("_") == code.co_name.strip("_") for name in names)
    return _function_of(frame) if is_own_name else None


def _function_of(frame: FrameType) -> FunctionType:
    """A frame does not tell its function. This copy has the frame's arguments as its defaults."""
    code, values = frame.f_code, frame.f_locals
    count, names = code.co_argcount, code.co_varnames
    defaults = tuple(values[name] for name in names[:count])
    closure = tuple(CellType(values[name]) for name in code.co_freevars)
    function = FunctionType(code, frame.f_globals, None, defaults, closure)
    function.__kwdefaults__ = {x: values[x] for x in names[count : count + code.co_kwonlyargcount]}
    return function
