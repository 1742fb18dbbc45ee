"""This process's place in a distributed run, and the lock on a file that the ranks share."""

import contextlib
import os
from pathlib import Path

from autograd_diagnosis.output.files import is_stream

# The variables for a rank and for the number of ranks. An inner launcher comes first, as in
# `srun torchrun`, where a process inherits the outer one's variables too.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),  # torchrun, accelerate and DeepSpeed
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),  # Open MPI
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),  # MVAPICH
    ("PMI_RANK", "PMI_SIZE"),  # MPICH and Intel MPI
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def rank_and_world_size() -> tuple[int | None, int]:
    """Return None and 1 for a run of one process."""
    # The script that sbatch runs has the job's variables, but only srun starts its tasks.
    is_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    for rank_name, size_name in _VARIABLES:
        rank, size = os.environ.get(rank_name, ""), os.environ.get(size_name, "")
        if rank.isdecimal() and size.isdecimal():
            is_alone = int(size) <= 1 or (is_batch_script and rank_name == "SLURM_PROCID")
            return (None, 1) if is_alone else (int(rank), int(size))
    return None, 1


def locked(file: Path) -> contextlib.AbstractContextManager[object]:
    """The lock lies beside `file`, as ranks on other machines may share no other folder."""
    import filelock  # Most runs have one process, and it takes a while to load.

    if is_stream(file):
        return contextlib.nullcontext()
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(file.with_name(f".{file.name}.lock"))
