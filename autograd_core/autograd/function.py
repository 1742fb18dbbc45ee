"""`Function`: an op whose forward and backward the user writes."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn, TypeVar, cast

import numpy as np

from autograd_core import observer
from autograd_core._tensor import Tensor
from autograd_core.autograd.grad_mode import no_grad
from autograd_core.autograd.history import (
    ViewKind,
    check_can_rebase,
    gradient_edge,
    rebase_history,
    set_history,
)
from autograd_core.autograd.hooks import Grads, run_user_code
from autograd_core.autograd.node import FREED_MESSAGE, NO_EDGE, Needs, Node, OutputInfo, output_info
from autograd_core.autograd.saved import Absent, SavedTensor
from autograd_core.autograd.state import state
from autograd_core.autograd.tangents import Level, set_tangent, tangent_of
from autograd_core.dtypes import FLOAT32
from autograd_core.tensor_base import is_inexact, is_tensor, needs_grad, wrap
from autograd_core.warn import warn

__tracebackhide__ = True


class FunctionCtx:
    """What `forward` and `setup_context` may tell autograd."""

    needs_input_grad: tuple[bool, ...]
    to_save: tuple[Tensor | None, ...] | None = None
    saved_for_forward: tuple[Tensor | None, ...] = ()
    dirty_tensors: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    materialize_grads = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        self.to_save = tensors

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`, which reads them as `saved_tensors`."""
        for tensor in tensors:
            if tensor is not None and not is_tensor(tensor):
                raise AssertionError(
                    "save_for_forward expects all arguments to be tensors; you should save "
                    "non-tensors as attributes on ctx."
                )
        self.saved_for_forward = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that `forward` wrote to. It must return them too."""
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros, or None, for an output with no gradient."""
        if not isinstance(value, bool):
            raise TypeError(f"set_materialize_grads expected bool, got {type(value).__name__}")
        self.materialize_grads = value


class BackwardCFunction(Node, FunctionCtx):
    """The node of one call of a `Function`, which is also the `ctx` of that call."""

    _forward_cls: ClassVar[type[Function]]
    _is_tensor_input: list[bool]
    _is_tensor_output: list[bool]
    _was_cleared = False
    _is_in_jvp = False

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self._is_in_jvp:
            return self.saved_for_forward
        if self._was_cleared:
            raise RuntimeError(
                "saved_tensors can only be accessed once when clear_saved_tensors_on_access=True"
            )
        tensors = tuple(self._unpack())
        if tensors and self._forward_cls.clear_saved_tensors_on_access:
            self._saved, self._was_cleared = (), True
        return tensors

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        warn("'saved_variables' is deprecated; use 'saved_tensors'", DeprecationWarning)
        return self.saved_tensors

    @property
    def _raw_saved_tensors(self) -> tuple[SavedTensor, ...]:
        if self._saved is None:
            raise RuntimeError(FREED_MESSAGE)
        return tuple(item or Absent() for item in self._saved)

    def apply(self, *grads: Any) -> Any:
        return self._user_backward()(self, *grads)

    __repr__ = object.__repr__

    def _user_backward(self) -> Callable[..., Any]:
        cls = self._forward_cls
        if cls.vjp is Function.vjp:
            return cls.backward
        if cls.backward is not Function.backward:
            raise RuntimeError(
                "Implementing both 'backward' and 'vjp' for a custom Function is not allowed."
            )
        return cls.vjp

    def _apply(self, grads: Grads, needs: Needs) -> Grads:
        given = [
            wrap(np.zeros(*info)) if grad is None and is_tensor and self.materialize_grads else grad
            for grad, info, is_tensor in zip(
                grads, self._outputs, self._is_tensor_output, strict=True
            )
        ]
        arguments = [given] if self._forward_cls.boxed_grads_call else given
        returned = run_user_code(self._user_backward(), self, *arguments, is_hook=False)
        return self._check_returned(list(returned) if isinstance(returned, tuple) else [returned])

    def _check_returned(self, grads: list[Any]) -> Grads:
        """Return the gradients of the inputs that are tensors."""
        name, expected = type(self).__name__, len(self._is_tensor_input)
        if len(grads) < expected or any(extra is not None for extra in grads[expected:]):
            raise RuntimeError(
                f"function {name} returned an incorrect number of gradients "
                f"(expected {expected}, got {len(grads)})"
            )
        for position, (grad, takes_one) in enumerate(
            zip(grads, self._is_tensor_input, strict=False)
        ):
            if grad is not None and not takes_one:
                raise RuntimeError(
                    f"function {name} returned a gradient different than None at position "
                    f"{position + 1}, but the corresponding forward input was not a Variable"
                )
            if grad is not None and not is_tensor(grad):
                raise RuntimeError(
                    f"function {name} returned an invalid gradient at index {position}: expected "
                    f"Variable or None (got {type(grad).__name__})"
                )
        of_tensors = list(itertools.compress(grads, self._is_tensor_input))
        for grad, (node, output_nr) in zip(of_tensors, self.next_functions, strict=True):
            is_complex = grad is not None and grad.is_complex()
            if is_complex and node is not None and node._outputs[output_nr][1].kind != "c":
                raise RuntimeError(f"function {name} returned a complex gradient for a real input")
        return of_tensors


class Function:
    """Subclass it with static `forward` and `backward` methods, and call `apply`."""

    _backward_cls: ClassVar[type[BackwardCFunction]] = BackwardCFunction
    # Whether reading `ctx.saved_tensors` frees them.
    clear_saved_tensors_on_access = False
    # Whether `backward` takes its gradients as one list.
    boxed_grads_call = False
    # Whether `func.vmap` may run `forward` on each sample.
    generate_vmap_rule = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        members = {"_forward_cls": cls, "__module__": "autograd_core.autograd.function"}
        cls._backward_cls = type(f"{cls.__name__}Backward", (BackwardCFunction,), members)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warn(
            f"{type(self)} should not be instantiated. Call `apply` on the class itself.",
            DeprecationWarning,
        )

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            "Legacy autograd function with non-static forward method is deprecated. Use a static "
            "forward method, and call `apply`."
        )

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(
            "You must implement the forward function for custom autograd.Function."
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Define it to keep `ctx` out of `forward`, which then takes only the inputs."""
        raise NotImplementedError("setup_context is not implemented.")

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        raise NotImplementedError(
            "You must implement either the backward or vjp method for your custom "
            "autograd.Function to use it with backward mode AD."
        )

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """Define it for forward mode: from the inputs' tangents to the outputs'."""
        raise NotImplementedError(
            "You must implement the jvp function for custom autograd.Function to use it with "
            "forward mode AD."
        )

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> Any:
        """Defining it permits `func.vmap`, which loops over `forward` and so never calls it."""
        raise NotImplementedError(
            "To use autograd.Function with vmap, you must either override the vmap staticmethod "
            "or set generate_vmap_rule=True."
        )

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        signature_has_ctx = cls.setup_context is Function.setup_context
        if state.transforms:
            _check_supports_transforms(cls)
        if kwargs or not signature_has_ctx:
            # Gradients go by position, so the keywords that have one take it.
            bound = inspect.signature(cls.forward).bind(
                *[None] * signature_has_ctx, *args, **kwargs
            )
            if not signature_has_ctx:
                bound.apply_defaults()
            args, kwargs = bound.args[signature_has_ctx:], bound.kwargs
            _check_keywords_need_no_gradient(kwargs)
        run = functools.partial(_call_function, cls, kwargs)
        tracer = observer.current
        return run(*args) if tracer is None else tracer.apply(cls.__name__, run, args)


def _check_keywords_need_no_gradient(kwargs: dict[str, Any]) -> None:
    for name, value in kwargs.items():
        if needs_grad(value):
            raise TypeError(
                f"forward() argument '{name}' requires grad, so it and every argument before it "
                "must have a position: backward returns gradients by position"
            )


def _check_supports_transforms(cls: type[Function]) -> None:
    """The engine could do without these, but PyTorch refuses such a Function."""
    if cls.setup_context is Function.setup_context:
        raise RuntimeError(
            "In order to use an autograd.Function with functorch transforms (vmap, grad, jvp, "
            "jacrev, ...), it must override the setup_context staticmethod."
        )
    has_rule = cls.vmap is not Function.vmap
    if "vmap" in state.transforms and has_rule == cls.generate_vmap_rule:
        problem = (
            "it has both generate_vmap_rule=True and an overridden vmap staticmethod"
            if has_rule
            else "it does not have vmap support. Please override and implement the vmap "
            "staticmethod or set generate_vmap_rule=True"
        )
        raise RuntimeError(f"You tried to vmap over {cls.__name__}, but {problem}.")


def _call_function(cls: type[Function], kwargs: dict[str, Any], *args: Any) -> Any:
    inputs = [arg for arg in args if is_tensor(arg)]
    is_recorded = state.recording and any(map(needs_grad, inputs))
    ctx = cls._backward_cls(tuple(map(gradient_edge, inputs)) if is_recorded else (), ())
    ctx._is_tensor_input = [*map(is_tensor, args)]
    ctx.needs_input_grad = tuple(map(needs_grad, args))
    has_setup = cls.setup_context is not Function.setup_context
    with no_grad(), _untransformed():
        returned = cls.forward(*args, **kwargs) if has_setup else cls.forward(ctx, *args, **kwargs)
        if has_setup:
            cls.setup_context(ctx, args, returned)

    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    _check_marks(ctx, inputs, outputs)
    if is_recorded:
        _check_saved(ctx, inputs, outputs, has_setup)
    for tensor in ctx.dirty_tensors:
        tensor._counter.version += 1
    ctx._is_tensor_output = [*map(is_tensor, outputs)]
    ctx._outputs = [*map(_info, outputs)]
    outputs = _connect_outputs(ctx, inputs, outputs, is_recorded)
    for level in state.dual_levels:
        _run_jvp(ctx, args, outputs, level)
    if is_recorded:
        ctx._saved = [
            None if tensor is None else SavedTensor(tensor, tensor._grad_fn is ctx)
            for tensor in ctx.to_save or ()
        ]
    ctx.to_save, ctx.dirty_tensors, ctx.non_differentiable = None, (), ()
    ctx.saved_for_forward = ()
    return tuple(outputs) if isinstance(returned, tuple) else outputs[0]


def _untransformed() -> contextlib.AbstractContextManager[None]:
    """A Function is one op, so neither forward mode nor a transform looks into its `forward`."""
    if state.dual_levels or state.transforms:
        return state.using(dual_levels=(), transforms=())
    return contextlib.nullcontext()


def _run_jvp(
    ctx: BackwardCFunction, args: Sequence[Any], outputs: Sequence[Any], level: Level
) -> None:
    given = [tangent_of(arg, level) if is_tensor(arg) else None for arg in args]
    if all(tangent is None for tangent in given):
        return
    if ctx.materialize_grads:
        given = [
            arg.new_zeros(arg.shape) if tangent is None and is_tensor(arg) else tangent
            for arg, tangent in zip(args, given, strict=True)
        ]
    ctx._is_in_jvp = True
    try:
        with level.outside():
            returned = ctx._forward_cls.jvp(ctx, *given)
    finally:
        ctx._is_in_jvp = False
    tangents = returned if isinstance(returned, tuple) else (returned,)
    if len(tangents) != len(outputs):
        raise RuntimeError(
            f"Function's jvp returned an invalid number of forward gradients (expected "
            f"{len(outputs)} but got {len(tangents)})"
        )
    for position, (output, tangent) in enumerate(zip(outputs, tangents, strict=True)):
        if tangent is None or not is_tensor(output) or not is_inexact(output):
            continue
        if _among(output, ctx.non_differentiable):
            raise RuntimeError(
                f"Function's jvp returned a gradient at position {position}, but the corresponding "
                "forward output is not a differentiable Tensor. You should return None instead."
            )
        if not is_tensor(tangent) or tangent.shape != output.shape:
            raise RuntimeError(
                f"Function's jvp returned an invalid forward gradient at position {position}: "
                f"expected a Tensor of size {list(output.shape)}"
            )
        if _among(output, ctx.dirty_tensors) or not _shares_memory(output, args):
            set_tangent(output, level, tangent.to(output))
        elif not _shares_memory(tangent, given):
            raise RuntimeError(
                "A custom Function's forward is returning a view (or an input as-is) but the jvp "
                "is not returning a view."
            )


def _shares_memory(tensor: Tensor, others: Iterable[Any]) -> bool:
    return any(is_tensor(each) and each._storage is tensor._storage for each in others)


def _info(output: object) -> OutputInfo:
    """No gradient ever arrives for an output that is not a tensor, so any shape will do."""
    return output_info(output) if is_tensor(output) else ((), FLOAT32)


def _among(tensor: object, tensors: Iterable[object]) -> bool:
    return any(tensor is each for each in tensors)


def _check_saved(
    ctx: BackwardCFunction, inputs: Sequence[Tensor], outputs: Sequence[Any], has_setup: bool
) -> None:
    for position, saved in enumerate(ctx.to_save or ()):
        if saved is None:
            continue
        if not is_tensor(saved):
            raise TypeError(
                f"save_for_backward can only save variables, but argument {position} is of type "
                f"{type(saved).__name__}"
            )
        is_passed_through = _among(saved, inputs) and _among(saved, outputs)
        if has_setup and is_passed_through and not _among(saved, ctx.dirty_tensors):
            raise RuntimeError(
                "An input that has been returned as-is as output is being saved for backward. This "
                "is not supported with setup_context: return and save x.view_as(x) instead."
            )


def _check_marks(ctx: BackwardCFunction, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> None:
    if not all(map(is_tensor, ctx.dirty_tensors)):
        raise RuntimeError("mark_dirty can only accept variables")
    if not all(map(is_tensor, ctx.non_differentiable)):
        raise RuntimeError("mark_non_differentiable only accepts variable arguments")
    if not all(_among(tensor, inputs) for tensor in ctx.dirty_tensors):
        warn("ctx.mark_dirty() received a tensor that was not an input.")
    if not all(_among(tensor, outputs) for tensor in ctx.dirty_tensors):
        raise RuntimeError(
            "Some elements marked as dirty during the forward method were not returned as output. "
            "The inputs that are modified inplace must all be outputs of the Function."
        )


def _connect_outputs(
    ctx: BackwardCFunction, inputs: Sequence[Tensor], outputs: Sequence[Any], is_recorded: bool
) -> list[Any]:
    connected, differentiable_count = list(outputs), 0
    for output_nr, output in enumerate(outputs):
        if not is_tensor(output):
            continue
        is_input, is_dirty = _among(output, inputs), _among(output, ctx.dirty_tensors)
        is_differentiable = (
            is_recorded and is_inexact(output) and not _among(output, ctx.non_differentiable)
        )
        differentiable_count += is_differentiable
        if not is_differentiable and needs_grad(output):
            if is_input:
                output = output.detach()
            elif output._base is None:
                output.detach_()
        elif is_input and not is_dirty:
            # The input keeps its own history, so the output must be another tensor.
            with no_grad():
                output = output.view_as(output)
        if is_differentiable and is_dirty:
            _rebase_dirty(ctx, output, output_nr)
        elif is_differentiable:
            set_history(output, ctx, output_nr)
        if output._base is not None and not (is_input and is_dirty):
            output._view_kind = ViewKind.CUSTOM_FUNCTION
        connected[output_nr] = output
    if differentiable_count > 1:
        for output in connected:
            if is_tensor(output) and output._base is not None:
                output._view_kind = ViewKind.MULTI_OUTPUT
    return connected


def _rebase_dirty(ctx: BackwardCFunction, tensor: Tensor, output_nr: int) -> None:
    if tensor._requires_grad and tensor._grad_fn is None:
        raise RuntimeError(
            "a leaf Variable that requires grad has been used in an in-place operation."
        )
    check_can_rebase(tensor)
    if tensor._base is not None and len(ctx._outputs) > 1:
        raise RuntimeError(
            "If your Function modifies inplace an input that is a view of another Tensor, your "
            "Function cannot return more than one Tensor."
        )
    rebase_history(tensor, ctx, output_nr)


class InplaceFunction(Function):
    """Kept for programs that derive from it."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class Error(Node):
    """Stands where a gradient is known to be wrong to differentiate."""

    __slots__ = ()

    def name(self) -> str:
        return "torch::autograd::Error"

    def _apply(self, grads: Grads, needs: Needs) -> Grads:
        raise RuntimeError(
            "trying to differentiate twice a function that was marked with @once_differentiable"
        )


F = TypeVar("F", bound=Callable[..., Any])


def once_differentiable(backward: F) -> F:
    """Mark a `backward` that is not written in differentiable ops."""

    @functools.wraps(backward)
    def run_without_graph(ctx: Any, *grads: Any) -> Any:
        with no_grad():
            returned = backward(ctx, *grads)
        if not (state.recording and any(map(needs_grad, grads))):
            return returned
        results = list(returned) if isinstance(returned, tuple) else [returned]
        leaves = [each.detach().requires_grad_() if is_tensor(each) else None for each in results]
        node = Error(
            tuple(NO_EDGE if each is None else gradient_edge(each) for each in leaves),
            [_info(each) for each in results],
        )
        for output_nr, leaf in enumerate(leaves):
            if leaf is not None:
                results[output_nr] = leaf.detach()
                set_history(results[output_nr], node, output_nr)
        return tuple(results) if isinstance(returned, tuple) else results[0]

    return cast(F, run_without_graph)
