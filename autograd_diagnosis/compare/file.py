"""The file of `--record` and `--compare`. `docs/compare.md` describes it."""

import errno
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from autograd_diagnosis.compare import fingerprint
from autograd_diagnosis.compare.recording import Run
from autograd_diagnosis.output.files import Format, write_whole
from autograd_diagnosis.output.report import ReportError, read_json

FORMAT = "pytest-autograd recording"
VERSION = 1
MAX_BYTES = 200_000_000


class RecordingError(ValueError):
    """A recording cannot be read. The message says why."""


def read_recording(file: Path) -> list[Run]:
    """Raises RecordingError."""
    try:
        if file.exists() and not file.is_file():
            raise RecordingError("it is not a file")
        return _decode(read_json(file, MAX_BYTES))
    except OSError as error:
        raise RecordingError(f"cannot read {file}: {error.strerror}") from None
    except (RecordingError, ReportError) as error:
        raise RecordingError(f"cannot read {file}: {error}") from None


def recorded_tests(file: Path) -> dict[str, Run]:
    """Return the runs that a new recording of some tests must keep. Raises RecordingError."""
    if not file.is_file() or not file.stat().st_size:
        return {}
    try:
        return {run.test: run for run in read_recording(file) if run.test}
    except RecordingError as error:
        raise RecordingError(f"{error}. Delete it to record all tests anew") from None


def write_recording(file: Path, runs: Sequence[Run]) -> None:
    """Write `runs`, and keep what the file has of other tests. Raises OSError."""
    try:
        by_test = recorded_tests(file) if any(run.test for run in runs) else {}
    except RecordingError as error:
        raise OSError(errno.EINVAL, str(error)) from None
    by_test |= {run.test: run for run in runs}
    ordered = [by_test[test] for test in sorted(by_test)]
    # A line for each run, so that version control shows which tests have changed.
    lines = ",\n".join(json.dumps(run.encode(), separators=(",", ":")) for run in ordered)
    content = f'{{"format": "{FORMAT}", "version": {VERSION}, "runs": [\n{lines}\n]}}\n'.encode()
    if len(content) > MAX_BYTES:
        reason = f"it would be larger than {MAX_BYTES // 1_000_000} MB; record fewer tests"
        raise OSError(errno.EFBIG, reason)
    write_whole(file, content, Format.RECORDING)


def decode_run(data: Any) -> Run:
    try:
        run = msgspec.convert(data, Run, str_keys=True)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise RecordingError(f"it is damaged ({error})") from None
    if not _is_consistent(run):
        raise RecordingError("it is damaged (its parts do not fit together)")
    return run


def _decode(data: Any) -> list[Run]:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise RecordingError("it is not a recording that pytest-autograd wrote")
    version = data.get("version")
    if version != VERSION:
        advice = "; upgrade pytest-autograd" if type(version) is int and version > VERSION else ""
        reason = f"it has version {version!r:.20}, and this release reads {VERSION}{advice}"
        raise RecordingError(reason)
    if not isinstance(data.get("runs"), list):
        raise RecordingError("it is damaged (it has no list of runs)")
    return [decode_run(each) for each in data["runs"]]


def _is_consistent(run: Run) -> bool:
    places: list[int | None] = []
    for index, value in enumerate(run.values):
        places += value.place, value.hook, *value.backward
        if not _are_below(index, value.operands):
            return False
    for number, step in enumerate(run.steps):
        places += *step.passes, step.cleared, step.dropped, *(term.place for term in step.terms)
        places += [x for weight in step.weights for x in (weight.optimizer, weight.scheduler)]
        forward = [*step.losses, *step.gradients, *(weight.before for weight in step.weights)]
        later = [x for each in step.weights for x in (each.gradient, each.applied, each.after)]
        if not (
            step.passes
            and run.start_of(number) <= step.forward_end <= step.end <= len(run.values)
            and _are_below(step.forward_end, forward)
            and _are_below(step.end, later)
        ):
            return False
    stored = [value.fingerprint for value in run.values]
    stored += [each for value in run.values for each in value.inside.values()]
    stored += [each for step in run.steps for each in step.gradients.values()]
    numbers = fingerprint.from_bytes(b"".join(stored)).reshape(-1, fingerprint.LENGTH)
    sizes = numbers[:, [fingerprint.COUNT, fingerprint.SUM_OF_SQUARES]]
    are_sound = bool(np.isfinite(numbers).all() and (sizes >= 0).all())
    return are_sound and _are_below(len(run.places), places)


def _are_below(limit: int, indices: Iterable[int | None]) -> bool:
    return all(index is None or index < limit for index in indices)
