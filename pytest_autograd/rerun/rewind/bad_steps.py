"""Runs a step with a NaN or inf again, if it can, and tells the checks where that came from."""

from collections.abc import Sequence
from typing import NamedTuple

from autograd_diagnosis.checks.errors.non_finite.check import NonFinite
from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.model.errors import wrapped_errors
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.model.words import listed
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import OptimizerEvent
from autograd_diagnosis.trace.handler import Context
from pytest_autograd.rerun.rewind.harm import Harm, NonFiniteValues
from pytest_autograd.rerun.rewind.noter import Noter
from pytest_autograd.rerun.rewind.second_run import ALONE, SecondRun
from pytest_autograd.rerun.rewind.snapshots import Snapshots

__tracebackhide__ = True

_HARMLESS_RUNS = 8  # So many steps that can harm no weight are run again,
_PASSES_PER_HARMLESS_RUN = 50  # and one more for each so many backward passes.
_SECONDS_FOR_OTHER_RANKS = 10.0
TOO_MANY_SKIPS = "so many steps with a NaN or inf were skipped that only some were run again"
_NOT_BACK = "run again, the step gave finite values, so the fault depends on something not noted"


class Verdict(NamedTuple):
    """What to do about a step that is not finite."""

    is_fault: bool  # Otherwise it is a loss scaler's overflow, or one skipped step of very many.
    with_other_ranks: bool = False  # All ranks will run it again, with their collectives.


class BadSteps:
    """The policy finds a bad step, and raises the level. This does the rest."""

    def __init__(self, context: Context) -> None:
        self._context, self._collector = context, context.collector
        self._trace = context.adapter.trace
        self._noter, self._harm = context.check(Noter), context.check(Harm)
        self._snapshots: Snapshots | None = context.handlers.get(Snapshots)
        self._harmless_runs = 0
        self._seconds_to_wait = _SECONDS_FOR_OTHER_RANKS

    def judge(self, step: OptimizerEvent | None, bad: NonFiniteValues) -> Verdict:
        """`step` is None where the program clears, or uses by hand, what was noted."""
        is_fault = step is None or bad.has_bad_loss or is_beyond_overflow(step)
        if is_fault and (not bad.leaves or (step is not None and step.scaler is not None)):
            is_fault = self._has_time_for_harmless_step()
        if not bad.leaves:  # Only gradients take a NaN to the other ranks.
            return Verdict(is_fault)
        return self._agree(is_fault, SecondRun(self._noter).outline())

    def prepare(self, step: OptimizerEvent | None) -> None:
        """Look at the weights before they are stepped, and save the snapshot."""
        self._trace.guarded(self._harm.before_bad_step)
        if step is not None and self._snapshots is not None:
            self._trace.guarded(self._snapshots.save)

    def traced_step_due(self, step: OptimizerEvent) -> None:
        """A step with bad gradients needs no second run if it was traced."""
        if self._agree(is_beyond_overflow(step), None).is_fault:
            self.prepare(step)

    def run_again(
        self,
        verdict: Verdict,
        step: OptimizerEvent | None,
        bad: NonFiniteValues,
        operands: Sequence[Tensor],
    ) -> None:
        """`operands` are those of an update by hand that is about to run."""
        self.prepare(step if bad.leaves else None)
        second = SecondRun(self._noter, verdict.with_other_ranks)
        try:
            second.run(bad.leaves)
        except Exception as error:
            self._trace.fault(error)
        self._collector.clues.reason_not_replayable = second.reason_not_replayable
        is_scaled = step is not None and step.scaler is not None
        self._trace.guarded(self._hand_over, second, bad, operands, is_scaled)
        self._collector.saw_non_finite = False

    def run_failed_step_again(self, error: BaseException) -> None:
        """`error` has ended the program in a step that was not traced."""
        (second := SecondRun(self._noter, error=error)).run()
        if second.reason_not_replayable == ALONE:
            number = self._collector.backward_count - len(self._noter.notes.passes) + 1
            sentence = f"the sharded step that failed was not traced; use `--from-step {number}`"
            self._collector.unwatched[sentence] = None
        self._noter.notes.clear()
        for each in wrapped_errors(error):
            self._context.adapter.program_failed(each)
        if self._snapshots is not None:
            self._snapshots.save()

    def _has_time_for_harmless_step(self) -> bool:
        """A loop may skip steps all the time, and has to stay quick."""
        allowed = _HARMLESS_RUNS + self._collector.backward_count // _PASSES_PER_HARMLESS_RUN
        if self._harmless_runs >= allowed:
            self._collector.unwatched[TOO_MANY_SKIPS] = None
            return False
        self._harmless_runs += 1
        return True

    def _agree(self, is_fault: bool, outline: list[str] | None) -> Verdict:
        """The ranks run a step together only if all have come, and all would run the same."""
        ranks, collector = self._harm.ranks(), self._collector
        if ranks is None or not ranks.share_a_model:
            return Verdict(is_fault)
        topic = f"{collector.serial}/step {collector.step_count + 1}"
        answers = ranks.exchange(topic, [is_fault, outline], self._seconds_to_wait)
        if answers is None:  # Some ranks' shards are finite. That may happen again and again.
            self._seconds_to_wait /= 2
            return Verdict(is_fault)
        are_alike = outline is not None and all(theirs == outline for _, theirs in answers)
        return Verdict(any(theirs for theirs, _ in answers), are_alike)

    def _hand_over(
        self, second: SecondRun, bad: NonFiniteValues, operands: Sequence[Tensor], is_scaled: bool
    ) -> None:
        """Give the program's own gradients their origins, or else a finding that has none."""
        untraced = self._context.check(NonFinite).untraced
        harm, passes = self._harm, self._noter.notes.passes
        origins = untraced.adopt_origins(second.twins, [*(x.grad for x in bad.leaves), *operands])
        if origins or not passes or (harm.explanation is not None and not bad.leaves):
            return
        self._collector.clues.reason_not_replayable = second.reason_not_replayable or _NOT_BACK
        if bad.leaves and not self._is_ours_to_report(second, bad):
            untraced.follow_received(bad.leaves, passes[-1].note.site)
            return
        kind = Kind.NAN_FORWARD if bad.has_bad_loss else Kind.NAN_GRADIENT
        victim = "the loss" if bad.has_bad_loss else "a gradient"
        if second.compiled_calls and not second.reason_not_replayable:
            diagnosis = self._blame_compiled_code(kind, victim, second)
        else:
            diagnosis = harm.describe(kind, victim, passes[-1].note.site, passes[0].number)
        if bad.leaves and not is_scaled:
            untraced.follow_unexplained(bad.leaves, diagnosis)
        else:
            harm.warn(diagnosis)

    def _blame_compiled_code(self, kind: Kind, victim: str, second: SecondRun) -> Diagnosis:
        """The second run was finite, and in it the step's compiled code ran eagerly."""
        site, doubt = second.compiled_calls[0], ""
        if others := sorted({each.name for each in second.compiled_calls} - {site.name}):
            doubt = f"it also calls the compiled {listed(others)}"
        elif second.compiled_code_draws:
            doubt = "it draws random numbers, which may differ"
        site.is_only_compiled_wrong = not doubt
        site.doubt = f"run again eagerly, the step gave finite values, but {doubt}"
        return self._harm.diagnose(
            kind,
            f"a NaN or inf reached {victim} in a step that calls the compiled `{site.name}`",
            site,
            "the step is finite where this runs eagerly",
            uncertain=not site.is_only_compiled_wrong,
        )

    def _is_ours_to_report(self, second: SecondRun, bad: NonFiniteValues) -> bool:
        """One rank is enough to say that the origin was not seen. It should have the bad loss."""
        ranks, collector = self._harm.ranks(), self._collector
        if ranks is None:
            return True
        if not (bad.has_bad_loss or second.has_stopped):
            return False  # It may have come from another rank.
        topic = f"{collector.serial}/unseen in step {collector.step_count + 1}"
        return not ranks.share_a_model or ranks.claim(topic, 0.0 if bad.has_bad_loss else 1.0)


def is_beyond_overflow(step: OptimizerEvent) -> bool:
    """Overflows are how a loss scaler finds its scale, but it never needs one below 1."""
    record = step.record
    return record.loss_scale is None or record.has_bad_loss or record.loss_scale < 1
