"""Takes the state of a run for a snapshot, and puts it back into another run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograd_diagnosis.history.clues import Account
from autograd_diagnosis.trace.containers import cloned, rebuilt
from autograd_diagnosis.trace.engine import Tensor
from pytest_autograd.rerun.rewind.models import Models
from pytest_autograd.rerun.rewind.packing import PackingError, pack, unpack
from pytest_autograd.rerun.rewind.snapshot_file import SnapshotError, read_snapshot
from pytest_autograd.rerun.rewind.tape import Fetch, StepInputs


def state_of_run(
    api: Any, models: Models, takes: Sequence[StepInputs], step: int, scaler: Any, onset: Account
) -> dict[str, Any]:
    """The weights are not copied: the file is written straight from them."""
    # The bad step has written to the buffers. Those of the first step were never seen before it.
    others = {**models.other_tensors(), **takes[-1].buffers} if step > 1 else {}
    optimizers = [
        {"class": type(each).__name__, "state": each.state_dict()["state"]}
        for each in models.optimizers
    ]
    return {
        "engine": api.__name__,
        "step": step,
        "weights": pack(models.weights(), api),
        "others": pack(others, api),
        "optimizers": pack(optimizers, api),
        "scaler": None if scaler is None else pack(scaler.state_dict(), api),
        "takes": [_pack_take(take, api) for take in takes],
        "onset": {"notes": list(onset.notes), "help": onset.help},
    }


def _pack_take(take: StepInputs, api: Any) -> dict[str, Any]:
    flaw = take.flaw
    try:
        # A batch may be a view of the whole data set, which a clone leaves behind.
        fetches = [
            pack({**vars(each), "batch": rebuilt(each.batch, api.Tensor, cloned)}, api)
            for each in take.fetches
        ]
    except PackingError as error:
        fetches, flaw = [], f"its batches are not in the snapshot, as {error}"
    return {**pack({**vars(take), "fetches": []}, api), "fetches": fetches, "flaw": flaw}


class SavedRun:
    """A snapshot that has been read."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._data = read_snapshot(file)
        self.engine: str = self._data["engine"]
        self.step: int = self._data["step"]
        self.onset = Account(tuple(self._data["onset"]["notes"]), self._data["onset"]["help"])
        self.optimizer_count = len(self._data["optimizers"])

    def is_due(self, models: Models, optimizer: Any) -> bool:
        """Say whether the loop, after a step of `optimizer`, is where the bad turn began."""
        optimizers = models.optimizers
        is_same = optimizers.index(optimizer) == self._data["takes"][-1]["optimizer"]
        return is_same and len(optimizers) >= self.optimizer_count

    def load_into(self, models: Models, scaler: Any) -> list[StepInputs]:
        """The script keeps its own learning rates and other settings, which a fix may change."""
        saved, weights = self._data["weights"], models.weights()
        self._check_fit(saved, weights)
        try:
            takes = [_unpack_take(each) for each in self._data["takes"]]
            optimizers = unpack(self._data["optimizers"])
        except PackingError as error:
            raise SnapshotError(f"{self.file} belongs to another program: {error}") from None
        saved = {**self._data["others"], **saved}
        for name, tensor in {**models.other_tensors(), **weights}.items():
            if name in saved and saved[name].shape == tensor.shape:
                tensor.data.copy_(saved[name])
        for optimizer, kept in zip(models.optimizers, optimizers, strict=False):
            if type(optimizer).__name__ == kept["class"]:
                optimizer.load_state_dict({**optimizer.state_dict(), "state": kept["state"]})
        if scaler is not None and self._data["scaler"]:
            scaler.load_state_dict(unpack(self._data["scaler"]))
        return takes

    def _check_fit(self, saved: dict[str, Tensor], weights: dict[str, Tensor]) -> None:
        for name in {**weights, **saved}:
            if name not in saved:
                problem = f"it lacks {name}"
            elif name not in weights:
                problem = f"it has {name}, which this program lacks"
            elif saved[name].shape != weights[name].shape:
                there, here = list(saved[name].shape), list(weights[name].shape)
                problem = f"{name} has the shape {there} in it, and {here} here"
            else:
                continue
            raise SnapshotError(f"{self.file} belongs to another model: {problem}")


def _unpack_take(packed: dict[str, Any]) -> StepInputs:
    fields = unpack(packed)
    return StepInputs(**{**fields, "fetches": [Fetch(**each) for each in fields["fetches"]]})
