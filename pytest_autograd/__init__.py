"""Names the source line that broke a gradient."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autograd_diagnosis.history.record import StepRecord as StepRecord
    from autograd_diagnosis.model.errors import AutogradError as AutogradError
    from autograd_diagnosis.model.finding import Finding as Finding
    from autograd_diagnosis.model.finding import Role as Role
    from autograd_diagnosis.model.finding import Span as Span
    from autograd_diagnosis.model.kinds import Kind as Kind
    from autograd_diagnosis.model.kinds import Severity as Severity
    from autograd_diagnosis.trace.adapter import Adapter as Adapter
    from autograd_diagnosis.trace.check import Check as Check
    from autograd_diagnosis.trace.engine import Engine as Engine
    from autograd_diagnosis.trace.engine import Extras as Extras
    from autograd_diagnosis.trace.errors import EngineError as EngineError
    from autograd_diagnosis.trace.errors import Problem as Problem
    from autograd_diagnosis.trace.events import Assignment as Assignment
    from autograd_diagnosis.trace.events import Backward as Backward
    from autograd_diagnosis.trace.events import Call as Call
    from autograd_diagnosis.trace.events import Clearing as Clearing
    from autograd_diagnosis.trace.events import Clipping as Clipping
    from autograd_diagnosis.trace.events import Failure as Failure
    from autograd_diagnosis.trace.events import Fetch as Fetch
    from autograd_diagnosis.trace.events import ModuleCall as ModuleCall
    from autograd_diagnosis.trace.events import NodeRun as NodeRun
    from autograd_diagnosis.trace.events import OptimizerEvent as OptimizerEvent
    from autograd_diagnosis.trace.events import SchedulerEvent as SchedulerEvent
    from autograd_diagnosis.trace.evidence import EvidenceCheck as EvidenceCheck
    from autograd_diagnosis.trace.handler import Context as Context
    from autograd_diagnosis.trace.levels import Level as Level
    from autograd_diagnosis.trace.ops import Op as Op
    from autograd_diagnosis.trace.tables import WeakTable as WeakTable
    from pytest_autograd.assertions.dependence import assert_causal as assert_causal
    from pytest_autograd.assertions.dependence import assert_independent as assert_independent
    from pytest_autograd.assertions.same_gradients import (
        assert_same_gradients as assert_same_gradients,
    )
    from pytest_autograd.assertions.trains import assert_trains as assert_trains
    from pytest_autograd.plugin.runtest import AutogradWarning as AutogradWarning
    from pytest_autograd.run.hooks import EngineSpec as EngineSpec
    from pytest_autograd.standalone.watch import watch as watch

# These are loaded on first use: pytest imports this package in every run, and they bring NumPy.
_NAMES_BY_MODULE = {
    "autograd_diagnosis.trace.evidence": "EvidenceCheck",
    "autograd_diagnosis.model.errors": "AutogradError",
    "autograd_diagnosis.model.finding": "Finding Role Span",
    "autograd_diagnosis.model.kinds": "Kind Severity",
    "autograd_diagnosis.trace.adapter": "Adapter",
    "autograd_diagnosis.trace.check": "Check",
    "autograd_diagnosis.trace.handler": "Context",
    "autograd_diagnosis.trace.levels": "Level",
    "autograd_diagnosis.history.record": "StepRecord",
    "autograd_diagnosis.trace.engine": "Engine Extras",
    "autograd_diagnosis.trace.errors": "EngineError Problem",
    "autograd_diagnosis.trace.events": (
        "Assignment Backward Call Clearing Clipping Failure Fetch ModuleCall NodeRun "
        "OptimizerEvent SchedulerEvent"
    ),
    "autograd_diagnosis.trace.ops": "Op",
    "autograd_diagnosis.trace.tables": "WeakTable",
    "pytest_autograd.assertions.same_gradients": "assert_same_gradients",
    "pytest_autograd.assertions.dependence": "assert_causal assert_independent",
    "pytest_autograd.assertions.trains": "assert_trains",
    "pytest_autograd.run.hooks": "EngineSpec",
    "pytest_autograd.plugin.runtest": "AutogradWarning",
    "pytest_autograd.standalone.watch": "watch",
}
_HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext pytest_autograd`."""
    importlib.import_module("pytest_autograd.standalone.notebook").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    importlib.import_module("pytest_autograd.standalone.notebook").unload(shell)
