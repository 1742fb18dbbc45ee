"""Looks at the values of a run that is not traced, and knows which weights are spoilt.

A weight is *spoilt* once a step has put a NaN or inf into it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.explain.onset import explain_onset
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.model.kinds import NAN_KINDS, Kind, Severity
from autograd_diagnosis.output.report import decode_finding, encode_finding
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, OptimizerEvent
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ranks import Ranks
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable, now
from pytest_autograd.rerun.rewind.notes import Pass

_SECONDS_FOR_THE_MAKER = 10.0  # A rank that knows the origin gets this head start to report it.


@dataclass
class NonFiniteValues:
    """What a look at some backward passes has found."""

    has_bad_loss: bool = False  # Or a bad result of `grad()`.
    leaves: list[Tensor] = field(default_factory=list)  # Those with bad gradients.


class Harm(Check):
    """No weight is spoilt without a finding, even where its origin was not seen."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.explanation: Diagnosis | None = None  # The first since the last healthy step.
        self.error: Finding | None = None  # It has spoilt weights, on this rank or on another.
        self._spoilt: WeakTable[int | None] = WeakTable()  # Each weight with its version.
        self._were_finite: WeakTable[bool] = WeakTable()  # Before a bad step.
        self._began_at = now()
        self._topic = f"{self.collector.serial}/spoilt weights"
        self._last_pass: Site | None = None

    def diagnosed(self, diagnosis: Diagnosis) -> None:
        if diagnosis.finding.kind in NAN_KINDS:
            self.explanation = self.explanation or diagnosis

    def backward_started(self, backward: Backward) -> None:
        self._last_pass = backward.site

    def find_non_finite(
        self, found: NonFiniteValues, passes: Sequence[Pass], step: OptimizerEvent | None
    ) -> None:
        """Fill in `found`. What the record of `step` has is not read again."""
        weights = step.record.weights if step else []
        leaves = [x.tensor for x in weights if not math.isfinite(x.gradient_norm or 0.0)]
        measured = {
            id(each.tensor) for each in [*weights, *(step.record.outsiders if step else ())]
        }
        others = {id(x): x for each in passes for x in each.leaves if id(x) not in measured}
        unread = [each for each in others.values() if each.grad is not None]
        losses = [x.record.loss if x.record else None for x in passes]
        values = [
            y for x, loss in zip(passes, losses, strict=True) if loss is None for y in x.losses
        ]
        values += [result for each in passes for result in each.results]
        finite = self.state.are_finite([*(each.grad for each in unread), *values])
        leaves += [leaf for leaf, is_finite in zip(unread, finite, strict=False) if not is_finite]
        are_finite = [*finite[len(unread) :], *(math.isfinite(each or 0.0) for each in losses)]
        found.has_bad_loss, found.leaves = not all(are_finite), leaves

    def before_bad_step(self) -> None:
        weights = self._weights()
        for weight, is_finite in zip(weights, self.state.are_finite(weights), strict=True):
            if is_finite:
                self._were_finite.put(weight, True)
        self.collector.clues.spoilt_weight = self._name(self._find_spoilt())

    def has_spoilt_weights(self) -> bool:
        return any(self._is_spoilt(weight) for weight, _ in self._spoilt.pairs())

    def has_spoilt_any_of(self, parameters: Sequence[tuple[Tensor, LeafRecord]]) -> bool:
        known = (weight for weight, _ in parameters if id(weight) in self._spoilt)
        return bool(self._spoilt) and any(map(self._is_spoilt, known))

    def has_another_rank_just_spoilt_weights(self) -> bool:
        """A NaN may reach one rank's shards alone, and the other ranks only in the next step."""
        ranks = self.ranks()
        answer = ranks.peek(self._topic) if ranks is not None and ranks.share_a_model else None
        if answer is None or self.collector.step_count - answer[0] > len(self.state.optimizers):
            return False
        self._adopt_error(answer[1])
        return True

    def was_updated_again(self) -> bool:
        """Say whether an update by hand has written a spoilt weight, and has left it spoilt."""
        pairs = self._spoilt.pairs() if self._spoilt else ()
        return any(self.engine.version(x) != was and self._is_spoilt(x) for x, was in pairs)

    def settle(self, is_last: bool = False) -> bool:
        """Say whether weights are spoilt now. Make sure that there is a finding for new ones."""
        with self.engine.unobserved():
            spoilt = self._find_spoilt()
            is_new = any(id(each) not in self._spoilt for each in spoilt)
            for weight in spoilt:
                self._spoilt.put(weight, self.engine.version(weight))
            if is_new:
                self._report_spoilt(spoilt)
            if is_last and not self.collector.findings:
                self._remark_on_statistics()
        return bool(spoilt)

    def ranks(self) -> Ranks | None:
        if not self.engine.is_distributed():
            return None
        with self.engine.unobserved():
            return self.state.extras.ranks([*self._models(), *self._weights()])

    def describe(self, kind: Kind, victim: str, site: Site, first_pass: int) -> Diagnosis:
        notes = [self.collector.clues.reason_not_replayable, *explain_onset(self.collector).notes]
        return self.diagnose(
            kind,
            f"a NaN or inf reached {victim}, and its origin was not seen",
            site,
            "it was noticed after this backward pass",
            help=f"trace that step in a new run: `autograd-run --from-step {first_pass}`",
            notes=filter(None, notes),
            uncertain=True,
        )

    def warn(self, diagnosis: Diagnosis) -> None:
        warning = replace(diagnosis.finding, severity=Severity.WARNING)
        self.report(replace(diagnosis, finding=warning))

    def _report_spoilt(self, spoilt: list[Tensor]) -> None:
        collector, ranks = self.collector, self.ranks()
        if self.error is not None:
            return
        # A weight that was spoilt before the bad step is no sign that the step was applied.
        if self._own_error() is None and not collector.clues.spoilt_weight:
            self.report(self.explanation)
        collector.announce()  # A launcher kills all ranks as soon as one of them has ended.
        self.error, unexplained = self._own_error(), None
        if self.explanation is None and self._last_pass is not None:
            victim, number = f"`{self._name(spoilt)}`", collector.backward_count
            unexplained = self.describe(Kind.NAN_FORWARD, victim, self._last_pass, number)
            unexplained.finding = replace(unexplained.finding, step=collector.step_count)
        if ranks is not None and ranks.share_a_model:
            finding = self.error or (unexplained and unexplained.finding)
            own = collector.step_count, finding and encode_finding(finding, self.spans.root)
            wait = _SECONDS_FOR_THE_MAKER if unexplained else 0.0
            rank, (_, first) = ranks.first_answer(self._topic, own, wait)
            if rank != ranks.own:
                self.explanation = None if unexplained else self.explanation
                self._adopt_error(first)
                return
        self.report(unexplained)
        self.error = self._own_error()

    def _adopt_error(self, encoded: Any) -> None:
        if self.error is None and encoded is not None:
            self.error = decode_finding(encoded, self.spans.root)

    def _remark_on_statistics(self) -> None:
        for model in self._models():
            for name, buffer in model.named_buffers():
                if "running_" in name and not self.engine.is_finite(buffer):
                    self.collector.remarks[f"`{name}` is not finite at the end of the run"] = None
                    return

    def _own_error(self) -> Finding | None:
        errors = (each for each in self.collector.findings if each.severity is Severity.ERROR)
        return next((each for each in errors if each.kind in NAN_KINDS), None)

    def _models(self) -> list[Any]:
        roots = {id(each): each for each in map(self.state.sites.modules.root, self._weights())}
        return list(filter(self.state.extras.is_module, roots.values()))

    def _weights(self) -> list[Tensor]:
        """Return the leaves that this run trains. An input that gets a gradient is none."""
        return [
            tensor
            for tensor, leaf in self.state.leaves.pairs()
            if leaf.last_backward_with_gradient > self._began_at
            if leaf.is_in_optimizer or leaf.written_at or self.state.extras.is_parameter(tensor)
        ]

    def _find_spoilt(self) -> list[Tensor]:
        weights = self._weights()
        finite = self.state.are_finite(weights)
        return [x for x, ok in zip(weights, finite, strict=True) if not ok and self._is_spoilt(x)]

    def _is_spoilt(self, weight: Tensor) -> bool:
        """A weight may hold -inf on purpose, as the log of a zero."""
        with self.engine.unobserved():
            if self.engine.is_finite(weight):
                return False
            if id(weight) in self._were_finite:
                return True
            return not (self.engine.array(weight).real < math.inf).all()

    def _name(self, weights: list[Tensor]) -> str:
        return (self.name_of(weights[0]) or "a weight") if weights else ""
