"""The command-line options and ini keys."""

import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from autograd_diagnosis.output.files import Format, output_file
from pytest_autograd.run.debuggers import port
from pytest_autograd.run.ranks import rank_and_world_size

MARKER = "autograd_anomaly"

_FLAGS = {
    "anomaly": "name the line that broke a gradient",
    "describe": "print what each test optimises: loss terms, weights, rates, clipping, modes",
    "log-inplace": "list each test's in-place writes, by line, with counts",
    "replay": "watch lightly; run only a failing or suspect test again, fully traced",
    "strict": "count warnings as errors",
    "gradcheck": "test custom Functions by finite differences, which runs them again",
    "probe": "run the model again with changed inputs, to see samples mix or the future leak",
    "debug": "stop at the failing node: in the attached debugpy client, else in pdb",
}
_WITH_VALUES = ("allow", "report", "sarif", "html", "listen", "record", "compare")
_NEED_EVERY_OP = ("log-inplace", "gradcheck", "probe", "describe", "html", "record", "compare")


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("autograd", "autograd anomaly detection (each option turns it on)")
    for name, text in _FLAGS.items():
        group.addoption(f"--autograd-{name}", action="store_true", help=text)
    group.addoption(
        "--autograd-allow", metavar="KIND", action="append", help="tolerate a kind of finding"
    )
    group.addoption("--autograd-report", metavar="FILE", help="write the findings to FILE, as JSON")
    group.addoption("--autograd-sarif", metavar="FILE", help="write the findings as SARIF 2.1.0")
    group.addoption(
        "--autograd-html", metavar="FILE", help="write a page with graphs and timelines"
    )
    group.addoption(
        "--autograd-record", metavar="FILE", help="keep fingerprints of each test's first steps"
    )
    group.addoption(
        "--autograd-compare",
        metavar="FILE",
        help="name the first line at which a test differs from that recording",
    )
    group.addoption(
        "--autograd-listen",
        metavar="PORT",
        type=port,
        help="as --autograd-debug, after waiting for a client on 127.0.0.1",
    )
    parser.addini("autograd_anomaly", "turn detection on for every test", "bool", default=False)
    parser.addini("autograd_strict", "count warnings as errors", "bool", default=None)
    parser.addini("autograd_user_code", "more files and folders that are your code", "paths")


@dataclass(frozen=True)
class Options:
    """What the command line and the ini file ask for."""

    is_on: bool  # For tests without the marker.
    strict: bool | None  # With None, `[tool.autograd]` decides.
    allow: list[str]
    gradcheck: bool
    probe: bool
    describe: bool
    log_inplace: bool
    replay: bool
    debug: bool
    listen: int | None
    report: Path | None
    sarif: Path | None
    html: Path | None
    record: Path | None
    compare: Path | None
    user_code: list[Path]

    @classmethod
    def read(cls, config: pytest.Config) -> "Options":
        given = {name: config.getoption(f"--autograd-{name}") for name in (*_FLAGS, *_WITH_VALUES)}
        is_asked_for = any(value is not None and value is not False for value in given.values())
        # One rank cannot run a test again without the others.
        is_rank = rank_and_world_size()[0] is not None
        needs_full_trace = is_rank or any(map(given.get, _NEED_EVERY_OP))
        strict = _ini_flag(config, "autograd_strict")
        return cls(
            is_on=bool(_ini_flag(config, "autograd_anomaly") or is_asked_for),
            strict=True if given["strict"] else strict,
            allow=given["allow"] or [],
            gradcheck=given["gradcheck"],
            probe=given["probe"],
            describe=given["describe"],
            log_inplace=given["log-inplace"],
            replay=given["replay"] and not needs_full_trace,
            debug=given["debug"] or given["listen"] is not None,
            listen=given["listen"],
            report=_output_file(config, "report", Format.REPORT),
            sarif=_output_file(config, "sarif", Format.SARIF),
            html=_output_file(config, "html", Format.PAGE),
            record=_output_file(config, "record", Format.RECORDING),
            compare=_file(config, "compare"),
            user_code=config.getini("autograd_user_code"),
        )


def _ini_flag(config: pytest.Config, key: str) -> bool | None:
    try:
        value = config.getini(key)
        return value if isinstance(value, bool) else None
    except (ValueError, TypeError, pytest.UsageError) as error:
        raise pytest.UsageError(f"{key} must be true or false: {error}") from None


def _file(config: pytest.Config, option: str) -> Path | None:
    name: str | None = config.getoption(f"autograd_{option}")
    return None if name is None else config.invocation_params.dir / os.path.expanduser(name)


def _output_file(config: pytest.Config, option: str, format: Format) -> Path | None:
    file = _file(config, option)
    try:
        return file and output_file(file, format)
    except ValueError as error:
        raise pytest.UsageError(f"--autograd-{option}: {error}") from None
