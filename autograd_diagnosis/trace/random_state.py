"""Reads and sets the random streams, so that code can run again without the program noticing."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_diagnosis.source.sites import live_frames, variables_of
from autograd_diagnosis.trace.engine import Extras

# The state of each stream, by its name. It is plain data, and snapshots store it with these names.
RandomState = dict[str, Any]

_MAX_GENERATORS = 6


class RandomStreams:
    """The streams of `random`, of NumPy and of some engines, and the program's own generators."""

    def __init__(self, *engines: Extras) -> None:
        self._engines: dict[str, Extras] = {}
        self._generators: dict[str, Any] = {}
        for engine in engines:
            self.add_engine(engine)

    def add_engine(self, engine: Extras) -> None:
        name = f"engine {len(self._engines) + 1}" if self._engines else "engine"
        self._engines[name] = engine

    def find_generators(self, is_user_code: Callable[[str], bool]) -> None:
        """Add the generators that are variables of the user's running functions or their files."""
        for frame in live_frames(sys._getframe(1)):
            if not is_user_code(frame.f_code.co_filename):
                continue
            for name, value in {**frame.f_globals, **variables_of(frame)}.items():
                has_state = any(is_generator(value, each) for each in self._engines.values())
                if has_state and len(self._generators) < _MAX_GENERATORS:
                    self._generators.setdefault(f"{name}: {type(value).__name__}", value)

    def read(self, known: RandomState | None = None) -> RandomState:
        """Return the state of all streams. This draws from none, and starts no device.

        Where `known` has the state of `random` or of NumPy, that is not read again.
        """
        state = dict(known or {})
        if "random" not in state:
            state["random"] = random.getstate()
        if "numpy" not in state:
            state["numpy"] = np.random.get_state(legacy=False)
        for name, engine in self._engines.items():
            state[name] = engine.random_state()
        for name, generator in self._generators.items():
            state[name] = state_of(generator)
        return state

    def restore(self, state: RandomState) -> None:
        """Set the streams that `state` covers. One that was added since stays as it is."""
        random.setstate(state["random"])
        np.random.set_state(state["numpy"])
        for name in self._engines.keys() & state.keys():
            self._engines[name].set_random_state(state[name])
        for name in self._generators.keys() & state.keys():
            set_state(self._generators[name], state[name])


def is_generator(value: object, engine: Extras) -> bool:
    """Say whether `value` is a random generator whose state can be read and set."""
    kinds = [random.Random, np.random.Generator, np.random.RandomState]
    kinds += [] if engine.api is None else [engine.api.Generator]
    kind = type(value)
    return issubclass(kind, tuple(kinds)) and not issubclass(kind, random.SystemRandom)


def state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state()


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)
