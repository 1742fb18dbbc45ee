"""Checking gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autograd_core import dtypes
from autograd_core._tensor import Tensor
from autograd_core.autograd.forward_ad import dual_level, make_dual, unpack_dual
from autograd_core.autograd.function import Function
from autograd_core.autograd.passes import grad
from autograd_core.dtypes import FLOAT64
from autograd_core.memory import Array, Geometry, real_pairs
from autograd_core.ops.factories import zeros_like
from autograd_core.ops.sampling import rand_like
from autograd_core.shapes import Shape
from autograd_core.tensor_base import is_inexact, is_tensor, needs_grad, wrap
from autograd_core.warn import warn

_UNDEFINED_CHECK_WARNING = (
    "Backwards compatibility: New undefined gradient support checking feature is enabled by "
    "default. Pass check_undefined_grad=False to turn it off."
)


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences, or misbehaves."""


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)


def _reals(tensor: Tensor) -> Array:
    """A view of the tensor's values. In a Jacobian, a complex number counts as two real ones."""
    return real_pairs(tensor._array) if tensor.is_complex() else tensor._array


def _directions(like: Tensor) -> Iterator[Tensor]:
    """For each of the real numbers in `like`, a tensor that is one there and zero elsewhere."""
    for position in range(_reals(like).size):
        unit = like.new_zeros(like.shape)
        _reals(unit).flat[position] = 1
        yield unit


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Compare each Jacobian of `func` with central differences. Give it double precision.

    `fast_mode` gets the full check too. What `check_grad_dtypes` and `check_batched_grad` ask
    always holds here: a pass casts each gradient, and a batch of gradients is a loop. `masked`
    concerns only sparse tensors.
    """
    if not (check_forward_ad or check_backward_ad):
        raise AssertionError("Expected at least one of check_forward_ad or check_backward_ad")
    if check_batched_forward_grad and not check_forward_ad:
        raise AssertionError("check_batched_forward_grad=True requires check_forward_ad")
    args = _as_tuple(inputs)
    variables = _differentiable_inputs(args)

    def evaluate() -> tuple[Tensor, ...]:
        return tuple(filter(is_tensor, _as_tuple(func(*args))))

    try:
        outputs = evaluate()
        numerical = [_numerical_jacobians(evaluate, outputs, each, eps) for each in variables]
        if check_forward_ad:
            _check_forward_mode(func, args, numerical, rtol, atol)
        if not check_backward_ad:
            return True
        tracked = {number: output for number, output in enumerate(outputs) if output.requires_grad}
        reals = [number for number, output in enumerate(outputs) if is_inexact(output)]
        if not tracked and any(row[number].any() for row in numerical for number in reals):
            raise GradcheckError("Numerical gradient for function expected to be zero")
        for number, output in tracked.items():
            analytical = _repeatable_jacobians(output, variables, nondet_tol)
            for position, (found, expected) in enumerate(zip(analytical, numerical, strict=True)):
                if not np.allclose(found, expected[number], rtol, atol):
                    raise GradcheckError(
                        f"Jacobian mismatch for output {number} with respect to input {position},\n"
                        f"numerical:{wrap(expected[number])}\nanalytical:{wrap(found)}\n"
                    )
        if tracked:
            _check_zero_gradients(list(tracked.values()), variables, check_undefined_grad)
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` of the gradient of `func`. It takes the same options."""
    if not (check_fwd_over_rev or check_rev_over_rev):
        raise AssertionError("Expected at least one of check_fwd_over_rev or check_rev_over_rev")
    args = _as_tuple(inputs)

    def tracked_outputs(*args: Any) -> list[Tensor]:
        return list(filter(needs_grad, _as_tuple(func(*args))))

    def random_gradient(output: Tensor) -> Tensor:
        values = rand_like(output) * 2 - (1 + 1j if output.is_complex() else 1)
        if gen_non_contig_grad_outputs:
            values = values.unsqueeze(-1).repeat_interleave(2, -1)[..., 0]
        return values.detach().requires_grad_()

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        own, grads = values[: len(args)], values[len(args) :]
        variables = list(filter(needs_grad, own))
        found = grad(tracked_outputs(*own), variables, grads, create_graph=True, allow_unused=True)
        return tuple(filter(is_tensor, found))

    if grad_outputs is None:
        grad_outputs = tuple(map(random_gradient, tracked_outputs(*args)))
    return gradcheck(
        gradients,
        (*args, *_as_tuple(grad_outputs)),
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        **options,
    )


def _differentiable_inputs(args: Sequence[Any]) -> list[Tensor]:
    for position, arg in enumerate(args):
        if needs_grad(arg) and arg.dtype.to_real() is not dtypes.float64:
            warn(
                f"Input #{position} requires gradient and is not a double precision floating point "
                "or complex. This check will likely fail."
            )
        if (
            needs_grad(arg)
            and Geometry.of(arg._array, arg._array).may_overlap
            and 0 in arg.stride()
        ):
            raise RuntimeError(
                f"The {position}th input has a dimension with stride 0. Its elements cannot be "
                "perturbed one at a time. Call .contiguous() on it first."
            )
    variables = list(filter(needs_grad, args))
    if not variables:
        raise ValueError(
            "gradcheck expects at least one input tensor to require gradient, but none of them "
            "have requires_grad=True."
        )
    return variables


def _numerical_jacobians(
    evaluate: Callable[[], Sequence[Tensor]],
    outputs: Sequence[Tensor],
    variable: Tensor,
    eps: float,
) -> list[Array]:
    """For each output, a matrix with a row for each element of `variable`."""

    def outputs_at(index: Shape, value: Any) -> list[Array]:
        # The variable itself is changed, since `func` may reach it other than as an argument.
        values[index] = value
        return [_reals(output).copy() for output in evaluate()]

    values = _reals(variable)
    jacobians = [np.zeros((values.size, _reals(output).size)) for output in outputs]
    for row, index in enumerate(np.ndindex(values.shape)):
        original = values[index]
        try:
            below, above = outputs_at(index, original - eps), outputs_at(index, original + eps)
        finally:
            values[index] = original
        for jacobian, low, high in zip(jacobians, below, above, strict=True):
            _check_alike(low, high, f"on index {index} by {eps}")
            with np.errstate(all="ignore"):
                jacobian[row] = (high.astype(FLOAT64) - low).reshape(-1) / (2 * eps)
    return jacobians


def _check_alike(low: Array, high: Array, where: str) -> None:
    for name in ("shape", "dtype"):
        if getattr(low, name) != getattr(high, name):
            raise AssertionError(
                f"Expected `func` to return outputs with the same {name} when inputs are perturbed "
                f"{where}, but got {getattr(low, name)} and {getattr(high, name)}."
            )


def _check_forward_mode(
    func: Callable[..., Any],
    args: Sequence[Any],
    numerical: Sequence[Sequence[Array]],
    rtol: float,
    atol: float,
) -> None:
    places = [place for place, arg in enumerate(args) if needs_grad(arg)]
    for position, (place, expected) in enumerate(zip(places, numerical, strict=True)):
        found = [np.zeros_like(jacobian) for jacobian in expected]
        for row, unit in enumerate(_directions(args[place])):
            with dual_level():
                returned = func(*args[:place], make_dual(args[place], unit), *args[place + 1 :])
                for number, output in enumerate(filter(is_tensor, _as_tuple(returned))):
                    if (tangent := unpack_dual(output).tangent) is not None:
                        found[number][row] = _reals(tangent).reshape(-1)
                    elif not is_inexact(output):
                        found[number][row] = expected[number][row]
        for number, jacobian in enumerate(found):
            if not np.allclose(jacobian, expected[number], rtol, atol):
                raise GradcheckError(
                    f"Jacobian computed with forward mode mismatch for output {number} with "
                    f"respect to input {position},\nnumerical:{wrap(expected[number])}\n"
                    f"analytical:{wrap(jacobian)}\n"
                )


def _analytical_jacobians(output: Tensor, variables: Sequence[Tensor]) -> list[Array]:
    jacobians = [np.zeros((_reals(each).size, _reals(output).size)) for each in variables]
    for column, unit in enumerate(_directions(output)):
        grads = grad(output, variables, unit, retain_graph=True, allow_unused=True)
        for jacobian, found in zip(jacobians, grads, strict=True):
            if found is not None:
                jacobian[:, column] = _reals(found).reshape(-1)
    return jacobians


def _repeatable_jacobians(
    output: Tensor, variables: Sequence[Tensor], tolerance: float
) -> list[Array]:
    first, second = (_analytical_jacobians(output, variables) for _ in range(2))
    pairs = zip(first, second, strict=True)
    if not all(np.allclose(*pair, rtol=0, atol=tolerance, equal_nan=True) for pair in pairs):
        raise GradcheckError(
            "Backward is not reentrant, i.e., running backward with same input and grad_output "
            f"multiple times gives different values. The tolerance was {tolerance}."
        )
    return first


class _WithoutGradient(Function):
    """The identity, whose backward sends None on."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> None:
        return None


def _check_zero_gradients(
    outputs: list[Tensor], variables: list[Tensor], also_undefined: bool
) -> None:
    def is_zero(roots: list[Tensor], grads: Iterable[Tensor]) -> bool:
        found = grad(roots, variables, list(grads), retain_graph=True, allow_unused=True)
        return not any(each is not None and each._array.any() for each in found)

    if not is_zero(outputs, map(zeros_like, outputs)):
        raise GradcheckError("backward not multiplied by grad_output")
    if not also_undefined:
        return
    # None for every output, and then for each one alone beside zeros.
    choices = [range(len(outputs)), *([number] for number in range(len(outputs)))]
    for undefined in choices if len(outputs) > 1 else choices[:1]:
        roots = [
            _WithoutGradient.apply(output) if number in undefined else output
            for number, output in enumerate(outputs)
        ]
        try:
            is_right = is_zero(roots, map(zeros_like, roots))
        except RuntimeError as error:
            warn(_UNDEFINED_CHECK_WARNING)
            raise GradcheckError(
                "Expected backward function to handle undefined output grads."
            ) from error
        if not is_right:
            warn(_UNDEFINED_CHECK_WARNING)
            raise GradcheckError(
                "Expected all input grads to be undefined or zero when all output grads are "
                "undefined or zero."
            )
