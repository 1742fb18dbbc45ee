"""Lets the ranks of a distributed run decide together.

They talk through the store that they met at. A collective would hang, or pair up with one of the
program's, if some rank had not seen the same.
"""

import json
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

_SECONDS_FOR_READERS = 60.0
_rounds: Counter[str] = Counter()  # By topic. It outlives a `watch()` block, as the store does.


@dataclass(frozen=True)
class Ranks:
    """The processes of one run."""

    own: int
    members: tuple[int, ...]
    store: Any
    share_a_model: bool  # They average its gradients, or each has a shard of it.

    def exchange(self, topic: str, value: Any, seconds: float) -> list[Any] | None:
        """Return each rank's value. If one rank does not come in time, all get None."""
        _rounds[topic] += 1
        prefix = f"pytest_autograd/exchange/{topic}/{_rounds[topic]}"
        try:
            self.store.set(f"{prefix}/{self.own}", json.dumps(value))
            keys = [f"{prefix}/{rank}" for rank in self.members]
            outcome = "all came" if self._wait_for(keys, seconds) else "too late"
            if self.store.compare_set(f"{prefix}/outcome", "", outcome) != b"all came":
                return None
            values = [json.loads(self.store.get(key)) for key in keys]
        except RuntimeError:  # The rank that serves the store has ended.
            return None
        self._wait_for_readers(prefix)
        return values

    def first_answer(self, topic: str, value: Any, after_seconds: float = 0.0) -> tuple[int, Any]:
        """Return the first rank that has answered `topic`, with its value.

        This rank answers only once the others have had `after_seconds` to do so.
        """
        key, own = f"pytest_autograd/claim/{topic}", json.dumps([self.own, value])
        try:
            self._wait_for([key], after_seconds)
            rank, first = json.loads(self.store.compare_set(key, "", own) or own)
        except RuntimeError:  # The rank that serves the store has ended.
            return self.own, value
        return rank, first

    def peek(self, topic: str) -> Any:
        """Return the value of the first answer to `topic`, or None. This waits for no rank."""
        key = f"pytest_autograd/claim/{topic}"
        try:
            return json.loads(self.store.get(key))[1] if self.store.check([key]) else None
        except RuntimeError:  # The rank that serves the store has ended.
            return None

    def claim(self, topic: str, after_seconds: float = 0.0) -> bool:
        """Say whether this rank is the first to claim `topic`. Others get a head start."""
        return self.first_answer(topic, None, after_seconds)[0] == self.own

    def _wait_for(self, keys: list[str], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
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
                keys = [f"{prefix}/read/{rank}" for rank in self.members]
                self._wait_for(keys, _SECONDS_FOR_READERS)
        except RuntimeError:
            return
