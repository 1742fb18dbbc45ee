"""Finds the folders that have a `.autograd_cache/`, or may get one when tests run."""

import collections
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from autograd_diagnosis.output.cache import FOLDER

MAX_SEARCHED_ENTRIES = 200_000  # in each workspace folder, the shallowest first
_ROOT_MARKS = {
    *(FOLDER, "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "tox.ini", "setup.cfg", "setup.py"),
}
_FOREIGN_NAMES = {"node_modules", "site-packages", "__pycache__"}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}


def find_roots(folders: Iterable[str], open_files: Iterable[Path]) -> set[Path]:
    roots = {root for file in open_files if (root := root_above(file.parent))}
    for folder in map(Path, folders):
        roots |= {folder, root_above(folder) or folder, *_roots_below(folder)}
    return roots


def root_above(folder: Path) -> Path | None:
    """The nearest folder, from `folder` upwards, that has a pytest configuration file."""
    marks = _ROOT_MARKS - {FOLDER}
    for candidate in (folder, *folder.parents):
        if any(os.path.isfile(candidate / mark) for mark in marks):
            return candidate
    return None


def is_searched(folder: Path) -> bool:
    """Whether a folder may hold the user's own code."""
    if folder.name.startswith(".") or folder.name in _FOREIGN_NAMES:
        return False
    return not any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _roots_below(top: Path) -> list[Path]:
    roots = []
    queue = collections.deque([top])
    visited = set()  # symlinks are followed, and may form a loop
    entries_left = MAX_SEARCHED_ENTRIES
    while queue and entries_left > 0:
        folder = queue.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            status = folder.stat()
            if (status.st_dev, status.st_ino) in visited:
                continue
            visited.add((status.st_dev, status.st_ino))
            for _, entry in zip(range(entries_left), entries, strict=False):
                entries_left -= 1
                if entry.name in _ROOT_MARKS:
                    roots.append(folder)
                elif _is_folder(entry) and is_searched(Path(entry)):
                    queue.append(Path(entry))
    return roots


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a symlink to itself
        return False
