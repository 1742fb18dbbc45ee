"""`torch.jit`, for code that is written to allow TorchScript and runs without it."""

from collections.abc import Callable
from typing import Any, TypeVar
from typing import Final as Final

from autograd_core.nn import Module
from autograd_core.unsupported import missing_from, refusal

T = TypeVar("T")

load = refusal("jit.load")
save = refusal("jit.save")
script = refusal("jit.script")
trace = refusal("jit.trace")


class ScriptModule(Module):
    """For annotations and `isinstance`. None can be made."""

    __init__ = refusal("jit.ScriptModule")


def is_scripting() -> bool:
    return False


def is_tracing() -> bool:
    return False


def export(fn: T) -> T:
    """This and its kin only mark a function for the compiler, in PyTorch too."""
    return fn


unused = script_if_tracing = export


def ignore(drop: Callable[..., Any] | bool = False) -> Any:
    """A decorator, with or without parentheses."""
    return drop if callable(drop) else export


def annotate(the_type: object, the_value: T) -> T:
    return the_value


globals()["__getattr__"] = missing_from(__name__)
