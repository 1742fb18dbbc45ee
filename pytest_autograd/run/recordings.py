"""`--record` and `--compare`, for one test, script or block."""

import functools
import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from autograd_diagnosis.compare.comparison import compare
from autograd_diagnosis.compare.file import read_recording, recorded_tests
from autograd_diagnosis.compare.recording import Recorded, Run
from autograd_diagnosis.explain.mismatch import diagnose_difference
from autograd_diagnosis.output.files import Format, is_stream, output_file
from autograd_diagnosis.recorders.first_steps.recorder import FirstSteps
from autograd_diagnosis.trace.collector import Collector
from pytest_autograd.run.policies import Checks

File = str | os.PathLike[str] | None


def recording_settings(
    record: File, compare: File, is_light: bool = False, of_tests: bool = False
) -> dict[str, Any]:
    """Return fields of `Settings`. A bad file raises ValueError now, not after the run."""
    fields = {}
    if is_light and (record is not None or compare is not None):
        raise ValueError(
            "recording and comparing need the first steps traced, so they do not go "
            "with a rewind or --from-step"
        )
    if record is not None:
        file = output_file(record, Format.RECORDING)
        if is_stream(file):
            raise ValueError(f"cannot write {file}: a recording needs a file")
        if of_tests:
            recorded_tests(file)
        fields["record"] = str(file)
    if compare is not None:
        file = Path(compare).absolute()
        tests = _runs_in(file)
        if of_tests and tests.keys() == {""}:
            raise ValueError(f"{file} is the recording of a script or a block, not of tests")
        if not of_tests and "" not in tests:
            raise ValueError(f"{file} is a recording of tests, not of a script or a block")
        fields["compare"] = str(file)
    return fields


def steps_in_words(count: int) -> str:
    return "the first step" if count == 1 else f"the first {count} steps"


class RecordAndCompare:
    """Takes a run's first steps, and compares them with the recording if there is one."""

    def __init__(self, collector: Collector) -> None:
        self.test = ""
        self.is_cut_short = False  # An error or a signal has ended the program.
        self.run: Run | None = None  # What is to be recorded.
        self.is_taken = False
        self.has_no_counterpart = False
        self.same_steps = 0  # It stays 0 where the runs differ.
        self._collector = collector
        self._settings = collector.settings

    def recorders(self) -> Checks:
        return [FirstSteps] if self._settings.record or self._settings.compare else []

    def take(self, recorded: Recorded) -> None:
        """Rank 0 stands for all ranks, and the first engine or process to train for the others."""
        if self.is_taken:
            return
        self.is_taken = True
        if recorded.rank:
            return
        run = replace(recorded.run, test=self.test)
        is_unfinished = self.is_cut_short and recorded.is_last_step_open
        whole_steps = run.steps[:-1] if is_unfinished else run.steps
        if self._settings.record is not None and whole_steps:
            self.run = replace(run, steps=whole_steps)
        if self._settings.compare is not None:
            expected = _runs_in(Path(self._settings.compare)).get(self.test)
            self.has_no_counterpart = expected is None
            if expected is not None:
                self._compare(expected, recorded, is_unfinished)

    def _compare(self, expected: Run, recorded: Recorded, is_unfinished: bool) -> None:
        collector = self._collector
        outcome = compare(expected, recorded.run, is_unfinished=is_unfinished)
        if outcome.difference is not None:
            spans = collector.spans
            if self._settings.record == self._settings.compare:
                self.run = None  # The trusted run must not be lost.
            collector.report(diagnose_difference(outcome.difference, expected, recorded, spans))
            return
        self.same_steps = outcome.steps
        if outcome.steps < len(expected.steps):
            why = outcome.obstacle or "this run ended before that"
            sentence = f"step {outcome.steps + 1} of the recording was not compared: {why}"
            collector.unwatched[sentence] = None


def _runs_in(file: Path) -> dict[str, Run]:
    """Return the runs by their test. A suite reads the file only once."""
    try:
        status = file.stat()
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    return _read(file, (status.st_ino, status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=1)
def _read(file: Path, version: object) -> dict[str, Run]:
    return {run.test: run for run in read_recording(file)}
