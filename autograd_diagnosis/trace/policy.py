"""Decides how closely a run is watched. Replay, rewind and `--from-step` are policies."""

from collections.abc import Callable
from typing import Any

from autograd_diagnosis.trace.events import Fetch, OptimizerEvent


class Policy:
    """Changes the level as a run goes on. This one never does.

    Unlike a check, a policy is called outside the trace's own work. So it may call
    `Adapter.set_level`, run a part of the program, or raise to end the program.
    """

    def backward_ended(self) -> None:
        """An outermost backward pass has returned or raised."""

    def step_started(self, optimizer: Any) -> None:
        """A step begins. Its closure, if it has one, has not run yet."""

    def step_due(self, step: OptimizerEvent, closure: Callable[[], Any] | None) -> None:
        """The gradients are ready, and no weight has changed. This follows each closure call."""

    def step_ended(self, step: OptimizerEvent) -> None:
        """A step has ended, or a loss scaler has skipped it."""

    def next_batch(self, fetch: Fetch, load: Callable[[], None]) -> None:
        """Fill `fetch` with the batch that the program gets. `load` gives it the loader's own."""
        load()

    def compiled_call(self) -> None:
        """Compiled code is about to run."""

    def program_ended(self, error: BaseException | None) -> None:
        """The program has ended, perhaps with `error`. The checks hear of that afterwards."""
