"""Decides how closely a run is watched. Replay, rewind and `--from-step` are policies."""

from collections.abc import Callable, Sequence
from typing import Any

from autograd_diagnosis.trace.events import Fetch, OptimizerEvent

Finish = Callable[[Any], None]  # It is given the result of a call.


class Policy:
    """Changes the level as a run goes on. This one never does.

    Unlike a check, a policy is called outside the trace's own work. So it may call
    `Adapter.set_level`, run a part of the program, or raise to end the program.
    """

    # At the level of steps, a policy may ask for the calls that are inside no other.
    wants_outer_calls = False  # Those of modules, custom Functions and compiled code.
    wants_outer_ops = False  # After changing this, call `Adapter.wanted_ops_changed`.

    def outer_call(
        self, op: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Finish | None:
        """Such a call begins. `op` is "" unless it is an op. Return what to call at its end."""
        return None

    def before_clearing(self) -> None:
        """A `zero_grad` is about to run. The checks hear of it afterwards."""

    def backward_ended(self) -> None:
        """An outermost backward pass has returned or raised."""

    def step_started(self, optimizer: Any) -> None:
        """A step begins. Its closure, if it has one, has not run yet."""

    def step_due(self, step: OptimizerEvent) -> None:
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
