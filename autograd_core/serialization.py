"""`save` and `load`. The files are plain pickles, which PyTorch's are not."""

from __future__ import annotations

import contextlib
import os
import pickle
from typing import IO, Any, TypeAlias

from autograd_core.devices import Device, check_device

File: TypeAlias = str | os.PathLike[str] | IO[bytes]

_DATA_TYPES = {
    "autograd_core._tensor": ("Tensor", "_rebuild"),
    "autograd_core.nn.parameter": ("Parameter",),
    "autograd_core.shapes": ("Size",),
    "builtins": ("complex",),
    "collections": ("OrderedDict",),
    "ml_dtypes": ("bfloat16",),
    "numpy": ("dtype", "ndarray"),
    "numpy._core.multiarray": ("_reconstruct",),
}


class _DataUnpickler(pickle.Unpickler):
    """Reads only tensors and plain containers."""

    def find_class(self, module: str, name: str) -> Any:
        if name not in _DATA_TYPES.get(module, ()):
            raise pickle.UnpicklingError(
                f"Weights only load failed: the file holds {module}.{name}. If you trust its "
                "source, load it with weights_only=False."
            )
        return super().find_class(module, name)


def _opened(file: File, mode: str) -> contextlib.AbstractContextManager[IO[Any]]:
    return open(file, mode) if isinstance(file, str | os.PathLike) else contextlib.nullcontext(file)


def save(obj: object, f: File) -> None:
    with _opened(f, "wb") as stream:
        pickle.dump(obj, stream, protocol=4)


def load(f: File, map_location: Device = None, *, weights_only: bool = True) -> Any:
    """With `weights_only`, only tensors and plain containers are read, and no code is run."""
    check_device(map_location)
    with _opened(f, "rb") as stream:
        return (_DataUnpickler if weights_only else pickle.Unpickler)(stream).load()
