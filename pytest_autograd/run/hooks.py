"""Hooks that a `conftest.py` or another plugin may implement."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import pluggy

if TYPE_CHECKING:
    from autograd_diagnosis.model.finding import Finding
    from autograd_diagnosis.trace.adapter import Adapter
    from autograd_diagnosis.trace.check import Check

hookspec = pluggy.HookspecMarker("pytest")


class EngineSpec(NamedTuple):
    """An engine that can be watched."""

    module: str  # The adapter starts once the user's code has imported this.
    load: "Callable[[], Adapter]"  # It is called once.


@hookspec
def pytest_autograd_engines() -> list[EngineSpec]:
    """Return the engines to watch."""
    raise NotImplementedError


@hookspec
def pytest_autograd_checks() -> "list[type[Check]]":
    """Return more checks, as classes. One of each is made for each test and engine."""
    raise NotImplementedError


@hookspec(firstresult=True)
def pytest_autograd_help(finding: "Finding") -> str | None:
    """Return another help line for `finding`, or None to keep its own."""
