"""The error for a name of PyTorch's that the engine lacks."""

import opcode
import sys
from collections.abc import Callable
from typing import NoReturn

_REASON = "if PyTorch has it, it is not supported by autograd_core"


def refusal(what: str) -> Callable[..., NoReturn]:
    """A function that can be imported, and refuses each call."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{what} is not supported by autograd_core")

    return refuse


def missing_from(module: str) -> Callable[[str], NoReturn]:
    """A `__getattr__` for `module`. Set it unseen by type checkers, which would accept any name."""

    def refuse(name: str) -> NoReturn:
        # `from module import name` would replace an AttributeError's message with its own.
        caller = sys._getframe(1)
        is_import = opcode.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        if is_import and f"{module}.{name}" not in sys.modules:
            raise ImportError(
                f"cannot import name '{name}' from '{module}': {_REASON}", name=module
            )
        raise AttributeError(f"module '{module}' has no attribute '{name}': {_REASON}")

    return refuse


class _MissingModules:
    """The last finder that an import asks, so it sees only the modules that no other has found."""

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name.startswith(self._prefix):
            raise ModuleNotFoundError(f"No module named '{name}': {_REASON}", name=name)


def refuse_missing_modules(package: str) -> None:
    sys.meta_path.append(_MissingModules(package))


class _MissingMethod:
    """Stands for one of PyTorch's methods, and refuses to be looked up."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"Tensor.{self._name} is not supported by autograd_core")


_MISSING_METHODS = """
    apply_ arctan2_ as_subclass cauchy_ ccol_indices chalf coalesce col_indices const_data_ptr
    crow_indices dense_dim dequantize dim_order eig gcd gcd_ geometric_ geqrf greater_
    greater_equal_ hardshrink hash_tensor histogram igamma igamma_ igammac igammac_ index indices
    int_repr ipu is_coalesced is_set_to lcm lcm_ less_ less_equal_ log_normal_ lstsq map2_ map_
    module_load mtia name new_empty_strided nonzero_static not_equal_ orgqr pin_memory prelu
    q_per_channel_axis q_per_channel_scales q_per_channel_zero_points q_scale q_zero_point qscheme
    record_stream reinforce resize resize_as resize_as_sparse_ row_indices share_memory_
    slice_inverse smm solve sparse_dim sparse_mask sparse_resize_ sparse_resize_and_clear_ sspaddmm
    storage storage_type swapaxes_ swapdims_ symeig to_dense to_mkldnn to_padded_tensor
    to_sparse_bsc to_sparse_bsr to_sparse_coo to_sparse_csc to_sparse_csr unsafe_split_with_sizes
    untyped_storage values volatile xpu
"""


class MissingMethods:
    """A base of `Tensor` that refuses PyTorch's other methods by name.

    A `__getattr__` would cover every name, but slow down each attribute of each tensor.
    """


for _name in _MISSING_METHODS.split():
    setattr(MissingMethods, _name, _MissingMethod(_name))
