"""What autocast does to each op's arguments. These are PyTorch's rules for the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autograd_core import dtypes
from autograd_core.autograd.grad_mode import enable_grad
from autograd_core.autograd.state import state
from autograd_core.tensor_base import is_tensor

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

__tracebackhide__ = True

# These run in the block's half-precision type.
_HALF_PRECISION = frozenset({
    "addbmm", "addmm", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "linear", "matmul", "mm", "prelu",
    "scaled_dot_product_attention", "vecdot",
})  # fmt: skip
# These need the range or the digits of float32.
_SINGLE_PRECISION = frozenset({
    "adaptive_avg_pool3d", "adaptive_max_pool3d", "avg_pool3d", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "cdist", "cholesky", "cholesky_ex", "cholesky_inverse",
    "cholesky_solve", "cond", "cosine_embedding_loss", "cross_entropy", "ctc_loss", "eigh",
    "eigvalsh", "grid_sample", "hinge_embedding_loss", "householder_product", "huber_loss", "inv",
    "inv_ex", "kl_div", "l1_loss", "lp_pool3d", "lstsq", "lu", "lu_solve", "margin_ranking_loss",
    "matrix_rank", "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d", "mse_loss",
    "multi_margin_loss", "multilabel_margin_loss", "nanquantile", "nll_loss", "pinv", "pinverse",
    "poisson_nll_loss", "prod", "qr", "quantile", "smooth_l1_loss", "soft_margin_loss", "solve",
    "svd", "svdvals", "tensorinv", "tensorsolve", "trace", "triangular_solve",
    "triplet_margin_loss", "eig", "eigvals", "ormqr", "polar", "stft", "view_as_complex",
    *(kind + dims for kind in ("fft", "ifft", "rfft", "irfft") for dims in ("", "2", "n")),
    "hfft", "ihfft",
})  # fmt: skip
AUTOCAST_OPS = _HALF_PRECISION | _SINGLE_PRECISION


def with_autocast(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, the op `name`, with its arguments cast first where autocast is on."""
    if name not in AUTOCAST_OPS:
        return function

    def run(*args: Any, **kwargs: Any) -> Any:
        if state.autocast is None:
            return function(*args, **kwargs)
        dtype = state.autocast if name in _HALF_PRECISION else dtypes.float32
        with state.using(autocast=None):
            return function(*cast_floats(args, dtype), **cast_floats(kwargs, dtype))

    return run


def cast_floats(value: Any, dtype: dtypes.dtype) -> Any:
    """Cast the tensors in `value`. As in PyTorch, float64 is left alone."""
    if is_tensor(value):
        is_eligible = value.is_floating_point() and value.dtype is not dtypes.float64
        return _cast(value, dtype) if is_eligible else value
    if type(value) in (tuple, list):
        return type(value)(cast_floats(each, dtype) for each in value)
    if isinstance(value, dict):
        return {key: cast_floats(each, dtype) for key, each in value.items()}
    return value


def _cast(tensor: Tensor, dtype: dtypes.dtype) -> Tensor:
    """As in PyTorch, a block casts a weight once, and does not see later writes to it."""
    cache = state.cast_weights
    is_weight = tensor._requires_grad and tensor._grad_fn is None and tensor._base is None
    is_narrowed = tensor.dtype is dtypes.float32 and dtype is not dtypes.float32
    if cache is None or not (is_weight and is_narrowed and state.caches_casts) or state.inference:
        return tensor.to(dtype)
    if (id(tensor), dtype) not in cache:
        with enable_grad():
            cache[id(tensor), dtype] = tensor, tensor.to(dtype)
    return cache[id(tensor), dtype][1]
