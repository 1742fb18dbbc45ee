"""Python's operators, as the ops that they stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from autograd_core import observer
from autograd_core.ops import arithmetic, logic, products, unary
from autograd_core.ops.arithmetic import ArithmeticMethods
from autograd_core.ops.casting import with_autocast
from autograd_core.ops.define import untraced
from autograd_core.ops.factories import as_tensor
from autograd_core.ops.logic import LogicMethods
from autograd_core.tensor_base import Operand, TensorBase, is_tensor

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


__tracebackhide__ = True

Operator: TypeAlias = "Callable[[Tensor, Tensor | complex], Tensor]"

_OPERANDS = (TensorBase, float, int, np.number, np.bool_, complex)


def _operator(
    public: Callable[..., Tensor],
    reflected: bool = False,
    function: Callable[..., Tensor] | None = None,
) -> Operator:
    """The tracer is told of `public`, with the operands in the order in which they are written."""
    name, run = public.__name__, function or with_autocast(public.__name__, untraced(public))

    def method(self: Tensor, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            if not isinstance(other, np.ndarray):
                return NotImplemented
            other = as_tensor(other.copy())
        if reflected:
            self, other = other, self
        tracer = observer.current
        return run(self, other) if tracer is None else tracer.call(name, run, (self, other), {})

    return method


def _subtract_from(minuend: Operand, input: Tensor) -> Tensor:
    return (
        minuend - input if is_tensor(minuend) else arithmetic._subtract_from_number(minuend, input)
    )


def _divide_by(dividend: Operand, input: Tensor) -> Tensor:
    return input.reciprocal() * dividend


def _positive(input: Tensor) -> Tensor:
    if input._array.dtype.kind == "b":
        raise RuntimeError("The `+` operator, on a bool tensor is not supported.")
    return input


class OperatorMethods:
    """Python's operators on `Tensor`."""

    # Makes `array * tensor` the tensor's business.
    __array_priority__ = 1000

    __abs__ = unary.abs
    __invert__ = logic.bitwise_not
    __neg__ = unary.neg
    __pos__ = _positive

    __add__ = __radd__ = _operator(arithmetic.add)
    __iadd__ = _operator(ArithmeticMethods.add_)
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _operator(arithmetic.sub, reflected=True, function=_subtract_from)
    __isub__ = _operator(ArithmeticMethods.sub_)
    __mul__ = __rmul__ = _operator(arithmetic.mul)
    __imul__ = _operator(ArithmeticMethods.mul_)
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _operator(arithmetic.div, reflected=True, function=_divide_by)
    __itruediv__ = _operator(ArithmeticMethods.div_)
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _operator(arithmetic.floor_divide, reflected=True)
    __ifloordiv__ = _operator(ArithmeticMethods.floor_divide_)
    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _operator(arithmetic.remainder, reflected=True)
    __imod__ = _operator(ArithmeticMethods.remainder_)
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _operator(arithmetic.pow, reflected=True)
    __ipow__ = _operator(ArithmeticMethods.pow_)
    __matmul__ = _operator(products.matmul)
    __rmatmul__ = _operator(products.matmul, reflected=True)
    __and__ = __rand__ = _operator(logic.bitwise_and)
    __iand__ = _operator(LogicMethods.bitwise_and_)
    __or__ = __ror__ = _operator(logic.bitwise_or)
    __ior__ = _operator(LogicMethods.bitwise_or_)
    __xor__ = __rxor__ = _operator(logic.bitwise_xor)
    __ixor__ = _operator(LogicMethods.bitwise_xor_)
    __lshift__ = _operator(logic.bitwise_left_shift)
    __rlshift__ = _operator(logic.bitwise_left_shift, reflected=True)
    __ilshift__ = _operator(LogicMethods.bitwise_left_shift_)
    __rshift__ = _operator(logic.bitwise_right_shift)
    __rrshift__ = _operator(logic.bitwise_right_shift, reflected=True)
    __irshift__ = _operator(LogicMethods.bitwise_right_shift_)

    __eq__ = _operator(logic.eq)  # type: ignore[assignment]
    __ne__ = _operator(logic.ne)  # type: ignore[assignment]
    __lt__ = _operator(logic.lt)
    __le__ = _operator(logic.le)
    __gt__ = _operator(logic.gt)
    __ge__ = _operator(logic.ge)
    __hash__ = object.__hash__
