"""Finds what a node has saved on PyTorch before 2.10, which shows that only by unpacking it.

Unpacking checks the tensor's version and calls the program's unpack hook. So it is done once, when
the node is new and the version is right, and the hook is kept from being called.
"""

import json
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.errors import Problem, classify
from autograd_diagnosis.trace.tables import Reference
from pytest_autograd.engines.pytorch import private
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True

NOT_UNPACKED = (
    "before PyTorch 2.10, saved tensors cannot be read inside torch.func, under a dispatch mode or "
    "under hooks that began before the watch, so silent writes to them were not looked for"
)
_KEY = "pytest_autograd_saved"


class _Slot(NamedTuple):
    """One saved tensor of a node."""

    attribute: str
    tensor: Reference
    is_packed: bool
    # An output is unpacked as a new tensor each time. This stands for it until the node is freed.
    alias: torch.Tensor | None = None


class _Reading(threading.local):
    """While this thread unpacks for us, this collects what the pack hooks have stored."""

    packed: list[Any] | None = None


_reading = _Reading()


class Unpacker:
    """Notes the saved tensors of each new node, and answers as `private.saved` does later on."""

    def __init__(self) -> None:
        self._had_hooks = False
        self._say_unwatched: Callable[[str], None] = lambda _: None

    def install(self, patches: Patches, say_unwatched: Callable[[str], None]) -> None:
        self._say_unwatched = say_unwatched
        self._had_hooks = private.has_saved_tensor_hooks()
        patches.wrap(private.PUSH_SAVED_HOOKS, _intercepting)

    def node_created(self, node: Node) -> None:
        attributes = private.saved_attributes(type(node))  # type: ignore[arg-type]
        if attributes is None:
            return
        if attributes and not self._can_unpack():
            self._say_unwatched(NOT_UNPACKED)
            return
        try:
            with private.NoTorchFunction():
                slots = [slot for each in attributes for slot in _unpack(node, each)]
        except RuntimeError:  # A backward pass inside the op has freed the node.
            return
        node.metadata[_KEY] = slots

    def node_freed(self, node: Node) -> None:
        node.metadata.get(_KEY, []).clear()

    def saved(self, node: Node, is_packed: bool = False) -> list[torch.Tensor] | None:
        slots = node.metadata.get(_KEY)
        if slots is None:
            return None
        tensors = (slot.tensor() for slot in slots if slot.is_packed == is_packed)
        return [each for each in tensors if each is not None]

    def saved_as(self, node: Node, name: str) -> Any:
        attribute = private.RAW_SAVED + name
        if not hasattr(type(node), attribute):  # It is not a tensor.
            return private.unpacked(node, attribute)
        slots = node.metadata.get(_KEY, ())
        return next((slot.tensor() for slot in slots if slot.attribute == attribute), None)

    def _can_unpack(self) -> bool:
        """Not where the program would notice: in a mode of its own, or in a hook that we missed."""
        if private.PUSH_SAVED_HOOKS is None or private.dispatch_modes() or private.in_transform():
            return False
        return not (self._had_hooks and private.has_saved_tensor_hooks())


unpacker = Unpacker() if private.READS_SAVED_BY_UNPACKING else None


def _unpack(node: Node, attribute: str) -> list[_Slot]:
    packed = _reading.packed = []
    try:
        value = private.unpacked(node, attribute)
    except RuntimeError as error:
        stand_in = _stand_in_for_overwritten(error)
        return [_Slot(attribute, Reference(stand_in), False, stand_in)]
    finally:
        _reading.packed = None
    slots = []
    for tensor in packed or (value if type(value) is tuple else (value,)):
        if isinstance(tensor, torch.Tensor):
            alias = tensor.detach() if not packed and tensor.grad_fn is node else None
            reference = Reference(tensor if alias is None else alias)
            slots.append(_Slot(attribute, reference, bool(packed), alias))
    return slots


def _stand_in_for_overwritten(error: RuntimeError) -> torch.Tensor:
    """The op has saved a tensor and then written to it. Its shape and version explain the error."""
    found = classify(error)
    if found.problem is not Problem.OVERWRITTEN:
        raise error
    stand_in = torch.zeros(()).expand(json.loads(found.details["shape"] or "[]"))
    private.set_versions((stand_in,), (int(found.details["now"]),))
    return stand_in


def _intercepting(push: Function) -> Function:
    def wrapper(pack: Function, unpack: Function) -> None:
        def intercepted(packed: Any) -> Any:
            if _reading.packed is None:
                return unpack(packed)
            _reading.packed.append(packed)
            return torch.empty(0)

        push(pack, intercepted)

    return wrapper
