"""Runs a model again with changed inputs, to see whether samples mix or the future leaks in.

The assertions and `--probe` share the search. `check.py` runs it without being told what the
program means, and so needs `rows.py`, `targets.py` and `intent.py` to find that out.
"""

from autograd_diagnosis.trace.collector import Settings
from pytest_autograd.rerun.probe.check import Probe
from pytest_autograd.rerun.probe.shares import GradientShares
from pytest_autograd.run.policies import Checks


def probe_checks(settings: Settings) -> Checks:
    if not settings.probe:
        return []
    return [Probe, GradientShares] if settings.describes else [Probe]
