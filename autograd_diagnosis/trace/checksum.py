"""Checksums of values, which show whether something has written them."""

from collections.abc import Sequence

import numpy as np
import xxhash

from autograd_diagnosis.trace.engine import Array, Tensor
from autograd_diagnosis.trace.state import TraceState

_MAX_BATCH_ELEMENTS = 4_000_000  # To be read together, tensors are first copied on their device.


def checksum(values: Array) -> int:
    """Equal values have equal checksums, however they lie in memory."""
    return xxhash.xxh3_64_intdigest(values.ravel().view(np.uint8).data)


def memory_order(values: Array) -> list[int]:
    """Return the order of axes in which a transposed array needs no copy for its checksum."""
    return sorted(range(values.ndim), key=lambda axis: -values.strides[axis])


def checksums(state: TraceState, tensors: Sequence[Tensor]) -> list[int]:
    """Return a checksum for each tensor, with few waits for their device."""
    batches: list[list[Tensor]] = []
    room = 0
    for tensor in tensors:
        if tensor.numel() >= room:
            batches.append([])
            room = _MAX_BATCH_ELEMENTS
        batches[-1].append(tensor)
        room -= tensor.numel()
    found = []
    for batch in batches:
        space = state.workspace(batch)
        found += [checksum(each) for each in space.read([space.values(x) for x in batch])]
    return found
