"""Where forward mode keeps a tensor's tangents, and how views and writes reach them.

Only a tensor that is not a view holds tangents. A view's tangent is the same view of its base's.
A tangent is never changed in place: a write through a view gives the base a new one.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING

from autograd_core.autograd.grad_mode import enable_grad
from autograd_core.autograd.placement import Placement
from autograd_core.autograd.state import state
from autograd_core.memory import Geometry
from autograd_core.tensor_base import is_inexact

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True


class Tangents(dict["Level", "Tensor"]):
    """One tensor's tangent at each level."""


class Level:
    """One forward-mode derivative that is being taken. Nested derivatives have a level each."""

    def __init__(self) -> None:
        self._holders: weakref.WeakValueDictionary[int, Tangents] = weakref.WeakValueDictionary()

    def store(self, tangents: Tangents, tangent: Tensor) -> None:
        tangents[self] = tangent
        self._holders[id(tangents)] = tangents

    def open(self) -> None:
        state.dual_levels += (self,)

    def close(self) -> None:
        """Free every tangent of this level."""
        state.dual_levels = tuple(level for level in state.dual_levels if level is not self)
        for tangents in list(self._holders.values()):
            tangents.pop(self, None)

    @contextlib.contextmanager
    def outside(self) -> Iterator[None]:
        """Work on this level's tangents, which only the levels around it differentiate."""
        outer = state.dual_levels[: state.dual_levels.index(self)]
        with state.using(dual_levels=outer, pack_hooks=(), autocast=None):
            yield


def tangent_of(tensor: Tensor, level: Level) -> Tensor | None:
    base = tensor if tensor._base is None else tensor._base
    if base._tangents is None or level not in base._tangents or state.inference:
        return None
    tangent = base._tangents[level]
    if base is tensor:
        return tangent
    with level.outside(), enable_grad():
        if tangent._array.strides != base._array.strides:
            tangent = _laid_out_as(base, tangent)
            level.store(base._tangents, tangent)
        return Placement.of(tensor, base).view_of(tangent)


def set_tangent(tensor: Tensor, level: Level, tangent: Tensor) -> None:
    base = tensor._base
    if base is None:
        level.store(tangents_to_share(tensor), tangent)
        return
    earlier = tangent_of(base, level)
    with level.outside(), enable_grad():
        whole = _laid_out_as(base, earlier)
        Placement.of(tensor, base).view_of(whole).copy_(tangent)
    level.store(tangents_to_share(base), whole)


def copy_tangents(source: Tensor, target: Tensor) -> None:
    """Follow a write of the values of `source` into `target`."""
    for level in state.dual_levels if is_inexact(target) else ():
        tangent = tangent_of(source, level)
        if tangent is None and tangent_of(target, level) is None:
            continue
        with level.outside():
            tangent = target.new_zeros(target.shape) if tangent is None else tangent.to(target)
        set_tangent(target, level, tangent)


def tangents_to_share(tensor: Tensor) -> Tangents:
    """The tangents for an alias of `tensor`. They include those that it has yet to get."""
    if tensor._base is not None:
        return present_tangents(tensor)
    if tensor._tangents is None:
        tensor._tangents = Tangents()
    return tensor._tangents


def present_tangents(tensor: Tensor) -> Tangents:
    """The tangents that `tensor` has now, for another tensor to hold."""
    found = Tangents()
    for level in state.dual_levels:
        if (tangent := tangent_of(tensor, level)) is not None:
            level.store(found, tangent)
    return found


def _laid_out_as(base: Tensor, values: Tensor | None) -> Tensor:
    """A new tensor with the strides of `base`, which holds `values` or else zeros."""
    layout = Geometry.of(base._array, base._array)
    tensor = base.new_zeros(layout.end).as_strided(*layout)
    return tensor if values is None else tensor.copy_(values)
