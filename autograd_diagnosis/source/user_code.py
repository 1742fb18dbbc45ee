"""Which files are the user's code."""

import functools
import itertools
import os
import site
import sysconfig
from collections.abc import Iterable
from pathlib import Path

INSTALLED_IN = Path(__file__).resolve().parents[2]
_ENGINE = INSTALLED_IN / "autograd_core"
_OUR_PACKAGES = [
    INSTALLED_IN / name
    for name in ("autograd_core", "autograd_diagnosis", "pytest_autograd", "lsp_server")
]
# Frames in these folders are shown in stacks, like those of `torch.nn`.
_OUR_LIBRARY = [_ENGINE / "nn", _ENGINE / "optim", _ENGINE / "utils"]
_ENGINES = {"torch", "autograd_core"}
_PACKAGE_FOLDERS = {"site-packages", "dist-packages"}


class UserCode:
    """Code outside the standard library, installed packages and this project, plus `extra`."""

    def __init__(self, extra: Iterable[Path] = ()) -> None:
        self._extra = [path.resolve() for path in extra]
        folders = [sysconfig.get_path("stdlib"), os.path.dirname(os.__file__)]
        # Console scripts such as `pytest` stand in "scripts". On Windows, `getsitepackages`
        # also names the whole environment, which may be the user's project.
        folders += [sysconfig.get_path("scripts"), *site.getsitepackages()[-1:]]
        self._libraries = [Path(folder).resolve() for folder in folders] + _OUR_PACKAGES
        self._known: dict[str, bool] = {}

    def add(self, file: str) -> None:
        """Count a file as the user's code, even if it is in an installed package."""
        self._known[file] = True

    def __call__(self, file: str) -> bool:
        if file not in self._known:
            self._known[file] = self._decide(file)
        return self._known[file]

    def _decide(self, file: str) -> bool:
        if file.startswith("<"):
            return not file.startswith(("<frozen ", "<eval_with_key>"))
        path = Path(os.path.realpath(file))
        if _is_under(path, self._extra):
            return True
        return not _is_under(path, self._libraries) and _PACKAGE_FOLDERS.isdisjoint(path.parts)


@functools.lru_cache(maxsize=4096)
def package_of(file: str) -> str:
    """Return the installed package that a file belongs to, or "" where there is none."""
    path = Path(os.path.realpath(file))
    if path.is_relative_to(_ENGINE):
        return _ENGINE.name
    for folder, name in reversed(list(itertools.pairwise(path.parts))):
        if folder in _PACKAGE_FOLDERS:
            return name.removesuffix(".py")
    return ""


def is_engine_code(file: str) -> bool:
    return package_of(file) in _ENGINES


@functools.lru_cache(maxsize=4096)
def is_our_machinery(file: str) -> bool:
    path = Path(os.path.realpath(file))
    return _is_under(path, _OUR_PACKAGES) and not _is_under(path, _OUR_LIBRARY)


def _is_under(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)
