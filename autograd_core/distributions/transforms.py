"""Invertible maps of samples, with the Jacobians that their densities need."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from autograd_core.distributions import constraints
from autograd_core.distributions.constraints import Constraint
from autograd_core.distributions.utils import broadcast_all, sum_rightmost
from autograd_core.nn import functional as F
from autograd_core.shapes import Size, broadcast_shapes
from autograd_core.tensor_base import Operand, is_tensor
from autograd_core.unsupported import missing_from

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class Transform:
    """A subclass gives `_call`, `_inverse`, `log_abs_det_jacobian`, `domain` and `codomain`.

    With `cache_size=1` the last result is inverted exactly, where `_inverse` might overflow.
    """

    bijective = False

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError("cache_size must be 0 or 1")
        self._cache_size = cache_size
        self._cached_x_y: tuple[Tensor, Tensor] | None = None

    @property
    def domain(self) -> Constraint:
        raise NotImplementedError

    @property
    def codomain(self) -> Constraint:
        raise NotImplementedError

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise NotImplementedError("a transform that changes event_dim is not supported")
        return self.domain.event_dim

    @property
    def sign(self) -> Operand:
        """1 for a map that rises, and -1 for one that falls."""
        raise NotImplementedError

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    def __call__(self, x: Tensor) -> Tensor:
        if self._cached_x_y is not None and self._cached_x_y[0] is x:
            return self._cached_x_y[1]
        return self._remembered(x, self._call(x))[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if self._cached_x_y is not None and self._cached_x_y[1] is y:
            return self._cached_x_y[0]
        return self._remembered(self._inverse(y), y)[0]

    def _remembered(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._cached_x_y = x, y
        return x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def forward_shape(self, shape: Sequence[int]) -> Size:
        """The shape of the result, for an input of this shape."""
        return Size(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        Transform.__init__(twin, cache_size)
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    """Another transform, backwards. It shares that one's cache."""

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._forward, self.bijective = transform, transform.bijective

    @property
    def domain(self) -> Constraint:
        return self._forward.codomain

    @property
    def codomain(self) -> Constraint:
        return self._forward.domain

    @property
    def sign(self) -> Operand:
        return self._forward.sign

    @property
    def inv(self) -> Transform:
        return self._forward

    def _call(self, x: Tensor) -> Tensor:
        return self._forward._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._forward(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._forward.log_abs_det_jacobian(y, x)


class ComposeTransform(Transform):
    """Several transforms, one after another."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else list(parts)
        self.bijective = all(part.bijective for part in parts)

    @property
    def event_dim(self) -> int:
        return max((part.event_dim for part in self.parts), default=0)

    @property
    def domain(self) -> Constraint:
        return self._for_whole_events(self.parts[0].domain) if self.parts else constraints.real

    @property
    def codomain(self) -> Constraint:
        return self._for_whole_events(self.parts[-1].codomain) if self.parts else constraints.real

    @property
    def sign(self) -> Operand:
        return functools.reduce(operator.mul, (part.sign for part in self.parts), 1)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def _for_whole_events(self, constraint: Constraint) -> Constraint:
        return constraints.independent(constraint, self.event_dim - constraint.event_dim)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total = x.new_zeros(x.shape[: x.ndim - self.event_dim])
        for position, part in enumerate(self.parts, 1):
            after = y if position == len(self.parts) else part(x)
            term = part.log_abs_det_jacobian(x, after)
            total, x = total + sum_rightmost(term, self.event_dim - part.event_dim), after
        return total

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ComposeTransform) and self.parts == other.parts


class _FixedTransform(Transform):
    """A rising map of each number by itself, which has no parameters."""

    bijective = True
    domain = constraints.real
    sign = 1

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)


class ExpTransform(_FixedTransform):
    """y = exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class TanhTransform(_FixedTransform):
    """y = tanh(x). Give it a cache: `y` soon rounds to 1, whose inverse is infinite."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        # This is log(1 - y * y), in a form that stays finite.
        return 2 * (math.log(2) - x - F.softplus(-2 * x))


class AffineTransform(Transform):
    """y = loc + scale * x."""

    bijective = True

    def __init__(
        self, loc: Operand, scale: Operand, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim

    @property
    def domain(self) -> Constraint:
        return constraints.independent(constraints.real, self._event_dim)

    codomain = domain

    @property
    def sign(self) -> Operand:
        return self.scale.sign() if is_tensor(self.scale) else math.copysign(1, self.scale)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        tensors = filter(is_tensor, (self.loc, self.scale))
        return broadcast_shapes(shape, *(each.shape for each in tensors))

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        _, scale = broadcast_all(x, self.scale)
        return sum_rightmost(scale.abs().log(), self._event_dim)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AffineTransform):
            return False
        loc, other_loc, scale, other_scale = broadcast_all(
            self.loc, other.loc, self.scale, other.scale
        )
        return loc.equal(other_loc) and scale.equal(other_scale)


globals()["__getattr__"] = missing_from(__name__)
