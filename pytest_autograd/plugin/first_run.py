"""How replay watches a test's first run, to decide whether it has to run again."""

import threading
from collections import Counter

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.recorders.freeze_flags import FreezeFlags
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.checksum import checksums
from autograd_diagnosis.trace.errors import EngineError
from autograd_diagnosis.trace.events import Backward, OptimizerEvent
from autograd_diagnosis.trace.evidence import MIN_STEPS, EvidenceCheck
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import LeafRecord
from pytest_autograd.run.policies import Checks, RunPolicy

TRACED_STEPS = 4  # Of one optimizer.
MAX_TRACED_STEPS = 16  # Of all optimizers together.
MAX_COMPARED_PASSES = 8
UNTRACED = (
    "in the passes that replay did not trace, it looked only for NaN, inf, hidden writes and "
    "suspect steps"
)


class FirstRun(RunPolicy):
    """Stays at the level of steps, but traces a few steps after the first, for the warnings."""

    def start(self) -> None:
        warnings = [each for each in self.checks if issubclass(each, EvidenceCheck)]
        cheap = [each for each in self.checks if each.level < Level.OPS]
        checks: Checks = [
            FreezeFlags,
            SuspectSteps,
            SuspectUpdates,
            NonFiniteValues,
            *cheap,
            *warnings,
        ]
        self.adapter.start(self.collector, checks, Level.STEPS, self)
        self._is_tracing = False
        self._traced: Counter[str] = Counter()  # By optimizer.
        self._may_trace = self.adapter.watch_for_replay()
        if not self._may_trace:
            self.adapter.set_level(self.collector, Level.OPS, self.checks)

    def step_ended(self, step: OptimizerEvent) -> None:
        if not self._may_trace or self.adapter.trace.thread.backward is not None:
            return
        if not self._is_tracing:
            self._is_tracing = True
            self.adapter.set_level(self.collector, Level.OPS)
            return
        self._traced[step.record.optimizer] += 1
        if max(self._traced.values()) >= TRACED_STEPS or self._traced.total() >= MAX_TRACED_STEPS:
            self._stop_tracing()

    def program_ended(self, error: BaseException | None) -> None:
        self._stop_tracing()
        if self.collector.traced_passes < self.collector.backward_count:
            self.collector.unwatched[UNTRACED] = None

    def _stop_tracing(self) -> None:
        """A few steps are too little evidence to report, so they only make the test suspect."""
        was_tracing, self._is_tracing, self._may_trace = self._is_tracing, False, False
        if not was_tracing:
            return
        for check in self.adapter.trace.dispatch.handlers:
            if isinstance(check, EvidenceCheck) and check.level is Level.OPS:
                self.collector.is_suspect |= check.supported_steps() >= MIN_STEPS - 1
                check.refute_all()
        self.adapter.set_level(self.collector, Level.STEPS)


class SuspectSteps(EvidenceCheck):
    """Makes the test suspect where a check's `suspects` is true of several steps."""

    level = Level.STEPS
    patience = 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        checks = [each for each in context.kinds if issubclass(each, Check)]
        self._questions = [each.suspects for each in checks if "suspects" in vars(each)]

    def after_step(self, step: OptimizerEvent) -> None:
        causes = {question: _no_finding for question in self._questions if question(step.record)}
        self.weigh(step.record.optimizer, causes)

    def program_ended(self) -> None:
        self.collector.is_suspect |= self.supported_steps() >= MIN_STEPS


def _no_finding(steps: int) -> None:
    """The steps are only counted here. The second run words the finding."""


class SuspectUpdates(Check):
    """Makes a test without steps suspect where a leaf changes while its gradient piles up."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._leaves: list[LeafRecord] = []  # Those of the last pass.
        self._checksums: dict[LeafRecord, int] = {}

    def backward_started(self, backward: Backward) -> None:
        if not self._leaves or backward.record is None:
            return
        tensors = (leaf.tensor for leaf in self._leaves)
        kept = [x for x in tensors if x is not None and x.grad is not None]
        zeros = self.state.are_all_zero([each.grad for each in kept])
        piling = [x for x, is_zero in zip(kept, zeros, strict=True) if not is_zero]
        found = dict(zip(map(self.state.leaf, piling), checksums(self.state, piling), strict=True))
        self.collector.is_suspect |= any(self._checksums.get(x, y) != y for x, y in found.items())
        self._leaves, self._checksums = [], found

    def backward_finished(self, backward: Backward) -> None:
        is_early = self.collector.backward_count <= MAX_COMPARED_PASSES
        if is_early and backward.record is not None and not self.collector.has_optimizer:
            readable = (x for x, _ in backward.arrivals if self.engine.storage(x) is not None)
            self._leaves = list(map(self.state.leaf, readable))


class NonFiniteValues(Check):
    """Looks at losses, gradients and stepped weights.

    Its findings cannot name the cause. They stand only where the fault does not come back.
    """

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pending: dict[object, Diagnosis] = {}

    def backward_finished(self, backward: Backward) -> None:
        gradients = [gradient for _, gradient in backward.arrivals if gradient is not None]
        finite = self.state.are_finite([*backward.roots, *gradients])
        if all(finite) and not self._pending:
            return
        kind = Kind.NAN_GRADIENT if all(finite[: len(backward.roots)]) else Kind.NAN_FORWARD
        if kind is Kind.NAN_FORWARD:
            self._suspect(backward, kind, Severity.WARNING, kind)
        of_gradients = iter(finite[len(backward.roots) :])
        for leaf, gradient in backward.arrivals:
            if gradient is None or next(of_gradients):
                self._pending.pop(id(leaf), None)
            else:
                self._suspect(backward, kind, Severity.ERROR, id(leaf))

    def backward_failed(self, backward: Backward, error: EngineError) -> None:
        # In another thread, the error may never reach the test.
        self.collector.is_suspect |= threading.current_thread() is not threading.main_thread()

    def after_step(self, step: OptimizerEvent) -> None:
        weights = [tensor for tensor, _ in step.parameters]
        self.collector.is_suspect |= not all(self.state.are_finite(weights))

    def program_ended(self) -> None:
        for diagnosis in self._pending.values():
            self.report(diagnosis)
        self._pending = {}

    def _suspect(self, backward: Backward, kind: Kind, severity: Severity, key: object) -> None:
        self.collector.is_suspect = True
        # The root of a nested pass, such as a checkpoint's, is no loss.
        if key in self._pending or backward.outer is not None:
            return
        victim = "the loss" if kind is Kind.NAN_FORWARD else "a gradient"
        self._pending[key] = self.diagnose(
            kind,
            f"a NaN or inf reached {victim}",
            backward.site,
            f"{victim} was not finite here",
            help="run the test with `--autograd-anomaly` to find the line that makes it",
            notes=["its origin was not traced: this is only where it was noticed"],
            uncertain=True,
            severity=severity,
        )
