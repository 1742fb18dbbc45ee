"""How closely a program is watched."""

from enum import IntEnum


class Level(IntEnum):
    """Each level sends the events of the lower ones too."""

    PASSES = 1  # Backward passes.
    STEPS = 2  # Steps, clearing, clipping, schedulers, batches, and what happens to modules.
    OPS = 3  # Each op and each node of a backward pass.
