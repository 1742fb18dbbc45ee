"""Changes to other code's state, all undone together."""

import importlib.abc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
Context = Callable[[], AbstractContextManager[object]]
_ABSENT = object()


class Patches(ExitStack):
    """Closing it undoes the changes, the last one first."""

    def __init__(self) -> None:
        super().__init__()
        self._in_place: list[tuple[Any, str, Any, Any]] = []

    def set(self, owner: Any, name: str, value: Any) -> None:
        own = vars(owner).get(name, _ABSENT)
        setattr(owner, name, value)
        self._in_place.append((owner, name, value, own))
        self.callback(lambda: _restore(*self._in_place.pop()))

    @contextmanager
    def lifted(self) -> Iterator[None]:
        ours = [each for each in self._in_place if vars(each[0]).get(each[1]) is each[2]]
        for patch in ours:
            _restore(*patch)
        try:
            yield
        finally:
            for owner, name, value, _ in ours:
                setattr(owner, name, value)

    def wrap(
        self,
        slot: tuple[Any, str] | None,
        wrap: Callable[[Function], Function],
        is_static: bool = False,
    ) -> None:
        """Replace the function at an owner and a name, where there is one, with `wrap(it)`."""
        if slot is not None and (original := getattr(*slot, None)) is not None:
            wrapper = wrap(original)
            wrapper.__wrapped__ = original  # type: ignore[attr-defined]
            owner, name = slot
            if isinstance(owner, ModuleType):  # so that it can be pickled, by that name
                wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
            self.set(*slot, staticmethod(wrapper) if is_static else wrapper)

    def undo(self, owner: Any, name: str) -> None:
        for patch in self._in_place:
            if patch[0] is owner and patch[1] == name:
                _restore(*patch)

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


def _restore(owner: Any, name: str, ours: Any, own: Any) -> None:
    if own is not _ABSENT:
        setattr(owner, name, own)
    elif vars(owner).get(name) is ours:
        delattr(owner, name)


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
