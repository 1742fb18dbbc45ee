"""`--resume`: loads a snapshot into a running script, and gives its loop the saved batches."""

import copy
from collections import deque
from collections.abc import Callable
from typing import Any

from autograd_diagnosis.history.clues import Account
from autograd_diagnosis.trace.containers import cloned, rebuilt
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Fetch, OptimizerEvent
from autograd_diagnosis.trace.levels import Level
from pytest_autograd.rerun.rewind.bad_steps import is_beyond_overflow
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.packing import PackingError, unpack
from pytest_autograd.rerun.rewind.rewinder import Rewinder
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError, file_of_rank, read_snapshot
from pytest_autograd.rerun.rewind.snapshots import loader_name

__tracebackhide__ = True

_MAX_STEPS_BEFORE_LOADING = 50


class Resumer(Rewinder):
    """Traces the whole run. A script shows its optimizers and its model only by stepping."""

    def start(self) -> None:
        super().start()
        self._trace_errors()  # The warnings would take the loading for a fault.
        self._models = Models(self._state)
        self._saved: dict[str, Any] = {}
        self._waiting: deque[dict[str, Any]] | None = None  # The saved steps still to be played.
        self._fetches: list[dict[str, Any]] = []
        self._is_over = False

    def next_batch(self, fetch: Fetch, load: Callable[[], None]) -> None:
        loader = loader_name(fetch) if self._fetches else ""
        position = next((i for i, x in enumerate(self._fetches) if x["loader"] == loader), None)
        if position is None:
            return load()
        saved = self._fetches.pop(position)
        self._noter.streams.restore(saved["random"])
        with self._state.engine.unobserved():
            fetch.batch = rebuilt(saved["batch"], self._state.engine.tensor_type, cloned)
        fetch.indices = saved["indices"]
        return None

    def step_ended(self, step: OptimizerEvent) -> None:
        is_bad = bool(self._bad_passes) and is_beyond_overflow(step)
        super().step_ended(step)
        if self._is_over or self._trace.is_in_backward:
            return
        position = self._models.register(step.optimizer)
        if self._harm.has_spoilt_weights() or (self._waiting is not None and is_bad):
            self._finish("")
        elif self._waiting is None:
            self._begin_if_due(position)
        elif not self._waiting:
            reason = self._saved["takes"][-1]["flaw"]
            but = f" (but {reason})" if reason else ""
            self._finish(f"the gradients of step {self._saved['step']} are finite now{but}")
        if self._waiting:
            self._play(self._waiting.popleft(), step.scaler)

    def program_ended(self, error: BaseException | None) -> None:
        super().program_ended(error)
        if not (self._is_over or self.collector.findings) and self.collector.backward_count:
            self.collector.remarks["the program ended before it had run the snapshot's step"] = None

    def _stop_tracing(self) -> None:
        if self._harm.has_spoilt_weights():
            super()._stop_tracing()

    def _finish(self, remark: str) -> None:
        self._is_over, self._saved, self._waiting, self._fetches = True, {}, None, []
        if remark:
            self.collector.remarks[f"{remark}; the run went on from there, traced"] = None
            self.adapter.set_level(self.collector, Level.OPS, self.checks)

    def _begin_if_due(self, position: int) -> None:
        """Begin after a step of the bad step's optimizer, once all optimizers have stepped."""
        ranks, extras = self._state.extras.ranks(), self._state.extras
        self._file = file_of_rank(str(self.collector.settings.resume), ranks.own if ranks else None)
        saved = self._saved = self._saved or read_snapshot(self._file)
        if saved["engine"] != extras.api.__name__:
            raise self._misfit(f"it was trained with {saved['engine']}")
        there, here = len(saved["optimizers"]), len(self._models.optimizers)
        if here < there or position != saved["takes"][-1]["optimizer"]:
            if self.collector.step_count < _MAX_STEPS_BEFORE_LOADING:
                return
            raise self._misfit(f"it has {there} optimizers, and this program {here}")
        self._check_fit(saved["weights"], self._models.weights())
        try:
            steps = unpack(saved["takes"])
        except PackingError as error:
            raise SnapshotError(f"{self._file} belongs to another program: {error}") from None
        # First comes one turn of the loop: all steps since the same optimizer's last. A loop that
        # fetches ahead uses other batches than it gets in a step, so then all steps come in their
        # order, and the bad one once more, for the batch that the loop still has in hand.
        same = [i for i, each in enumerate(steps[:-1]) if each["optimizer"] == position]
        turn = steps[same[-1] + 1 :] if same else steps
        whole_turns = steps[same[0] + 1 :] if len(turn) > 1 and same else steps
        has_batches = any(each["fetches"] for each in steps)
        self._waiting = deque([*turn, *(whole_turns if has_batches else ()), *turn])
        self._noter.streams.find_generators(self.collector.spans.is_user_code)
        onset = saved["onset"]
        self.collector.clues.recalled = Account(tuple(onset["notes"]), onset["help"])

    def _play(self, step: dict[str, Any], scaler: Any) -> None:
        """Load the state from before the bad step. The script keeps its rates, for a fix."""
        collector, saved, models = self.collector, self._saved, self._models
        values = {**saved["others"], **step["buffers"], **saved["weights"]}

        def load() -> None:
            for name, tensor in {**models.other_tensors(), **models.weights()}.items():
                if name in values and values[name].shape == tensor.shape:
                    tensor.data.copy_(values[name])
            for optimizer, kept in zip(
                models.optimizers, unpack(saved["optimizers"]), strict=False
            ):
                if type(optimizer).__name__ == kept["class"]:
                    state = copy.deepcopy(kept["state"])
                    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
            if scaler is not None and saved["scaler"]:
                scaler.load_state_dict(unpack(saved["scaler"]))
            self._noter.streams.restore(step["random"])

        self._trace.guarded(load)
        self._fetches = list(step["fetches"])
        collector.step_count = saved["step"] - 1
        collector.backward_count = saved["takes"][-1]["passes"]
        collector.traced_passes = min(collector.traced_passes, collector.backward_count)

    def _check_fit(self, saved: dict[str, Tensor], weights: dict[str, Tensor]) -> None:
        for name in {**weights, **saved}:
            if name not in saved:
                raise self._misfit(f"it lacks {name}")
            if name not in weights:
                raise self._misfit(f"it has {name}, which this program lacks")
            there, here = list(saved[name].shape), list(weights[name].shape)
            if there != here:
                raise self._misfit(f"{name} has the shape {there} in it, and {here} here")

    def _misfit(self, problem: str) -> SnapshotError:
        return SnapshotError(f"{self._file} belongs to another model: {problem}")
