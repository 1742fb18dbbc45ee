"""The sets of values that parameters and samples must lie in, under PyTorch's names."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from autograd_core.linalg.unchecked import cholesky_ex
from autograd_core.tensor_base import Operand
from autograd_core.unsupported import missing_from

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


class Constraint(NamedTuple):
    """A set of values. `check` gives an answer for each event, of `event_dim` dimensions."""

    name: str
    check: Callable[[Tensor], Tensor]
    event_dim: int = 0
    is_discrete: bool = False
    # They may be large tensors, so they become text only for an error.
    bounds: tuple[object, ...] = ()

    def __repr__(self) -> str:
        return self.name.format(*self.bounds)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """The constraint on events that span more dimensions."""
    if not reinterpreted_batch_ndims:
        return base_constraint
    return Constraint(
        "IndependentConstraint({}, {})",
        lambda value: base_constraint.check(value).all(tuple(range(-reinterpreted_batch_ndims, 0))),
        base_constraint.event_dim + reinterpreted_batch_ndims,
        base_constraint.is_discrete,
        (base_constraint, reinterpreted_batch_ndims),
    )


def greater_than(lower_bound: Operand) -> Constraint:
    name = "GreaterThan(lower_bound={})"
    return Constraint(name, lambda value: value > lower_bound, bounds=(lower_bound,))


def greater_than_eq(lower_bound: Operand) -> Constraint:
    name = "GreaterThanEq(lower_bound={})"
    return Constraint(name, lambda value: value >= lower_bound, bounds=(lower_bound,))


def less_than(upper_bound: Operand) -> Constraint:
    name = "LessThan(upper_bound={})"
    return Constraint(name, lambda value: value < upper_bound, bounds=(upper_bound,))


def interval(lower_bound: Operand, upper_bound: Operand) -> Constraint:
    return Constraint(
        "Interval(lower_bound={}, upper_bound={})",
        lambda value: (value >= lower_bound) & (value <= upper_bound),
        bounds=(lower_bound, upper_bound),
    )


def integer_interval(lower_bound: int, upper_bound: int) -> Constraint:
    reals = interval(lower_bound, upper_bound)
    return Constraint(
        f"Integer{reals}", lambda value: (value % 1 == 0) & reals.check(value), is_discrete=True
    )


def _is_on_simplex(value: Tensor) -> Tensor:
    return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-6)


def _is_one_hot(value: Tensor) -> Tensor:
    return boolean.check(value).all(-1) & (value.sum(-1) == 1)


def _is_lower_cholesky(value: Tensor) -> Tensor:
    return (value == value.tril()).all((-2, -1)) & (value.diagonal(0, -2, -1) > 0).all(-1)


def _is_positive_definite(value: Tensor) -> Tensor:
    is_symmetric = value.isclose(value.mT, atol=1e-6).all((-2, -1))
    return is_symmetric & (cholesky_ex(value.detach()).info == 0)


real = Constraint("Real()", lambda value: ~value.isnan())
real_vector = independent(real, 1)
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
boolean = Constraint("Boolean()", lambda value: (value == 0) | (value == 1), is_discrete=True)
simplex = Constraint("Simplex()", _is_on_simplex, 1)
one_hot = Constraint("OneHot()", _is_one_hot, 1, is_discrete=True)
lower_cholesky = Constraint("LowerCholesky()", _is_lower_cholesky, 2)
positive_definite = Constraint("PositiveDefinite()", _is_positive_definite, 2)

globals()["__getattr__"] = missing_from(__name__)
