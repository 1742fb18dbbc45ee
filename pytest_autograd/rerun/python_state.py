"""Copies the Python state that a call may change, so that it can be put back.

The copies are shallow: they say which objects each attribute, variable and container holds.
"""

import contextlib
import functools
import operator
import sys
from collections import deque
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from autograd_diagnosis.trace.random_state import is_generator, set_state, state_of
from autograd_diagnosis.trace.state import TraceState

_MAX_OBJECTS = 200_000
_MAX_SEARCHED_ITEMS = 10_000  # A longer container is copied, but its items are not searched.
_MAX_ARRAY_BYTES = 2**20  # A larger array is taken for data, which is only read.
_ABSENT = object()


class PythonState:
    """The modules, optimizers, and objects and functions of the user that some roots lead to.

    A library's objects, such as a logger or a queue, may be shared with other threads and are left
    alone. The exception is a library that one of the roots is from, as a cache of keys is.
    """

    def __init__(self, state: TraceState, is_user_code: Callable[[str], bool]) -> None:
        self.modules: list[Any] = []
        self.tensors: list[Any] = []
        self.optimizers: list[Any] = []
        self.generators: list[Any] = []
        self._members: list[Any] = []  # What each of the objects held, one after the other.
        self._extras = state.extras
        self._tensor_type = state.engine.tensor_type
        self._is_user_code = is_user_code
        self._libraries: set[str] = set()
        self._users_classes: dict[int, bool] = {}
        self._seen: dict[int, object] = {}
        self._restorers: list[Callable[[], None]] = []

    def add(self, roots: Iterable[object]) -> None:
        """Copy what `roots` lead to, unless it has been copied already."""
        waiting = deque(roots)
        others = (each for each in waiting if not self._extras.is_module(each))
        self._libraries |= {_package_of(each) for each in others}
        self._libraries -= {*sys.stdlib_module_names, _package_of_type(self._tensor_type)}
        while waiting and len(self._seen) < _MAX_OBJECTS:
            value = waiting.popleft()
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                members = self._copy(value)
                self._members += members
                waiting += members if len(members) <= _MAX_SEARCHED_ITEMS else ()

    def holds_the_same_as(self, other: "PythonState") -> bool:
        return _are_same(self._members, other._members)

    def restore(self) -> None:
        for restore in self._restorers:
            restore()

    def _copy(self, value: Any) -> list[Any]:
        """Note how to put one object back, and return the objects that it holds."""
        kind = type(value)
        if issubclass(kind, self._tensor_type):
            self.tensors.append(value)
            return []
        if is_generator(value, self._extras):
            self.generators.append(value)
            self._restorers.append(functools.partial(set_state, value, state_of(value)))
            return []
        if kind is np.ndarray:
            if value.nbytes <= _MAX_ARRAY_BYTES and not value.dtype.hasobject:
                self._restorers.append(functools.partial(_restore_array, value, value.copy()))
            return []
        if issubclass(kind, type):
            return self._copy_class(value)
        if issubclass(kind, dict):
            items = list(value.items())
            self._restorers.append(functools.partial(_restore_dict, value, items))
            return [member for _, member in items]
        if issubclass(kind, list | set | deque):
            self._restorers.append(functools.partial(_restore_items, value, list(value)))
            return list(value)
        if issubclass(kind, tuple):
            return list(value)
        if kind is MethodType:
            return [value.__self__, value.__func__]
        if kind is functools.partial:
            return [value.func, value.args, value.keywords]
        if kind is FunctionType:
            return self._copy_variables(value)
        if kind is CellType:
            with contextlib.suppress(ValueError):  # It is empty.
                contents = value.cell_contents
                self._restorers.append(functools.partial(setattr, value, "cell_contents", contents))
                return [contents]
        return self._attributes(value)

    def _copy_variables(self, function: FunctionType) -> list[Any]:
        """A library's function is only searched for the function or the module that it wraps."""
        cells = list(function.__closure__ or ())
        if not self._is_user_code(function.__code__.co_filename):
            with contextlib.suppress(ValueError):
                return [each.cell_contents for each in cells if callable(each.cell_contents)]
            return []
        names = function.__globals__
        used = {name: names[name] for name in _names_in(function.__code__) if name in names}
        self._restorers.append(functools.partial(names.update, used))
        return [*cells, *used.values(), function.__defaults__]

    def _attributes(self, value: Any) -> list[Any]:
        kind = type(value)
        classes = [base for base in kind.__mro__ if self._is_users_class(base)]
        if self._extras.is_module(value):
            self.modules.append(value)
        elif self._extras.api is not None and issubclass(kind, self._extras.api.optim.Optimizer):
            self.optimizers.append(value)
        elif not (classes or kind is SimpleNamespace or _package_of(value) in self._libraries):
            return []
        slots = [x for c in classes for x in vars(c).values() if type(x) is MemberDescriptorType]
        held = [getattr(value, "__dict__", None), *classes]
        for slot in slots:
            with contextlib.suppress(AttributeError):  # It is empty.
                held.append(slot.__get__(value))
                self._restorers.append(functools.partial(slot.__set__, value, held[-1]))
        return held

    def _copy_class(self, kind: type) -> list[Any]:
        if not self._is_users_class(kind):
            return []
        members = dict(vars(kind))
        self._restorers.append(functools.partial(_restore_class, kind, members))
        return [x for name, x in members.items() if type(x) is FunctionType or name[:2] != "__"]

    def _is_users_class(self, kind: type) -> bool:
        """A notebook's module has no file, so a class also counts by its methods."""
        if id(kind) not in self._users_classes:
            files = [x.__code__.co_filename for x in vars(kind).values() if type(x) is FunctionType]
            files.append(getattr(sys.modules.get(kind.__module__), "__file__", None) or "")
            self._users_classes[id(kind)] = any(map(self._is_user_code, filter(None, files)))
        return self._users_classes[id(kind)]


def _names_in(code: Any) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, type(code)))
    return set(code.co_names).union(*map(_names_in, inner))


def _package_of(value: object) -> str:
    return _package_of_type(type(value))


def _package_of_type(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _restore_dict(container: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    """It is never emptied on the way, as another thread may be reading it."""
    for key in container.keys() - dict(items).keys():
        del container[key]
    for key, value in items:
        if container.get(key, _ABSENT) is not value:
            container[key] = value


def _restore_class(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        if vars(kind).get(name, _ABSENT) is not member:
            setattr(kind, name, member)


def _restore_array(array: Any, values: Any) -> None:
    if array.shape == values.shape and array.tobytes() != values.tobytes():
        array[...] = values


def _restore_items(container: Any, items: list[Any]) -> None:
    if not _are_same(list(container), items):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)
