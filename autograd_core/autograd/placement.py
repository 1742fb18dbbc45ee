"""Where a view lies in its base, so that a gradient or a tangent can be viewed in the same way."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autograd_core.memory import Geometry, real_pairs
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


def as_strided_gradient(grad: Tensor, source: Geometry, view: Geometry) -> Tensor:
    """Lay the gradient of `view` out in memory, and read it back as `source`."""
    memory = grad.new_zeros(max(source.end, view.end))
    if view.may_overlap:
        memory = memory.index_add(0, wrap(view.positions()), grad.reshape(-1))
    else:
        memory.as_strided(*view).copy_(grad)
    if source.may_overlap:
        sharers = np.bincount(source.positions(), minlength=len(memory))
        memory = memory / wrap(np.maximum(sharers, 1))
    return memory.as_strided(*source)


class Placement(NamedTuple):
    """The layouts of a base and of its view, counted from the start of the base.

    Where only one of the two is complex, as with `z.real`, that one counts as pairs of reals.
    """

    base: Geometry
    view: Geometry
    base_is_paired: bool
    view_is_paired: bool

    @classmethod
    def of(cls, view: Tensor, base: Tensor) -> Placement:
        base_is_paired = base.is_complex() and not view.is_complex()
        view_is_paired = view.is_complex() and not base.is_complex()
        whole = real_pairs(base._array) if base_is_paired else base._array
        part = real_pairs(view._array) if view_is_paired else view._array
        layouts = Geometry.of(whole, whole), Geometry.of(part, whole)
        return cls(*layouts, base_is_paired, view_is_paired)

    def copy_as_base(self, values: Tensor) -> Tensor:
        """A copy of `values`, which have the base's shape, with the base's strides."""
        values = values._view_as_real() if self.base_is_paired else values
        copy = values.new_zeros(self.base.end).as_strided(*self.base).copy_(values)
        return copy._view_as_complex() if self.base_is_paired else copy

    def view_of(self, whole: Tensor) -> Tensor:
        """The same view of `whole`, which has the base's strides."""
        whole = whole._view_as_real() if self.base_is_paired else whole
        shape, strides, offset = self.view
        part = whole.as_strided(shape, strides, whole.storage_offset() + offset)
        return part._view_as_complex() if self.view_is_paired else part

    def gradient_of_base(self, grad_of_view: Tensor) -> Tensor:
        grad = grad_of_view._view_as_real() if self.view_is_paired else grad_of_view
        grad = as_strided_gradient(grad, self.base, self.view)
        return grad._view_as_complex() if self.base_is_paired else grad
