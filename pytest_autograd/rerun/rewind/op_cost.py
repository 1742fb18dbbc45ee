"""Finds out when the ops outside modules are too many and too small to be worth noting."""

import time

MAX_OPS = 200  # With more in a step, their notes may cost a tenth of it at most.
MODULES_ALONE = (
    f"a step has over {MAX_OPS} ops outside modules, so only the calls of modules were noted"
)
_SECONDS_TO_REPORT_AN_OP = 4e-6  # What an adapter spends before we can start a clock.
_COSTLY_STEPS = 3  # In a row. A single one may have had an evaluation in it.


class OpCost:
    """Compares the time that the notes of ops take with that of the whole step."""

    def __init__(self) -> None:
        self.is_too_high = False  # Once it is, it stays so.
        self._ops = self._costly_steps = 0
        self._seconds = self._step_began_at = 0.0

    def op_noted(self, began_at: float) -> None:
        self._ops += 1
        self._seconds += time.perf_counter() - began_at + _SECONDS_TO_REPORT_AN_OP

    def step_ended(self) -> None:
        ended_at = time.perf_counter()
        is_costly = self._ops > MAX_OPS and self._seconds > (ended_at - self._step_began_at) / 10
        self._costly_steps = self._costly_steps + 1 if is_costly else 0
        self.is_too_high |= self._costly_steps >= _COSTLY_STEPS
        self._ops, self._seconds, self._step_began_at = 0, 0.0, ended_at
