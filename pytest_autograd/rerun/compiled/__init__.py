"""Looks inside a compiled call that is the cause of a finding, by running it again eagerly."""

from pytest_autograd.rerun.compiled.cuts import CutsInside
from pytest_autograd.rerun.compiled.errors import ErrorsInside, WritesInside
from pytest_autograd.rerun.compiled.non_finite import NonFiniteInside

COMPILED_CODE_CHECKS = NonFiniteInside, CutsInside, WritesInside, ErrorsInside
