"""Changes to other code's state, which can be undone in any order."""

import functools
import importlib.abc
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakValueDictionary

__tracebackhide__ = True

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]
Context = Callable[[], AbstractContextManager[object]]
_ABSENT = object()


class Patches(ExitStack):
    """Closing it undoes its changes, and leaves those of the program and of other `Patches`."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        self.callback(_Change.make(owner, name, value).undo)

    def wrap(self, slot: tuple[Any, str] | None, wrap: Wrap, is_static: bool = False) -> None:
        """Have calls of the function at an owner and a name, if there is one, go to `wrap(it)`.

        `wrap` is called again when another wrapper of the function comes or goes. A wrapper finds
        the frame that called the function with `caller()`.
        """
        if slot is not None and getattr(*slot, None) is not None:
            wrapped = _Wrapped.at(*slot, is_static)
            wrapped.add(wrap)
            self.callback(wrapped.remove, wrap)

    def when_imported(
        self, module: str, action: Callable[[], None], during: Context = nullcontext
    ) -> None:
        """Run `action` now, or as soon as someone has imported `module` inside `during()`."""
        if sys.modules.get(module) is not None:
            action()
            return
        watcher = _ImportWatcher(module, action, during)
        sys.meta_path.insert(0, watcher)
        self.callback(watcher.retire)


def caller() -> FrameType | None:
    """In a wrapper that `Patches.wrap` has made, return the frame that called the function."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals is not globals():
        frame = frame.f_back
    return frame and frame.f_back


@contextmanager
def lifted(but: Collection[object] = ()) -> Iterator[None]:
    """Take all patches away for a while, `but` those at some pairs of an owner and a name.

    One that the program has covered with a patch of its own stays too.
    """
    changes = [x for x in reversed(_changes) if (x.owner, x.name) not in but and x.lift()]
    try:
        yield
    finally:
        for change in reversed(changes):
            if change in _changes and _own(change.owner, change.name) is change.earlier:
                setattr(change.owner, change.name, change.value)


def _own(owner: Any, name: str) -> Any:
    return vars(owner).get(name, _ABSENT)


@dataclass(eq=False)
class _Change:
    """One attribute that we have set."""

    owner: Any
    name: str
    value: Any
    earlier: Any

    @classmethod
    def make(cls, owner: Any, name: str, value: Any) -> "_Change":
        change = cls(owner, name, value, _own(owner, name))
        setattr(owner, name, value)
        _changes.append(change)
        return change

    def lift(self) -> bool:
        """Put the earlier value back, unless someone has set another since. Say if it was done."""
        if _own(self.owner, self.name) is not self.value:
            return False
        if self.earlier is _ABSENT:
            delattr(self.owner, self.name)
        else:
            setattr(self.owner, self.name, self.earlier)
        return True

    def undo(self) -> None:
        changes = list(_changes)  # Another thread may make or undo one meanwhile.
        _changes.remove(self)
        for later in changes[changes.index(self) + 1 :]:
            if (
                later.owner is self.owner
                and later.name == self.name
                and later.earlier is self.value
            ):
                later.earlier = self.earlier
                return
        self.lift()


class _Wrapped:
    """A function, and all our wrappers of it.

    The program only ever sees one stand-in, which calls the wrappers that there are at the time.
    So a wrapper can go also where the program has kept the stand-in, or has wrapped it in turn.
    """

    def __init__(self, owner: Any, name: str, is_static: bool) -> None:
        self._owner, self._name = owner, name
        self._earlier = _own(owner, name)
        self._original = self.outermost = getattr(owner, name)
        self._wraps: list[Wrap] = []
        self._change: _Change | None = None
        stand_in = functools.update_wrapper(_stand_in_for(self), self._original, updated=())
        if isinstance(owner, ModuleType):  # so that it can be pickled, by that name
            stand_in.__module__, stand_in.__qualname__ = owner.__name__, name
        self._stand_in = staticmethod(stand_in) if is_static else stand_in
        for value in (self._earlier, self._stand_in):
            _wrapped[id(owner), name, id(value)] = self

    @classmethod
    def at(cls, owner: Any, name: str, is_static: bool) -> "_Wrapped":
        return _wrapped.get((id(owner), name, id(_own(owner, name)))) or cls(owner, name, is_static)

    def add(self, wrap: Wrap) -> None:
        self.outermost = wrap(self.outermost)
        self._wraps.append(wrap)
        if self._change is None:
            self._change = _Change.make(self._owner, self._name, self._stand_in)
            self._change.earlier = self._earlier  # The program may have put the stand-in back.

    def remove(self, wrap: Wrap) -> None:
        self._wraps.remove(wrap)
        function = self._original
        for each in self._wraps:
            function = each(function)
        self.outermost = function
        if not self._wraps and self._change is not None:
            self._change.undo()
            self._change = None


def _stand_in_for(wrapped: Any) -> Function:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        return wrapped.outermost(*args, **kwargs)

    return stand_in


STAND_IN_CODE = _stand_in_for(None).__code__
_changes: list[_Change] = []  # Those that are in force, the latest last.
# By the owner, the name, and either the function or its stand-in.
_wrapped: WeakValueDictionary[tuple[int, str, int], _Wrapped] = WeakValueDictionary()


class _ImportWatcher(importlib.abc.MetaPathFinder):
    """Waits for one module to be imported, and loads nothing itself."""

    def __init__(self, module: str, action: Callable[[], None], during: Context) -> None:
        self._module = module
        self._during = during
        self._action = action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._module or self not in sys.meta_path:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target)
            if spec is not None and spec.loader is not None:
                spec.loader = _Loader(spec.loader, self._during, self._imported)
                return spec
        return None

    def retire(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def _imported(self) -> None:
        if self in sys.meta_path:
            self.retire()
            self._action()


class _Loader(importlib.abc.Loader):
    """Hands a module to its real loader, and says when that has finished."""

    def __init__(self, real: Any, during: Context, afterwards: Callable[[], None]) -> None:
        self._real = real
        self._during = during
        self._afterwards = afterwards

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._real.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._real
        with self._during():
            self._real.exec_module(module)
        self._afterwards()
