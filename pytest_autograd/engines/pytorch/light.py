"""The light watch of `--autograd-replay`: no function mode, so compiled code stays compiled.

It keeps a forward stack for each node, checks losses, gradients and stepped parameters, and
notes the calls that could hide a write. Whatever it suspects, the full trace then judges.
"""

import re
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.model.finding import Finding, Role
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.evidence import MIN_STEPS
from autograd_diagnosis.trace.sites import SiteRecorder
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.tables import WeakTable
from pytest_autograd.engines.pytorch import op_warnings, private
from pytest_autograd.engines.pytorch.backward import graph_behind
from pytest_autograd.engines.pytorch.compiler import watch_compiler
from pytest_autograd.engines.pytorch.engine import TorchEngine, TorchExtras
from pytest_autograd.engines.pytorch.hidden_writes import Exposure, HiddenWrites
from pytest_autograd.engines.pytorch.mode import stands_aside
from pytest_autograd.run.patches import Function, Patches, caller

__tracebackhide__ = True

_ANOMALY_WARNINGS = re.compile(r"\s*(Error detected in|Previous calculation was)")
_IGNORE_ANOMALIES = ("ignore", _ANOMALY_WARNINGS, Warning, None, 0)
_OUR_STACK = "(kept by pytest-autograd)"


class _Stack:
    """Stands in for the list of strings that anomaly mode keeps on a node."""

    __slots__ = ("site", "watch")

    def __init__(self, watch: "LightWatch", site: Site) -> None:
        self.watch = watch
        self.site = site

    def __iter__(self) -> Iterator[str]:
        # PyTorch reads a node's stack only when the node has raised, and then those of its parents.
        self.watch.failed_site = self.watch.failed_site or self.site
        return iter([_OUR_STACK])

    def copy(self) -> list[str]:
        return [_OUR_STACK]


class _Pass:
    """What is known of one backward pass."""

    def __init__(self) -> None:
        self.leaves: Sequence[torch.Tensor] = ()
        self.exposure = Exposure()


class _Steps:
    """Notes which weights are stepped and which get gradients, as the two should be the same."""

    def __init__(self) -> None:
        self.count = 0
        self.held: WeakTable[bool] = WeakTable()
        self.graded: WeakTable[int] = WeakTable()  # In how many passes each leaf got a gradient.
        # These are sets of ids, as the tensors may be gone by the end of the test.
        self.without_gradient: set[int] = set()
        self.unheld: set[int] = set()

    def note_pass(self, leaves: Sequence[torch.Tensor]) -> None:
        for leaf in leaves:
            if id(leaf) not in self.held:
                passes = self.graded.put(leaf, (self.graded.find(leaf) or 0) + 1)
                if passes > 1 or isinstance(leaf, torch.nn.Parameter):  # It is no mere input.
                    self.unheld.add(id(leaf))

    def note_step(self, parameters: Sequence[torch.Tensor]) -> None:
        self.count += 1
        for each in parameters:
            if id(each) not in self.held:
                self.held.put(each, True)
                self.unheld.discard(id(each))
                if each.requires_grad:
                    self.without_gradient.add(id(each))
            if id(each) in self.without_gradient and each.grad is not None:
                self.without_gradient.remove(id(each))

    @property
    def are_suspect(self) -> bool:
        return self.count >= MIN_STEPS and bool(self.without_gradient or self.unheld)


class LightWatch(Adapter):
    """Decides whether a test has to run again. It sends no events, so no check runs."""

    def __init__(self) -> None:
        super().__init__(TorchEngine(), TorchExtras())
        self.failed_site: Site | None = None
        self._sites = SiteRecorder(None)
        self._patches = Patches()
        self._users_mode = (False, True)
        self._writes = HiddenWrites(self.trace.engine)
        self._pending: dict[object, Diagnosis] = {}
        self._steps = _Steps()

    def install(self) -> None:
        patches = self._patches
        self._writes, self._pending, self._steps = HiddenWrites(self.trace.engine), {}, _Steps()
        patches.wrap(private.RUN_BACKWARD, self._checking)
        # The compiler cannot trace a `numpy` method that is not PyTorch's own.
        watch_compiler(patches, before_compiling=lambda: self._writes.numpy_patch.close())
        patches.wrap(private.FORMAT_STACK, self._keeping_stacks)
        self._writes.install(patches)
        op_warnings.install(patches)
        patches.callback(register_optimizer_step_post_hook(self._stepped).remove)

        # The user's code goes on seeing anomaly mode as it has set it.
        self._set_users_mode(torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled())
        patches.callback(lambda: private.set_anomaly_enabled(*self._users_mode))
        patches.set(torch, "set_anomaly_enabled", self._set_users_mode)
        patches.set(torch, "is_anomaly_enabled", lambda: self._users_mode[0])
        patches.set(torch, "is_anomaly_check_nan_enabled", lambda: self._users_mode[1])

    def uninstall(self) -> None:
        self._patches.close()

    def conclude(self) -> None:
        collector = self.trace.collector
        collector.is_suspect |= self._steps.are_suspect
        for diagnosis in self._pending.values():
            collector.report(diagnosis)
        self._pending = {}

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

    def _stepped(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if stands_aside():
            return
        if any(group.get("fused") for group in optimizer.param_groups):
            self._writes.note_write()
        self.trace.guarded(self._check_step, parameters_of(optimizer))

    def _check_step(self, parameters: Sequence[torch.Tensor]) -> None:
        self._steps.note_step(parameters)
        if not all(self.state.are_finite(parameters)):
            self.trace.collector.is_suspect = True

    def _checking(self, original: Function) -> Function:
        def wrapper(outputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
            if not self.is_active or stands_aside():
                return original(outputs, *args, **kwargs)
            collector = self.trace.collector
            self.failed_site = None
            op_warnings.put_first(op_warnings.FILTER)
            if not self._users_mode[0]:
                op_warnings.put_first(_IGNORE_ANOMALIES)
            writes = self._writes
            collector.backward_count += not writes.passes
            backward = _Pass()
            # After the pass, memory that only the graph has held is gone.
            self.trace.guarded(self._survey, backward, outputs, args[3])
            writes.passes.append(backward.exposure)
            try:
                result = original(outputs, *args, **kwargs)
            except Exception as error:
                # In another thread, the error may never reach the test.
                collector.is_suspect |= threading.current_thread() is not threading.main_thread()
                if self.failed_site is not None:
                    collector.failed_nodes[id(error)] = self.failed_site
                raise
            finally:
                writes.passes.remove(backward.exposure)
            results = None if kwargs.get("accumulate_grad") else result
            self.trace.guarded(self._check, backward, outputs, args[3], results)
            return result

        return wrapper

    def _survey(self, backward: _Pass, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
        nodes, backward.leaves = graph_behind(self.trace.engine, outputs, inputs)
        self._writes.expose(backward.exposure, nodes)

    def _check(
        self, backward: _Pass, outputs: Sequence[Any], inputs: Sequence[Any], results: Any
    ) -> None:
        self.trace.collector.is_suspect |= backward.exposure.is_written()
        if results is None:
            inputs, results = backward.leaves, [leaf.grad for leaf in backward.leaves]
            self._steps.note_pass(backward.leaves)
        losses = [each for each in outputs if isinstance(each, torch.Tensor)]
        gradients = [each for each in results if each is not None]
        finite = self.state.are_finite([*losses, *gradients])
        kind = Kind.NAN_GRADIENT if all(finite[: len(losses)]) else Kind.NAN_FORWARD
        if kind is Kind.NAN_FORWARD:
            self._suspect(kind, Severity.WARNING, kind)
        if self._pending or not all(finite):
            of_gradients = iter(finite[len(losses) :])
            for leaf, gradient in zip(inputs, results, strict=True):
                if gradient is None or next(of_gradients):
                    self._pending.pop(id(leaf), None)
                else:
                    self._suspect(kind, Severity.ERROR, id(leaf))

    def _suspect(self, kind: Kind, severity: Severity, key: object) -> None:
        collector = self.trace.collector
        collector.is_suspect = True
        # The root of a nested pass, such as a checkpoint's, is no loss.
        if key in self._pending or self._writes.passes:
            return
        site = self._sites.capture("backward", sys._getframe())
        victim = "the loss" if kind is Kind.NAN_FORWARD else "a gradient"
        finding = Finding(
            kind,
            f"a NaN or inf reached {victim}",
            "run the test with `--autograd-anomaly` to find the line that makes it",
            (collector.spans.span(site, Role.CAUSE, f"{victim} was not finite here"),),
            ("its origin was not traced: this is only where it was noticed",),
            uncertain=True,
            engine=self.trace.engine.name,
            severity=severity,
        )
        self._pending[key] = Diagnosis(finding, Stack(site))
