"""Faults that raise no error but are visible in the source. Each module finds one kind."""

from collections.abc import Iterator

from autograd_diagnosis.model.finding import Finding

from ..program import Program
from . import casts, containers, freezes, zero_grad
from .scopes import CheckedFile

_CHECKS = (containers.check, casts.check, freezes.check, zero_grad.check)


def silent_faults(program: Program, path: str) -> Iterator[Finding]:
    if program.uses_autograd:
        source = CheckedFile(program, path)
        for check in _CHECKS:
            yield from check(source)
