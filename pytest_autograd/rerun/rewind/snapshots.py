"""`--snapshot`: keeps what the last few steps began with, and saves it at a bad one."""

import contextlib
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.explain.onset import explain_onset
from autograd_diagnosis.trace.containers import cloned, rebuilt
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Backward, Fetch, ModuleCall, OptimizerEvent
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.random_state import RandomState
from pytest_autograd.rerun.rewind.harm import Harm
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.noter import Noter
from pytest_autograd.rerun.rewind.notes import MAX_BYTES
from pytest_autograd.rerun.rewind.packing import PackingError, pack
from pytest_autograd.rerun.rewind.snapshot_file import file_of_rank, write_snapshot

_MAX_BATCHES = 256  # For one step.
_STEPS_AHEAD = 2  # A loop may fetch a batch this many steps before it uses it.


@dataclass
class StepInputs:
    """All that a loop needs to take one step again, other than the weights."""

    random: RandomState
    buffers: dict[str, Tensor]
    passes: int  # How many backward passes came before it.
    # Each has a `loader`, a `batch`, its `indices`, and the `random` state from just after it.
    fetches: list[dict[str, Any]] = field(default_factory=list)
    optimizer: int = -1  # The position of the one whose step ended it.
    size: int = 0  # Of its batches, in bytes.
    reason_not_replayable: str = ""


class Snapshots(Recorder):
    """It keeps copies of the batches, as a loop may write to them."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._streams, self._models = context.check(Noter).streams, Models(self.state)
        self._steps = deque([StepInputs(self._streams.read(), {}, 0)])  # The last is under way.
        self._scaler: Any = None
        self._unused: dict[str, Any] | None = None  # No pass has followed this fetch yet.
        self._is_evaluated = False  # The latest module call after it made no graph.

    def batch_fetched(self, fetch: Fetch) -> None:
        step, loader = self._steps[-1], loader_name(fetch)
        if self._is_evaluated and self._unused is not None:
            step.fetches = [each for each in step.fetches if each is not self._unused]
        self._unused, self._is_evaluated = None, False
        step.size = step.size if step.fetches else 0
        if len(step.fetches) >= _MAX_BATCHES or step.size > MAX_BYTES:
            step.fetches, step.reason_not_replayable = [], "its batches were too many to keep"
        if self.engine.is_grad_enabled() and not self.state.extras.is_capturing():
            batch = rebuilt(fetch.batch, self.engine.tensor_type, self._copy)
            self._unused = {"loader": loader, "batch": batch, "indices": fetch.indices}
            self._unused["random"] = self._streams.read()
            step.fetches.append(self._unused)

    def module_called(self, call: ModuleCall) -> None:
        self._is_evaluated = not self.engine.is_grad_enabled()

    def backward_started(self, backward: Backward) -> None:
        self._unused = None

    def before_step(self, step: OptimizerEvent) -> None:
        if not self._models.optimizers:
            self._streams.find_generators(self.spans.is_user_code)
        self._steps[-1].optimizer, self._scaler = self._models.register(step.optimizer), step.scaler

    def after_step(self, step: OptimizerEvent) -> None:
        if self.state.extras.is_capturing():
            return
        buffers, count = self._models.copy_buffers(), len(self._models.optimizers)
        self._steps.append(StepInputs(self._streams.read(), buffers, self.collector.backward_count))
        # With several optimizers, one of them may step a few times for each step of another.
        while len(self._steps) > 1 + (_STEPS_AHEAD if count == 1 else 2 * _STEPS_AHEAD * count):
            self._steps.popleft()

    def step_skipped(self, step: OptimizerEvent) -> None:
        self.before_step(step)

    def after_scaled_step(self, step: OptimizerEvent) -> None:
        if self._steps[-1].optimizer >= 0:  # It was skipped.
            self.after_step(step)

    def save(self) -> None:
        """A failure becomes a remark, as the finding matters more. An error's snapshot stays."""
        collector, extras, steps = self.collector, self.state.extras, self._steps
        count = len(self._models.optimizers)
        if not count or self.context.check(Harm).error is not None:
            return
        if steps[-1].optimizer < 0:  # The program has failed, so take the one whose turn it was.
            steps[-1].optimizer = steps[-1 - count].optimizer if count < len(steps) else 0
        ranks, number = extras.ranks(), collector.step_count + 1
        file = file_of_rank(str(collector.settings.snapshot), ranks.own if ranks else None)
        try:
            contents = self._contents(number)
            write_snapshot(file, contents, extras.api)
        except (OSError, PackingError, RuntimeError) as error:
            remark = f"cannot write the snapshot {file}: {getattr(error, 'strerror', 0) or error}"
        else:
            reason = contents["takes"][-1]["flaw"]
            remark = f"the state before step {number} is in {file}{reason and ', but '}{reason}"
            remark += "; --resume starts from it"
            collector.remarks = {x: None for x in collector.remarks if f" is in {file}" not in x}
        collector.remarks[remark] = None

    def _copy(self, tensor: Tensor) -> Tensor:
        self._steps[-1].size += tensor.numel() * tensor.element_size()
        return cloned(tensor)

    def _contents(self, number: int) -> dict[str, Any]:
        """The weights are not copied: the file is written straight from them."""
        api, models, onset = self.state.extras.api, self._models, explain_onset(self.collector)
        # The bad step has written to the buffers. Those of the first step were never seen before.
        others = {**models.other_tensors(), **self._steps[-1].buffers} if number > 1 else {}
        optimizers = [
            {"class": type(each).__name__, "state": each.state_dict()["state"]}
            for each in models.optimizers
        ]
        return {
            "engine": api.__name__,
            "step": number,
            "weights": pack(models.weights(), api),
            "others": pack(others, api),
            "optimizers": pack(optimizers, api),
            "scaler": None if self._scaler is None else pack(self._scaler.state_dict(), api),
            "takes": [_packed(each, api) for each in self._steps],
            "onset": {"notes": list(onset.notes), "help": onset.help},
        }


def _packed(step: StepInputs, api: Any) -> Any:
    """In the file, the steps are "takes", and the reason why one cannot run again is its "flaw"."""
    fields = dict(vars(step))
    fields["flaw"] = fields.pop("reason_not_replayable")
    try:
        return pack(fields, api)
    except PackingError as error:
        reason = f"its batches are not in the snapshot, as {error}"
        return pack({**fields, "fetches": [], "flaw": reason}, api)


def loader_name(fetch: Fetch) -> str:
    """Return a name that is the same in the next epoch's loader, and in another process."""
    size = None
    if hasattr(type(fetch.dataset), "__getitem__"):
        with contextlib.suppress(Exception):  # A data set need not know its length.
            size = len(fetch.dataset)
    order = type(getattr(fetch.sampler, "sampler", fetch.sampler)).__name__
    return f"{type(fetch.dataset).__name__} of {size}, {order}"
