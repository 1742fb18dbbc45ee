"""Keeps a forward stack for each node with no function mode, through PyTorch's anomaly mode.

Replay shows the failing node's stack where an error does not come back in the second run.
"""

import re
from collections.abc import Iterator
from typing import Any

import torch

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.sites import SiteRecorder
from pytest_autograd.engines.pytorch import op_warnings, private, self_check
from pytest_autograd.run.patches import Function, Patches, caller

__tracebackhide__ = True

_ANOMALY_WARNINGS = re.compile(r"\s*(Error detected in|Previous calculation was)")
_IGNORE_ANOMALIES = ("ignore", _ANOMALY_WARNINGS, Warning, None, 0)
_OUR_STACK = "(kept by pytest-autograd)"


class _Stack:
    """Stands in for the list of strings that anomaly mode keeps on a node."""

    __slots__ = ("site", "stacks")

    def __init__(self, stacks: "ForwardStacks", site: Site) -> None:
        self.stacks = stacks
        self.site = site

    def __iter__(self) -> Iterator[str]:
        # PyTorch reads a node's stack only when the node has raised, and then those of its parents.
        self.stacks.failed_site = self.stacks.failed_site or self.site
        return iter([_OUR_STACK])

    def copy(self) -> list[str]:
        return [_OUR_STACK]


class ForwardStacks:
    """The user's code goes on seeing anomaly mode as it has set it."""

    def __init__(self) -> None:
        self.failed_site: Site | None = None  # That of the node which raised in the latest pass.
        self._sites = SiteRecorder(None)
        self._users_mode = (False, True)

    def install(self, patches: Patches) -> None:
        patches.wrap(private.FORMAT_STACK, self._keeping_stacks)
        self._set_users_mode(torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
        self_check.forward_stacks()
        patches.callback(lambda: private.set_anomaly_enabled(*self._users_mode))
        patches.set(torch, "set_anomaly_enabled", self._set_users_mode)
        patches.set(torch, "is_anomaly_enabled", lambda: self._users_mode[0])
        patches.set(torch, "is_anomaly_check_nan_enabled", lambda: self._users_mode[1])

    def backward_started(self) -> None:
        self.failed_site = None
        if not self._users_mode[0]:
            op_warnings.put_first(_IGNORE_ANOMALIES)

    def _set_users_mode(self, enabled: bool, check_nan: bool = True) -> None:
        self._users_mode = enabled, check_nan
        private.set_anomaly_enabled(True, enabled and check_nan)

    def _keeping_stacks(self, original: Function) -> Function:
        capture, wants_real_stacks = self._sites.capture, private.wants_real_stacks

        def format_stack() -> Any:
            if self._users_mode[0] or wants_real_stacks():
                return original()
            return _Stack(self, capture("", caller()))

        return format_stack
