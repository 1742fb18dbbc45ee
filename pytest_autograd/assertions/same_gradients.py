"""`assert_same_gradients`."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from autograd_diagnosis.compare.comparison import compare
from autograd_diagnosis.compare.recording import Recorded
from autograd_diagnosis.explain.mismatch import diagnose_difference
from autograd_diagnosis.recorders.first_steps.recorder import FirstSteps
from autograd_diagnosis.trace.collector import Listener
from pytest_autograd.assertions.assertion import Assertion

__tracebackhide__ = True


def assert_same_gradients(
    expected: Callable[[], Any], actual: Callable[[], Any], *, rtol: float | None = None
) -> None:
    """Assert that two functions give the same gradients, or else name the line where they part.

    Each takes no argument, and calls backward or returns a loss. Both start from the same random
    state and from no gradients, and what they change is put back. Their weights may be the same
    objects or equal copies. `rtol` replaces the tolerance that follows from each tensor's dtype.
    """
    if rtol is not None and not (isinstance(rtol, int | float) and 0 <= rtol < math.inf):
        raise ValueError(f"rtol must be a number that is at least 0, not {rtol!r}")
    for name, function in ("expected", expected), ("actual", actual):
        if not callable(function):
            kind = type(function).__name__
            raise TypeError(f"`{name}` must be a function that takes no argument, not a {kind}")
    assertion = Assertion()
    first, second = _record(assertion, expected, "expected"), _record(assertion, actual, "actual")
    weights = [*first.run.steps[0].weights, *second.run.steps[0].weights]
    if all(each.gradient is None for each in weights):
        raise ValueError("neither function gives a gradient, so there is nothing to compare")
    shared = first.weights.keys() & second.weights.keys()
    same_objects = {second.weights[leaf]: first.weights[leaf] for leaf in shared}
    outcome = compare(
        first.run, second.run, rtol=rtol, only_gradients=True, same_objects=same_objects
    )
    if outcome.obstacle:
        raise ValueError(f"the step cannot be compared: {outcome.obstacle}")
    if outcome.difference is not None:
        outcome.difference.step = 0
        assertion.fail(diagnose_difference(outcome.difference, first.run, second, assertion.spans))


class _OneStep(FirstSteps):
    is_one_step = True


class _Keeper(Listener):
    """Keeps what the engines have recorded."""

    def __init__(self) -> None:
        self.runs: list[Recorded] = []

    def recorded(self, recorded: Recorded) -> None:
        self.runs.append(recorded)


def _record(assertion: Assertion, function: Callable[[], Any], name: str) -> Recorded:
    keeper = _Keeper()
    with ExitStack() as stack:
        recorders = []
        for adapter in assertion.adapters:  # Only its ops will tell which engine a function uses.
            block = assertion.on_the_side(adapter, [_OneStep], [function], runs_eagerly=False)
            stack.enter_context(block).listener = keeper
            recorders.append(adapter.trace.dispatch.context.check(_OneStep))
        loss = function()
        if not any(each.has_passes for each in recorders):
            _run_backward(recorders, loss, name)
    if not keeper.runs:
        raise ValueError(f"`{name}` gives no gradient: it ran no backward pass")
    return keeper.runs[0]


def _run_backward(recorders: list[_OneStep], loss: Any, name: str) -> None:
    recorder = next((each for each in recorders if isinstance(loss, each.engine.tensor_type)), None)
    if recorder is None:
        kind = "None" if loss is None else f"a {type(loss).__name__}"
        raise TypeError(f"`{name}` must call backward or return a loss, but it returned {kind}")
    if loss.numel() != 1:
        raise ValueError(f"`{name}` must return one number, not a tensor of {list(loss.shape)}")
    if loss.requires_grad:
        loss.backward()
    else:  # The comparison will name the cut.
        recorder.context.adapter.trace.guarded(recorder.add_loss_without_graph, loss)
