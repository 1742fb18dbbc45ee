"""Gathers what the tests have recorded or compared. It travels on their reports, as for xdist."""

from pathlib import Path
from typing import Any

from autograd_diagnosis.compare.file import decode_run, write_recording
from autograd_diagnosis.compare.recording import Run
from autograd_diagnosis.model.words import counted
from pytest_autograd.run.recordings import RecordAndCompare

_MAX_NAMED_TESTS = 3


def encode_first_steps(first_steps: RecordAndCompare) -> dict[str, Any]:
    return {
        "run": first_steps.run and first_steps.run.encode(),
        "is_same": first_steps.same_steps > 0,
        "is_new": first_steps.has_no_counterpart,
    }


class SuiteRecordings:
    """The first steps of all tests."""

    def __init__(self, record: Path | None, compare: Path | None) -> None:
        self._record, self._compare = record, compare
        self._runs: dict[str, Run] = {}
        self._same: set[str] = set()
        self._new: set[str] = set()
        self._is_written = False

    def add(self, test: str, data: dict[str, Any]) -> None:
        if data["run"] is not None:
            self._runs[test] = decode_run(data["run"])
        if data["is_same"]:
            self._same.add(test)
        if data["is_new"]:
            self._new.add(test)

    def write(self, file: Path) -> None:
        if self._runs:
            write_recording(file, list(self._runs.values()))
            self._is_written = True

    def summary(self) -> list[str]:
        lines = []
        if self._is_written:
            lines.append(f"recorded {counted(len(self._runs), 'test')} in {self._record}")
        elif self._record is not None and not self._runs:
            lines.append(f"nothing was recorded in {self._record}")
        if self._compare is not None:
            lines.append(f"{counted(len(self._same), 'test')} gave the same as in the recording")
        if self._new:
            names = ", ".join(sorted(self._new)[:_MAX_NAMED_TESTS])
            more = ", ..." * (len(self._new) > _MAX_NAMED_TESTS)
            tests = counted(len(self._new), "test")
            lines.append(f"not compared, as the recording lacks {tests}: {names}{more}")
        return lines
