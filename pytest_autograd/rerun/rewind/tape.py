"""Keeps what the last few steps began with: random state, buffers and batches."""

import contextlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from autograd_diagnosis.trace.containers import cloned, rebuilt
from autograd_diagnosis.trace.engine import Engine, Tensor
from autograd_diagnosis.trace.random_state import RandomState, RandomStreams
from pytest_autograd.rerun.rewind.models import Buffers, Models

MAX_BATCHES = 1024  # For one step.
MAX_BYTES = 2**30
_STEPS_AHEAD = 2  # A loop may fetch a batch this many steps before it uses it.
_MAX_LOADERS = 256


@dataclass
class Fetch:
    """One batch, as a loader gave it."""

    loader: str
    batch: Any
    indices: Sequence[int]
    random: RandomState  # From just after it was loaded, as loading may draw numbers too.


@dataclass
class StepInputs:
    """All that is needed to run one step again, other than the weights."""

    random: RandomState
    buffers: Buffers
    passes: int  # How many backward passes came before it.
    fetches: list[Fetch] = field(default_factory=list)
    optimizer: int = -1  # The position of the one whose step ended it.
    size: int = 0  # Of its batches, in bytes.
    flaw: str = ""  # Why its batches are not all as they were.


class Tape:
    """The batches are the loop's own tensors, unless the loop is seen to write to them."""

    def __init__(self, engine: Engine, streams: RandomStreams, models: Models) -> None:
        self._engine = engine
        self._streams = streams
        self._models = models
        self.current = StepInputs(streams.read(), {}, 0)
        self.earlier: deque[StepInputs] = deque()
        self._versions: list[tuple[Tensor, int | None]] = []
        self._copies_batches = False
        self._passes_at_fetch: dict[str, int] = {}  # By loader, within one run through it.
        self._training: set[str] = set()
        self._evaluating: set[str] = set()

    def add(self, loader: str, batch: Any, indices: Sequence[int], passes: int) -> None:
        self._note_use(loader, passes)
        take = self.current
        if loader in self._evaluating or not self._engine.is_grad_enabled():
            return
        if len(take.fetches) >= MAX_BATCHES or take.size > MAX_BYTES:
            take.flaw = "its batches were too many to keep"
            return
        kept = rebuilt(batch, self._engine.tensor_type, self._keep)
        take.fetches.append(Fetch(loader, kept, indices, self._streams.read()))

    def loader_ended(self, loader: str, passes: int) -> None:
        """A loader that is read to its end without a backward pass only evaluates."""
        self._note_use(loader, passes)
        del self._passes_at_fetch[loader]
        if self._training and loader not in self._training:
            self._evaluating.add(loader)
            take = self.current
            take.fetches = [each for each in take.fetches if each.loader != loader]
            take.size, take.flaw = 0, ""
            self._versions.clear()

    def up_to_this_step(self) -> list[StepInputs]:
        """Return all takes. The last is that of the step which has begun."""
        self._check_batches()
        self.current.optimizer = self._models.position
        return [*self.earlier, self.current]

    def up_to_unfinished_step(self) -> list[StepInputs]:
        """The step that was to come is taken to be that of the optimizer whose turn it was."""
        self._check_batches()
        count = self._models.optimizer_count
        has_turned = 0 < count <= len(self.earlier)
        self.current.optimizer = self.earlier[-count].optimizer if has_turned else 0
        return [*self.earlier, self.current]

    def step_ended(self, passes: int) -> None:
        if self._versions:
            self._check_batches()
            self._versions.clear()
        self.current.optimizer, count = self._models.position, self._models.optimizer_count
        self.earlier.append(self.current)
        # With several optimizers, one of them may step a few times for each step of another.
        limit = _STEPS_AHEAD if count == 1 else 2 * _STEPS_AHEAD * count
        while len(self.earlier) > limit:
            self.earlier.popleft()
        self.current = StepInputs(self._streams.read(), self._models.copy_buffers(), passes)

    def _check_batches(self) -> None:
        if any(self._engine.version(tensor) != was for tensor, was in self._versions):
            self._copies_batches = True
            self.current.flaw = "the loop had written to its batch"

    def _keep(self, tensor: Tensor) -> Tensor:
        self.current.size += tensor.numel() * tensor.element_size()
        if self._copies_batches:
            return cloned(tensor)
        self._versions.append((tensor, self._engine.version(tensor)))
        return tensor

    def _note_use(self, loader: str, passes: int) -> None:
        if len(self._passes_at_fetch) + len(self._training) + len(self._evaluating) > _MAX_LOADERS:
            self._passes_at_fetch, self._training, self._evaluating = {}, set(), set()
        if self._passes_at_fetch.get(loader, passes) != passes:
            self._training.add(loader)
            self._evaluating.discard(loader)
        if self._engine.is_grad_enabled() or loader not in self._passes_at_fetch:
            self._passes_at_fetch[loader] = passes


def loader_name(dataset: Any, sampler: Any) -> str:
    """Return a name that is the same in the next epoch's loader, and in another process."""
    size = None
    if hasattr(type(dataset), "__getitem__"):
        with contextlib.suppress(Exception):  # A data set need not know its length.
            size = len(dataset)
    order = type(getattr(sampler, "sampler", sampler)).__name__
    return f"{type(dataset).__name__} of {size}, {order}"
