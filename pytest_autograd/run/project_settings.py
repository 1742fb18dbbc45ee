"""Reads `[tool.autograd]` from the project's `pyproject.toml`."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autograd_diagnosis.model.kinds import Kind

_KEYS = ("strict", "allow", "user_code")


@dataclass(frozen=True)
class ProjectSettings:
    """What a team has set for all of its tests, scripts and blocks."""

    strict: bool = False
    allowed: frozenset[Kind] = frozenset()
    user_code: tuple[Path, ...] = ()


def project_settings(*folders: Path) -> ProjectSettings:
    """Return the nearest table at or above the first folder that has one. Raises ValueError.

    Load the plugins first, as they may define kinds.
    """
    for folder in folders:
        for each in (folder, *folder.parents):
            file = each / "pyproject.toml"
            try:
                if (table := _table_in(file)) is not None:
                    return _settings(table, each)
            except ValueError as error:
                raise ValueError(f"{file}: [tool.autograd]: {error}") from None
            if (each / ".git").exists():
                break
    return ProjectSettings()


def _table_in(file: Path) -> object:
    try:
        content = file.read_bytes()
    except OSError:
        return None
    try:
        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool")
    except (ValueError, RecursionError) as error:
        # A broken file is no concern of ours unless it has our table, perhaps in UTF-16.
        if b"tool.autograd" in content.replace(b"\0", b""):
            raise ValueError(f"the file is not valid TOML in UTF-8: {error}") from None
        return None
    if not isinstance(tools, dict):
        return None
    for name in {"pytest-autograd", "pytest_autograd"} & tools.keys():
        raise ValueError(f"give the table this name, and not [tool.{name}]")
    return tools.get("autograd")


def _settings(table: Any, folder: Path) -> ProjectSettings:
    if not isinstance(table, dict):
        raise ValueError(f"it must be a table, not {table!r}")
    for key in table:
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
    strict = table.get("strict", False)
    if not isinstance(strict, bool):
        raise ValueError(f"strict must be true or false, without quotes, and not {strict!r}")
    return ProjectSettings(
        strict,
        Kind.parse_all(_strings(table, "allow")),
        tuple(folder / each for each in _strings(table, "user_code")),
    )


def _strings(table: dict[str, Any], key: str) -> list[str]:
    value = table.get(key, [])
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise ValueError(f"{key} must be a list of strings, not {value!r}")
    return values
