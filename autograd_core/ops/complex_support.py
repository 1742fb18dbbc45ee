"""How an op declares that it takes complex tensors. An op that does not say so refuses them.

    @primitive("ExpBackward0", input=lambda grad, result: grad * result)
    @holomorphic
    def exp(input: Tensor, *, out: Out = None) -> Values: ...

As in PyTorch, the gradient of a real loss L by z = x + iy is dL/dx + i dL/dy. For a holomorphic
f, that is the output's gradient times the conjugate of f'(z).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from autograd_core import dtypes
from autograd_core.tensor_base import TensorBase

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True

F = TypeVar("F", bound=Callable[..., Any])

_COMPLEX_KERNELS: set[Callable[..., Any]] = set()
_HOLOMORPHIC_KERNELS: set[Callable[..., Any]] = set()


def takes_complex(kernel: F) -> F:
    """The kernel and its gradient formulas are right for complex tensors as they are written."""
    _COMPLEX_KERNELS.add(kernel)
    return kernel


def holomorphic(kernel: F) -> F:
    """The formulas multiply by the plain derivative, and the op's node adds the conjugation."""
    _HOLOMORPHIC_KERNELS.add(kernel)
    return takes_complex(kernel)


def is_holomorphic(kernel: Callable[..., Any]) -> bool:
    return kernel in _HOLOMORPHIC_KERNELS


def conjugated(formula: Callable[..., Any]) -> Callable[..., Any]:
    """From a formula for `grad * slope`, the one for `grad * conj(slope)`."""

    def run(grad: Tensor, *used: Any) -> Any:
        found = formula(grad.conj(), *used)
        if isinstance(found, tuple):
            return [None if each is None else each.conj() for each in found]
        return None if found is None else found.conj()

    return run


def with_complex_check(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """The kernel itself if it takes complex values, and else one that refuses them."""
    if kernel in _COMPLEX_KERNELS:
        return kernel

    def checked(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(value, TensorBase):
                if value._array.dtype.kind == "c":
                    _refuse(kernel.__name__, value._array.dtype)
            elif type(value) is complex:
                _refuse(kernel.__name__, dtypes.numpy_type_of_number(value))
        return kernel(*args, **kwargs)

    return checked


def require_real(name: str, *tensors: Tensor) -> None:
    """For an op that is built from others, all of which would take complex tensors."""
    for tensor in tensors:
        if tensor.is_complex():
            _refuse(name, tensor._array.dtype)


def _refuse(name: str, dtype: dtypes.NumpyType) -> NoReturn:
    raise NotImplementedError(
        f"\"{name.lstrip('_')}\" not implemented for '{dtypes.legacy_name(dtype)}': it is not "
        "supported for complex values"
    )
