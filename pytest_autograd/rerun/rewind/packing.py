"""Turns batches and states into the few types that load with `weights_only=True`, and back."""

import sys
from collections import OrderedDict, defaultdict
from typing import Any

import numpy as np

_TAG = "pytest_autograd type"
_PLAIN = (bool, int, float, str, type(None))
_LARGEST_PLAIN_INTEGER = 2**63


class PackingError(ValueError):
    """A value has no form that can be loaded safely."""


def pack(value: Any, api: Any, depth: int = 32) -> Any:
    """`api` is the engine's top-level module."""
    kind = type(value)
    if not depth:
        raise PackingError(f"a {kind.__name__} holds itself")
    if kind is int and abs(value) >= _LARGEST_PLAIN_INTEGER:
        return {_TAG: "integer", "digits": str(value)}
    if kind in _PLAIN:
        return value
    if isinstance(value, api.Tensor):
        return value.detach()

    def inner(item: Any) -> Any:
        return pack(item, api, depth - 1)

    if kind in (list, tuple):
        return kind(map(inner, value))
    if kind in (dict, OrderedDict, defaultdict) and all(type(key) in _PLAIN for key in value):
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcUS":
        raw = np.frombuffer(value.tobytes(), np.uint8).copy()
        shape = None if isinstance(value, np.generic) else list(value.shape)
        return {_TAG: "array", "dtype": value.dtype.str, "shape": shape, "raw": api.tensor(raw)}
    name = {"module": kind.__module__, "class": kind.__qualname__}
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return {_TAG: "named tuple", **name, "items": inner(list(value))}
    is_record = hasattr(value, "__dict__") and kind.__new__ is object.__new__  # type: ignore[comparison-overlap]
    if is_record and "<locals>" not in kind.__qualname__:
        return {_TAG: "object", **name, "attributes": inner(vars(value))}
    raise PackingError(f"a {kind.__name__} cannot be saved")


def unpack(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if not isinstance(value, dict):
        return value
    match value.get(_TAG):
        case "integer":
            return int(value["digits"])
        case "array":
            array = np.frombuffer(value["raw"].numpy().tobytes(), value["dtype"]).copy()
            return array[0] if value["shape"] is None else array.reshape(value["shape"])
        case "named tuple":
            return tuple.__new__(_loaded_class(value), unpack(value["items"]))
        case "object":
            made = object.__new__(_loaded_class(value))
            vars(made).update(unpack(value["attributes"]))
            return made
    return {key: unpack(item) for key, item in value.items()}


def _loaded_class(packed: dict[str, Any]) -> Any:
    """A file never makes us import a module or call a constructor."""
    found: Any = sys.modules.get(packed["module"])
    for name in packed["class"].split("."):
        found = getattr(found, "__dict__", {}).get(name)
    if not isinstance(found, type) or hasattr(found, "__del__"):
        raise PackingError(f"this program has no plain class {packed['module']}.{packed['class']}")
    return found
