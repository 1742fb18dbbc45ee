"""A tensor's place in the graph, and how in-place writes move it and its views."""

from __future__ import annotations

import weakref
from enum import Enum, auto
from typing import TYPE_CHECKING

from autograd_core.autograd.hooks import Grads
from autograd_core.autograd.node import (
    NO_EDGE,
    AccumulateGrad,
    Edge,
    Needs,
    Node,
    OutputInfo,
    output_info,
)
from autograd_core.autograd.placement import Placement
from autograd_core.autograd.state import state
from autograd_core.memory import Array
from autograd_core.tensor_base import alias, needs_grad

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class ViewKind(Enum):
    """How a view was made. Only a plain one can have its history rewritten after a write."""

    PLAIN = auto()
    NO_GRAD = auto()
    INFERENCE = auto()
    MULTI_OUTPUT = auto()
    CUSTOM_FUNCTION = auto()


_AMBIGUOUS = (
    "Given that this use case is ambiguous and error-prone, it is forbidden. You can clarify your "
    "code by moving both the view and the inplace either both inside the {0} block (if you don't "
    "want the inplace to be tracked) or both outside (if you want the inplace to be tracked)."
)
_WHY_NOT_WRITABLE = {
    ViewKind.NO_GRAD: _AMBIGUOUS.format("no_grad"),
    ViewKind.INFERENCE: _AMBIGUOUS.format("inference_mode"),
    ViewKind.MULTI_OUTPUT: (
        "This view is the output of a function that returns multiple views. Such functions do not "
        "allow the output views to be modified inplace. You should replace the inplace operation "
        "by an out-of-place one."
    ),
    ViewKind.CUSTOM_FUNCTION: (
        "This view was created inside a custom Function (or because an input was returned as-is) "
        "and the autograd logic to handle view+inplace would override the custom backward "
        "associated with the custom Function, leading to incorrect gradients. This behavior is "
        "forbidden. You can fix this by cloning the output of the custom Function."
    ),
}


def make_view(source: Tensor, array: Array, kind: ViewKind = ViewKind.PLAIN) -> Tensor:
    view = alias(source, array)
    if source._counter.is_inference:
        return view
    if not state.recording:
        kind = ViewKind.INFERENCE if state.inference else ViewKind.NO_GRAD
    if source._base is None:
        view._base = source
    else:
        view._base = source._base
        if kind is ViewKind.PLAIN or source._view_kind is ViewKind.INFERENCE:
            kind = source._view_kind
    view._view_kind = kind
    view._view_version = source._counter.version
    return view


def current_grad_fn(tensor: Tensor) -> Node | None:
    """The tensor's node. A view gets a new one where its memory was written since."""
    base = tensor._base
    is_stale = base is not None and tensor._view_version != tensor._counter.version
    if base is not None and is_stale and (tensor._grad_fn is not None or base._requires_grad):
        _check_view_can_be_rebased(tensor, "its base or another view of its base has been")
        tensor._view_version = tensor._counter.version
        placement = Placement.of(tensor, base)
        node = AsStridedBackward0(gradient_edge(base), placement, output_info(tensor))
        replace_history(tensor, node, 0)
    return tensor._grad_fn


def gradient_edge(tensor: Tensor) -> Edge:
    """Where a gradient for `tensor` is to be sent."""
    node = tensor._grad_fn if tensor._base is None else current_grad_fn(tensor)
    if node is not None:
        return node, tensor._output_nr
    if not tensor._requires_grad:
        return NO_EDGE
    # The accumulator holds the leaf, so the leaf refers to it only weakly.
    reference = tensor._accumulator
    node = None if reference is None else reference()
    if node is None:
        node = AccumulateGrad(tensor)
        tensor._accumulator = weakref.ref(node)
    return node, 0


def set_history(tensor: Tensor, node: Node, output_nr: int) -> None:
    tensor._grad_fn, tensor._output_nr, tensor._requires_grad = node, output_nr, True
    if tensor._base is not None:
        tensor._view_version = tensor._counter.version


def check_can_rebase(tensor: Tensor) -> None:
    """Refuse an in-place op that the graph could not describe."""
    if tensor._base is not None:
        _check_view_can_be_rebased(tensor, "is being")
        if needs_grad(tensor) and tensor._base._grad_fn is None:
            raise RuntimeError(
                "a view of a leaf Variable that requires grad is being used in an in-place "
                "operation."
            )
    if needs_grad(tensor) and tensor._grad_fn is None:
        raise RuntimeError(
            "a leaf Variable that requires grad is being used in an in-place operation."
        )


def rebase_history(tensor: Tensor, node: Node, output_nr: int = 0) -> None:
    """Make `node`, an op that wrote into `tensor`, the last step of its history."""
    if tensor._base is None:
        replace_history(tensor, node, output_nr)
    else:
        _check_view_can_be_rebased(tensor, "is being")
        replace_history(tensor._base, CopySlices(tensor._base, tensor, node), 0)
        current_grad_fn(tensor)


def replace_history(tensor: Tensor, node: Node, output_nr: int) -> None:
    """Hooks stay with the value that they were put on; `retain_grad` follows the tensor."""
    if tensor._retains_grad and tensor._grad_fn is not None:
        tensor._grad_fn._own_hooks().retaining.pop(tensor._output_nr, None)
        node._own_hooks().retaining[output_nr] = weakref.ref(tensor)
    if tensor._backward_hooks is not None:
        tensor._backward_hooks = None
    set_history(tensor, node, output_nr)


def _check_view_can_be_rebased(view: Tensor, how: str) -> None:
    kind = view._view_kind
    if kind is ViewKind.PLAIN:
        return
    if kind is ViewKind.INFERENCE:
        event = f"created in inference mode and {how} modified inplace in normal mode"
    else:
        event = f"created in no_grad mode and {how} modified inplace with grad mode enabled"
    if view._grad_fn is None:
        raise RuntimeError(f"A view was {event}. {_WHY_NOT_WRITABLE[kind]}")
    subject = f"Output {view._output_nr} of {view._grad_fn._op_name()} is a view"
    if kind in (ViewKind.NO_GRAD, ViewKind.INFERENCE):
        raise RuntimeError(f"{subject} of a view which was {event}. {_WHY_NOT_WRITABLE[kind]}")
    raise RuntimeError(f"{subject} and {how} modified inplace. {_WHY_NOT_WRITABLE[kind]}")


class AsStridedBackward0(Node):
    """Any view, described by where it lies in its base."""

    __slots__ = ("_placement",)

    def __init__(self, edge: Edge, placement: Placement, view: OutputInfo) -> None:
        super().__init__((edge,), (view,))
        self._placement = placement

    def _apply(self, grads: Grads, needs: Needs) -> Grads:
        grad = grads[0]
        return [None if grad is None else self._placement.gradient_of_base(grad)]


class CopySlices(Node):
    """An in-place op on a view, as a step in the history of the view's base."""

    __slots__ = ("_inner", "_placement")

    def __init__(self, base: Tensor, view: Tensor, inner: Node) -> None:
        super().__init__((gradient_edge(base), *inner.next_functions[1:]), (output_info(base),))
        self._placement = Placement.of(view, base)
        self._inner = inner
        self._saved = [None]
        reference, view_info = weakref.ref(self), output_info(view)

        def edge_of_written_view() -> Edge:
            node = reference()
            if node is None:
                return NO_EDGE
            return AsStridedBackward0((node, 0), node._placement, view_info), 0

        for saved in inner._saved_tensors():
            if saved.is_output:
                saved.find_edge = edge_of_written_view

    def name(self) -> str:
        return "torch::autograd::CopySlices"

    def saved_values(self) -> list[tuple[Tensor, int, bool]]:
        return self._inner.saved_values()

    def _release(self) -> None:
        super()._release()
        self._inner._release()

    def _apply(self, grads: Grads, needs: Needs) -> Grads:
        grad = grads[0]
        if grad is None:
            return [None] * len(self.next_functions)
        self._unpack()
        whole = self._placement.copy_as_base(grad)
        part = self._placement.view_of(whole)
        grad_of_part, *others = self._inner._apply([part.clone()], needs)
        if self.next_functions[0][0] is None:
            return [None, *others]
        if grad_of_part is None:
            part.zero_()
        else:
            part.copy_(grad_of_part)
        return [whole, *others]
