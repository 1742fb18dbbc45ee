"""`%load_ext pytest_autograd`: all later cells run under detection, as one program."""

from pytest_autograd.standalone.notebook.extension import load, unload

__all__ = ["load", "unload"]
