"""Gives a loop the steps of a tape again."""

from collections import deque
from collections.abc import Sequence

from autograd_diagnosis.trace.random_state import RandomStreams
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.tape import Fetch, StepInputs


class Playback:
    """Plays the takes in an order that brings the bad step back, however the loop fetches.

    First comes one turn of the loop: all takes since the same optimizer's last step. A loop that
    fetches ahead uses other batches than it gets in a step, so then all takes come in their order,
    and the bad one once more, for the batch that the loop still has in hand.
    """

    def __init__(self, takes: Sequence[StepInputs], streams: RandomStreams, models: Models) -> None:
        """The last of `takes` is the bad step's."""
        self.bad = takes[-1]
        self._streams = streams
        self._models = models
        same = [i for i, take in enumerate(takes[:-1]) if take.optimizer == self.bad.optimizer]
        turn = list(takes[same[-1] + 1 :] if same else takes)
        whole_turns = list(takes[same[0] + 1 :] if len(turn) > 1 and same else takes)
        has_batches = any(take.fetches for take in takes)
        self._waiting = deque([*turn, *(whole_turns if has_batches else ()), *turn])
        self._batches: list[Fetch] = []
        self.played = 0

    @property
    def is_at_last_take(self) -> bool:
        return not self._waiting

    def advance(self) -> None:
        """Put the program where it was when the next take began."""
        take = self._waiting.popleft()
        self.played += 1
        self._streams.restore(take.random)
        self._models.restore_buffers(take.buffers)
        self._batches = list(take.fetches)

    def next_batch(self, loader: str) -> Fetch | None:
        """Return None once the take has no more batches from this loader."""
        for position, fetch in enumerate(self._batches):
            if fetch.loader == loader:
                del self._batches[position]
                self._streams.restore(fetch.random)
                return fetch
        return None
