"""This process's place in a distributed run."""

import os


def rank_and_world_size() -> tuple[int | None, int]:
    """As torchrun sets them."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and size.isdecimal() and int(size) > 1:
        return int(rank), int(size)
    return None, 1
