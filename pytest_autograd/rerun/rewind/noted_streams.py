"""Reads the random streams for notes, and spares those that a program does not draw from."""

import pickle

from autograd_diagnosis.trace.random_state import RandomState, RandomStreams

_SLOW_TO_READ = "random", "numpy"  # Together they take longer than a small module's call.
_READS_BETWEEN_CHECKS = 256


class NotedStreams:
    """A stream that stands still is looked at only now and then. Once it moves, it always is."""

    def __init__(self, streams: RandomStreams) -> None:
        self._streams = streams
        self._still: RandomState | None = None
        self._reads = 0

    def check(self) -> None:
        """Find out which streams have stood still since the first call of this."""
        state, still = self._streams.read(), self._still
        self._still = {
            name: state[name]
            for name in (_SLOW_TO_READ if still is None else still)
            if still is None or pickle.dumps(still[name]) == pickle.dumps(state[name])
        }

    def read(self) -> RandomState:
        """Use this only to run a call again, and never to put the program's streams back."""
        if not self._reads % _READS_BETWEEN_CHECKS:
            self.check()
        self._reads += 1
        return self._streams.read(known=self._still)
