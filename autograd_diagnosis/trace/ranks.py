"""Lets the ranks of a distributed run decide together.

They talk through the store that they met at. A collective would hang, or pair up with one of the
program's, if some rank had not seen the same.
"""

import itertools
import json
import time
from dataclasses import dataclass
from typing import Any

SECONDS_TO_WAIT = 60.0
_rounds = itertools.count()  # It outlives a `watch()` block, as the store does.


@dataclass(frozen=True)
class Ranks:
    """The processes that train one model."""

    own: int
    members: tuple[int, ...]
    store: Any
    share_gradients: bool  # A gradient that is not finite on one of them is so on all.

    def exchange(self, value: Any) -> list[Any] | None:
        """Return each rank's value, or None if some rank has not given one in time."""
        prefix = f"pytest_autograd/rewind/{next(_rounds)}"
        try:
            self.store.set(f"{prefix}/{self.own}", json.dumps(value))
            keys = [f"{prefix}/{rank}" for rank in self.members]
            if not self._wait_for(keys):
                return None
            values = [json.loads(self.store.get(key)) for key in keys]
        except RuntimeError:  # The rank that serves the store has ended.
            return None
        self._wait_for_readers(prefix)
        return values

    def claim(self, topic: str, after_seconds: float = 0.0) -> bool:
        """Say whether this rank is the first to claim `topic`. Others get a head start."""
        key = f"pytest_autograd/claim/{topic}"
        try:
            self._wait_for([key], after_seconds)
            first = self.store.compare_set(key, "", str(self.own))
            return int(first or self.own) == self.own
        except RuntimeError:  # The rank that serves the store has ended.
            return True

    def _wait_for(self, keys: list[str], seconds: float | None = None) -> bool:
        deadline = time.monotonic() + (SECONDS_TO_WAIT if seconds is None else seconds)
        while not self.store.check(keys):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
        return True

    def _wait_for_readers(self, prefix: str) -> None:
        """Rank 0 may serve the store, so it must not end before the others have read from it."""
        try:
            self.store.set(f"{prefix}/read/{self.own}", "")
            if self.own == 0:
                self._wait_for([f"{prefix}/read/{rank}" for rank in self.members])
        except RuntimeError:
            return
