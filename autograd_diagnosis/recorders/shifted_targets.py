"""Compares a loss's targets with a model's inputs, to see how far they are shifted."""

from typing import Any

MIN_POSITIONS = 4


def count_matches(inputs: Any, targets: Any, ignored: int | None, is_time_first: bool) -> list[Any]:
    """For the shifts 0, 1 and 2, count the targets, and those that differ from the input there.

    `inputs` has a batch's and a sequence's dimension, and may have features after them. The
    targets may be flattened, and may be one position shorter. Other targets give no counts.
    """
    inputs = inputs.swapaxes(0, 1) if is_time_first else inputs
    batch, length = inputs.shape[:2]
    inputs = inputs.reshape(batch, length, -1)
    features = inputs.shape[2]
    sizes = batch * length * features, batch * (length - 1) * features
    if length < MIN_POSITIONS or len(targets.reshape(-1)) not in sizes:
        return []
    if is_time_first:
        targets = targets.reshape(-1, batch, features).swapaxes(0, 1)
    targets = targets.reshape(batch, -1, features)
    counts = []
    for shift in range(3):
        width = min(targets.shape[1], length - shift)
        compared = targets[:, :width]
        is_used = compared == compared if ignored is None else compared != ignored  # NaN is unused.
        differs = is_used & (compared != inputs[:, shift : shift + width])
        counts += [is_used.sum() * 1.0, differs.sum() * 1.0]
    return counts
