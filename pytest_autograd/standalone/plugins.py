"""Finds the implementations of our hooks where pytest is not running.

Only a plugin or `conftest.py` whose source names one of the hooks is imported, as importing any
other could change the program.
"""

import functools
import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pluggy

from pytest_autograd import engines
from pytest_autograd.run import hooks
from pytest_autograd.standalone.terminal import say

_HOOK_NAME = re.compile(rb"\bpytest_autograd_(engines|checks|help)\b")


class _Manager(pluggy.PluginManager):
    """Takes a function for a hook by its name alone, as pytest does."""

    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        if not name.startswith("pytest_autograd_"):
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


@functools.cache
def hooks_for(folder: Path) -> Any:
    """Return the hook caller for a program in `folder`."""
    manager = _Manager("pytest")
    manager.add_hookspecs(hooks)
    manager.register(engines)
    loaders = [functools.partial(importlib.import_module, name) for name in _plugin_names()]
    loaders += [functools.partial(_import_file, file) for file in _conftests(folder)]
    for load in loaders:
        try:
            if not manager.is_registered(plugin := load()):
                manager.register(plugin, str(load.args[0]))
        except Exception as error:
            say(f"autograd: the plugin {load.args[0]} is left out, as it raised {error!r}")
    return manager.hook


def _plugin_names() -> Iterator[str]:
    names = os.environ.get("PYTEST_PLUGINS", "").split(",")
    if not os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        names += [entry.module for entry in importlib.metadata.entry_points(group="pytest11")]
    for name in dict.fromkeys(filter(None, map(str.strip, names))):
        is_ours = name.partition(".")[0] == "pytest_autograd"
        if not is_ours and (file := _source_of(name)) is not None and _names_a_hook(file):
            yield name


def _source_of(module: str) -> Path | None:
    """Find a module's file without importing its packages."""
    top, *parts = module.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return None
    for part in parts:
        folders = spec.submodule_search_locations if spec else None
        spec = importlib.machinery.PathFinder.find_spec(part, list(folders or ()))
    return Path(spec.origin) if spec is not None and spec.origin else None


def _conftests(folder: Path) -> list[Path]:
    """Return those from the working directory down to `folder`. A later one comes first."""
    root = Path.cwd()
    folders = [
        root,
        *(each for each in [*folder.parents][::-1] if each.is_relative_to(root)),
        folder,
    ]
    files = [each / "conftest.py" for each in dict.fromkeys(folders)]
    return [file for file in files if _names_a_hook(file)]


def _names_a_hook(file: Path) -> bool:
    try:
        return _HOOK_NAME.search(file.read_bytes()) is not None
    except OSError:
        return False


@functools.cache
def _import_file(file: Path) -> Any:
    spec = importlib.util.spec_from_file_location("conftest", file)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
