"""Linear algebra, as `torch.linalg`."""

from autograd_core.linalg.decompositions import (
    LinAlgError,
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from autograd_core.linalg.elimination import lu, lu_factor, lu_factor_ex, lu_solve
from autograd_core.linalg.least_squares import cond, lstsq, matrix_rank, pinv
from autograd_core.linalg.measures import cross, matrix_norm, norm, vector_norm
from autograd_core.linalg.products import (
    diagonal,
    householder_product,
    matrix_exp,
    matrix_power,
    multi_dot,
    tensorinv,
    tensorsolve,
    vander,
    vecdot,
)
from autograd_core.linalg.solving import det, inv, slogdet, solve
from autograd_core.linalg.triangular import solve_triangular
from autograd_core.linalg.unchecked import cholesky_ex, inv_ex, solve_ex
from autograd_core.ops.products import matmul
from autograd_core.unsupported import missing_from

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "cond", "cross", "det", "diagonal", "eig", "eigh",
    "eigvals", "eigvalsh", "householder_product", "inv", "inv_ex", "lstsq", "lu", "lu_factor",
    "lu_factor_ex", "lu_solve", "matmul", "matrix_exp", "matrix_norm", "matrix_power",
    "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "solve_ex",
    "solve_triangular", "svd", "svdvals", "tensorinv", "tensorsolve", "vander", "vecdot",
    "vector_norm",
]  # fmt: skip

globals()["__getattr__"] = missing_from(__name__)
