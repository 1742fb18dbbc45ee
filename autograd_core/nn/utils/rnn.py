"""Batches of sequences of different lengths: padded, or packed for the recurrent layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from autograd_core import dtypes
from autograd_core.ops import factories
from autograd_core.ops.define import op
from autograd_core.ops.joining import cat, stack
from autograd_core.unsupported import missing_from

if TYPE_CHECKING:
    from autograd_core._tensor import Tensor


class PackedSequence(NamedTuple):
    """Time steps one after another, each with the sequences still running, longest first."""

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        return self._replace(data=self.data.to(*args, **kwargs))


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    tensors = list(sequences)
    if not tensors:
        raise RuntimeError("received an empty list of sequences")
    if padding_side not in ("left", "right"):
        raise RuntimeError(
            f"Expected padding_side to be one of left or right, but got {padding_side}."
        )
    longest, padded = max(map(len, tensors)), []
    for tensor in tensors:
        filler = tensor.new_full((longest - len(tensor), *tensor.shape[1:]), padding_value)
        padded.append(cat([tensor, filler] if padding_side == "right" else [filler, tensor]))
    return stack(padded, 0 if batch_first else 1)


@op
def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    steps = input.transpose(0, 1) if batch_first else input
    counts = factories.as_tensor(lengths, dtypes.int64)
    if counts.shape != steps.shape[1:2]:
        raise RuntimeError(
            f"Expected `len(lengths)` to be equal to batch_size, but got {list(counts.shape)} for "
            f"{steps.size(1)}"
        )
    if not ((counts > 0) & (counts <= len(steps))).all():
        raise RuntimeError(
            "Length of all samples has to be greater than 0, and at most that of the input"
        )
    order = None
    if not enforce_sorted:
        counts, order = counts.sort(descending=True)
        steps = steps.index_select(1, order)
    elif (counts.diff() > 0).any():
        raise RuntimeError(
            "`lengths` array must be sorted in decreasing order when `enforce_sorted` is True."
        )
    is_running = factories.arange(counts[0]).unsqueeze(1) < counts
    data = steps[: len(is_running)][is_running]
    return PackedSequence(
        data, is_running.sum(1), order, None if order is None else order.argsort()
    )


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch, and the length of each sequence."""
    data, batch_sizes, _, order = sequence
    length = len(batch_sizes) if total_length is None else total_length
    if length < len(batch_sizes):
        raise ValueError(
            "Expected total_length to be at least the length of the longest sequence, "
            f"{len(batch_sizes)}, but got {length}"
        )
    lengths = (factories.arange(batch_sizes[0]).unsqueeze(1) < batch_sizes).sum(1)
    is_running = factories.arange(length).unsqueeze(1) < lengths
    padded = data.new_full(is_running.shape + data.shape[1:], padding_value).index_put(
        (is_running,), data
    )
    padded = padded.transpose(0, 1) if batch_first else padded
    if order is None:
        return padded, lengths
    return padded.index_select(0 if batch_first else 1, order), lengths[order]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return pack_padded_sequence(
        pad_sequence(sequences), [*map(len, sequences)], enforce_sorted=enforce_sorted
    )


globals()["__getattr__"] = missing_from(__name__)
