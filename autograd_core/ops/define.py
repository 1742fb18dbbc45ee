"""The decorators that make an op.

    @primitive("ExpBackward0", input=lambda grad, result: grad * result)
    def exp(input: Tensor, *, out: Out = None) -> Values:
        return floating(np.exp, input)

The body is the kernel: tensors in, NumPy out. The keywords are the gradient formulas, by input;
`rule.py` says what they may use. An `out` parameter declares that form, which the decorator
provides. A name with a leading underscore is a building block, which the tracer is not told of.
A kernel refuses complex tensors unless a decorator of `complex_support.py` marks it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias, TypeVar, cast

import numpy as np

from autograd_core import observer
from autograd_core.autograd.history import make_view
from autograd_core.autograd.state import state
from autograd_core.ops.casting import with_autocast
from autograd_core.ops.complex_support import with_complex_check
from autograd_core.ops.rule import Formula, Rule, parameter_names
from autograd_core.ops.signature import Signature
from autograd_core.ops.writing import write_out
from autograd_core.quiet import quiet_context
from autograd_core.shapes import broadcast_shapes
from autograd_core.tensor_base import is_tensor, wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])
# What a kernel returns: an array, or the scalar that NumPy makes of a 0-d result.
Values: TypeAlias = Any
Out: TypeAlias = "Tensor | None"
Outs: TypeAlias = "Sequence[Tensor] | None"


def report(name: str, function: Callable[..., Any], *args: Any) -> Any:
    """Run `function(*args)` as the public call `name`."""
    tracer = observer.current
    return function(*args) if tracer is None else tracer.call(name, function, args, {})


def op(function: F) -> F:
    """Make `function` a public call: the tracer sees it, and it takes `out=` if it declares it."""
    return named(function.__name__, function)


def named(name: str, function: F) -> F:
    """As `op`, under another name than the function's own."""
    return cast(F, publish(name, function))


def publish(name: str, function: Callable[..., Any]) -> Any:
    """The public call `name`. Its parameters are those of the function that `function` wraps."""
    if name.startswith("_") and not name.endswith("__"):
        return function
    signature = Signature(name, inspect.unwrap(function))

    plain = with_autocast(name, function)

    def with_keywords(*args: Any, **kwargs: Any) -> Any:
        out = signature.read_keywords(kwargs)
        if out is not None:
            return write_out(name, function, args, kwargs, out)
        return plain(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > signature.plain_count:
            args = signature.move_options_to_keywords(args, kwargs)
        tracer = observer.current
        if tracer is None:
            return with_keywords(*args, **kwargs) if kwargs else plain(*args)
        return tracer.call(name, with_keywords if kwargs else plain, args, kwargs)

    call.__name__ = name
    return call


def untraced(public: F) -> F:
    """The function behind a public call, for use inside another. It skips autocast too."""
    return cast(F, public.__wrapped__)  # type: ignore[attr-defined]


def primitive(
    node_name: str, /, **formulas: Formula
) -> Callable[[Callable[P, Values]], Callable[P, Tensor]]:
    """An op whose kernel returns new memory, and which is one node of the graph."""

    def decorate(kernel: Callable[..., Values]) -> Any:
        rule = Rule(node_name, kernel, formulas)
        record, checked = rule.record, with_complex_check(kernel)

        def run(*args: Any, **kwargs: Any) -> Tensor:
            # This is `_run_kernel` without the call, since nearly every op comes through here.
            try:
                values = quiet_context().run(checked, *args, **kwargs)
            except (ValueError, AttributeError) as error:
                raise _explain(error, kernel, args, kwargs) from None
            result = wrap(values)
            if state.recording:
                record(args, kwargs, (result,))
            if state.dual_levels:
                rule.push_forward(args, kwargs, (result,))
            return result

        return _publish_kernel(kernel, run)

    return decorate


def view_primitive(
    node_name: str, /, **formulas: Formula
) -> Callable[[Callable[P, Values]], Callable[P, Tensor]]:
    """A primitive whose kernel returns a view of its first argument, `input`, of any type."""

    def decorate(kernel: Callable[..., Values]) -> Any:
        record = Rule(node_name, kernel, formulas).record

        def run(*args: Any, **kwargs: Any) -> Tensor:
            array = _run_kernel(kernel, kernel, args, kwargs)
            result = make_view(args[0] if args else kwargs["input"], array)
            if state.recording:
                record(args, kwargs, (result,))
            return result

        return _publish_kernel(kernel, run)

    return decorate


def multi_primitive(
    node_name: str, outputs: Sequence[str], differentiable: int = 1, /, **formulas: Formula
) -> Callable[[Callable[P, Values]], Callable[P, tuple[Tensor, ...]]]:
    """A primitive with several named outputs. The first `differentiable` have gradients."""

    def decorate(kernel: Callable[..., Values]) -> Any:
        rule = Rule(node_name, kernel, formulas, outputs, differentiable)
        checked = with_complex_check(kernel)

        def run(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
            results = tuple(map(wrap, _run_kernel(kernel, checked, args, kwargs)))
            if state.recording:
                rule.record(args, kwargs, results)
            if state.dual_levels:
                rule.push_forward(args, kwargs, results)
            return results

        return _publish_kernel(kernel, run)

    return decorate


def constant(kernel: Callable[P, Values]) -> Callable[P, Tensor]:
    """An op with no gradient, such as a comparison."""
    checked = with_complex_check(kernel)

    def run(*args: Any, **kwargs: Any) -> Tensor:
        return wrap(_run_kernel(kernel, checked, args, kwargs))

    return cast("Callable[P, Tensor]", _publish_kernel(kernel, run))


def zero_gradient(grad: Tensor) -> Tensor:
    """The formula of a step function."""
    return wrap(np.zeros_like(grad._array))


def same_gradient(grad: Tensor) -> Tensor:
    return grad


def _publish_kernel(kernel: Callable[..., Values], run: Callable[..., Any]) -> Any:
    return publish(kernel.__name__, functools.wraps(kernel)(run))


def _run_kernel(
    kernel: Callable[..., Values],
    checked: Callable[..., Values],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> Any:
    try:
        return quiet_context().run(checked, *args, **kwargs)
    except (ValueError, AttributeError) as error:
        raise _explain(error, kernel, args, kwargs) from None


def _explain(
    error: Exception, kernel: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Exception:
    """PyTorch's error for a call on which NumPy failed. Checking late keeps good calls fast."""
    name = kernel.__name__.lstrip("_")
    given = dict(zip(parameter_names(kernel), args, strict=False)) | kwargs
    for parameter, value in given.items():
        if kernel.__annotations__.get(parameter) == "Tensor" and not is_tensor(value):
            return TypeError(
                f"{name}(): argument '{parameter}' must be Tensor, not {type(value).__name__}"
            )
    if isinstance(error, AttributeError):
        return TypeError(f"{name}() received an invalid combination of arguments: {error}")
    shapes = [list(value.shape) for value in given.values() if is_tensor(value)]
    if "broadcast" in str(error):
        try:
            broadcast_shapes(*shapes)
        except RuntimeError as mismatch:
            return RuntimeError(f"{mismatch} (shapes {', '.join(map(str, shapes))})")
    return RuntimeError(f"{name}(): {error} (shapes {', '.join(map(str, shapes))})")
