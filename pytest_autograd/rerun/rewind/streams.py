"""The random streams of a program: the global ones, and the generators in its variables."""

import ctypes
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from autograd_diagnosis.source.sites import live_frames, variables_of
from pytest_autograd.rerun.rewind.loop import Loop

State = dict[str, Any]
_MAX_GENERATORS = 6
_TWISTER_BYTES = 625 * 4  # Its words, and its position among them.


def _memory_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address))


class _PythonStream:
    """The stream of `random`. Its state is slow to read, so that waits for its memory to change."""

    def __init__(self) -> None:
        self._generator = getattr(random, "_inst", None)  # This keeps the memory alive.
        self._memory: memoryview | None = None
        # Only in CPython is an id an address.
        if sys.implementation.name == "cpython" and type(self._generator) is random.Random:
            header, size = object.__basicsize__, random.Random.__mro__[1].__basicsize__
            self._memory = _memory_at(id(self._generator) + header, size - header)
        self._seen = b""
        self._state: Any = None

    def get_state(self) -> Any:
        if self._memory is None:
            return random.getstate()
        seen = self._memory.tobytes()
        # A spare normal sample is kept apart from the twister, and is drawn without moving it.
        if seen != self._seen or self._state[-1] is not None:
            self._seen, self._state = seen, random.getstate()
        return self._state


class _NumpyStream:
    """NumPy's global stream, which is read in the same way."""

    def __init__(self) -> None:
        self._bits = np.random.mtrand.get_bit_generator()  # This keeps the memory alive.
        self._memory: memoryview | None = None
        if type(self._bits) is np.random.MT19937:
            self._memory = _memory_at(self._bits.ctypes.state_address, _TWISTER_BYTES)
        self._seen = b""
        self._state: Any = None

    def get_state(self) -> Any:
        if self._memory is None or np.random.mtrand.get_bit_generator() is not self._bits:
            return np.random.get_state(legacy=False)
        seen = self._memory.tobytes()
        if seen != self._seen or self._state["has_gauss"]:
            self._seen, self._state = seen, np.random.get_state(legacy=False)
        return self._state


class Streams:
    """Reads and sets all of them at once, without drawing from any."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._python, self._numpy = _PythonStream(), _NumpyStream()
        self._generators: dict[str, Any] = {}

    def find_generators(self, is_user_code: Callable[[str], bool]) -> None:
        """Adopt those that the user's running functions and their modules have names for."""
        kinds = random.Random, np.random.Generator, np.random.RandomState, self._loop.api.Generator
        for frame in live_frames(sys._getframe(1)):
            if not is_user_code(frame.f_code.co_filename):
                continue
            for name, value in {**frame.f_globals, **variables_of(frame)}.items():
                kind = type(value)
                has_state = issubclass(kind, kinds) and not issubclass(kind, random.SystemRandom)
                if has_state and len(self._generators) < _MAX_GENERATORS:
                    self._generators.setdefault(f"{name}: {kind.__name__}", value)

    def read(self) -> State:
        state = {
            "engine": self._loop.random_state(),
            "random": self._python.get_state(),
            "numpy": self._numpy.get_state(),
        }
        for name, generator in self._generators.items():
            state[name] = _state_of(generator)
        return state

    def restore(self, state: State) -> None:
        self._loop.set_random_state(state["engine"])
        random.setstate(state["random"])
        np.random.set_state(state["numpy"])
        for name in self._generators.keys() & state.keys():
            _set_state(self._generators[name], state[name])


def _state_of(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)
