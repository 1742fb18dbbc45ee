"""The libraries that only the bundled engine needs, which the extra `engine` installs."""

import importlib
from typing import Any

import numpy as np

_HELP = "in pytest-autograd's folder, run `pip install '.[engine]'`"

if np.lib.NumpyVersion(np.__version__).major < 2:
    raise ImportError(
        f"autograd_core needs NumPy 2.0 or newer, and this is {np.__version__}; {_HELP}. "
        "Watching PyTorch works without that."
    )


def load(module: str) -> Any:
    """Import a library at its first use, as it takes long to load."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"autograd_core needs {module} for this; {_HELP}") from error
