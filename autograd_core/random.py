"""Random streams. A seed gives the numbers that it gives in PyTorch on the CPU, up to rounding."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from autograd_core.autograd.state import state
from autograd_core.devices import Device, check_device
from autograd_core.dtypes import (
    FLOAT64,
    HALF_TYPES,
    NumpyType,
    working_type,
)
from autograd_core.memory import Array
from autograd_core.tensor_base import wrap

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor

# From this many samples on, PyTorch draws normal ones in blocks of this size.
_BLOCK = 16


class Generator:
    """A Mersenne twister, and the ways in which PyTorch turns its words into samples."""

    def __init__(self, device: Device = "cpu") -> None:
        check_device(device)
        self.manual_seed(67280421310721)

    def manual_seed(self, seed: int) -> Self:
        self._seed = int(seed) % 2**64
        self._twister: np.random.RandomState | None = None
        self._spare_normal: float | None = None
        return self

    def seed(self) -> int:
        return self.manual_seed(int.from_bytes(os.urandom(8)))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        _, words, position, *_ = cast("tuple[Any, ...]", self._source().get_state())
        spare = math.nan if self._spare_normal is None else self._spare_normal
        values = [*words, position, *divmod(self._seed, 2**32), spare]
        return wrap(np.array(values, FLOAT64).view(np.uint8))

    def set_state(self, new_state: Tensor) -> Self:
        *words, position, high, low, spare = new_state._array.view(FLOAT64).tolist()
        self._source().set_state(("MT19937", np.array(words, np.uint32), int(position), 0, 0.0))
        self._seed = int(high) * 2**32 + int(low)
        self._spare_normal = None if math.isnan(spare) else spare
        return self

    def words(self, count: int, wide: bool = False) -> Array:
        """Random integers of 32 bits, or of 64 where `wide`."""
        if state.refuses_randomness:
            raise RuntimeError(
                "vmap: called random operation while in randomness error mode. Please either use "
                "the 'same' or 'different' randomness flags on vmap or perform the randomness "
                "operation out of vmap"
            )
        drawn = self._source().randint(0, 2**32, count * (1 + wide), np.uint32).astype(np.uint64)
        return drawn[::2] << np.uint64(32) | drawn[1::2] if wide else drawn

    def uniform(self, count: int, dtype: NumpyType) -> Array:
        scale = 2**53 if dtype == FLOAT64 else 2**24
        samples = np.asarray(self.words(count, dtype == FLOAT64) % np.uint64(scale) / scale, dtype)
        # Half precision can round up to 1, which is outside the range.
        return (
            np.where(samples == 1, np.zeros_like(samples), samples)
            if dtype in HALF_TYPES
            else samples
        )

    def normal(self, count: int, dtype: NumpyType) -> Array:
        if count < _BLOCK:
            return np.array([self._one_normal() for _ in range(count)], dtype)
        samples = self.uniform(count, working_type(dtype))
        whole = count - count % _BLOCK
        samples[:whole] = _box_muller(samples[:whole])
        if whole < count:
            samples[-_BLOCK:] = _box_muller(self.uniform(_BLOCK, samples.dtype))
        return samples.astype(dtype, copy=False)

    def gamma(self, shape: float) -> float:
        """One sample with the rate 1, by Marsaglia and Tsang's method of rejection."""
        if not 0 < shape < math.inf:
            return shape if shape >= 0 else math.nan
        if shape < 1:
            shrinkage = math.pow(1 - self._one_uniform(), 1 / shape)
            return shrinkage * self.gamma(shape + 1)
        offset = shape - 1 / 3
        while True:
            normal = self._one_normal()
            cube = (1 + normal / math.sqrt(9 * offset)) ** 3
            if cube > 0:
                bound = normal**2 / 2 + offset * (1 - cube + math.log(cube))
                if math.log1p(-self._one_uniform()) < bound:
                    return offset * cube

    def _one_uniform(self) -> float:
        return float(self.uniform(1, FLOAT64)[0])

    def _one_normal(self) -> float:
        sample, self._spare_normal = self._spare_normal, None
        if sample is None:
            turn, distance = self.uniform(2, FLOAT64).tolist()
            radius, angle = math.sqrt(-2 * math.log1p(-distance)), 2 * math.pi * turn
            sample, self._spare_normal = radius * math.cos(angle), radius * math.sin(angle)
        return sample

    def _source(self) -> np.random.RandomState:
        # Made late, since importing `numpy.random` takes a while.
        if self._twister is None:
            self._twister = np.random.RandomState(self._seed % 2**32)
        return self._twister


def _box_muller(uniform: Array) -> Array:
    distance, turn = uniform.reshape(-1, 2, _BLOCK // 2).swapaxes(0, 1)
    radius, angle = np.sqrt(-2 * np.log(1 - distance)), 2 * math.pi * turn
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).reshape(-1)


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    return default_generator.manual_seed(seed)


def seed() -> int:
    return default_generator.seed()


def initial_seed() -> int:
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(devices: Sequence[Device] | None = None, enabled: bool = True) -> Iterator[None]:
    """Put the stream back afterwards to where it was before the block."""
    for device in devices or ():
        check_device(device)
    earlier = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(earlier)
