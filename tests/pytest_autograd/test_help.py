"""Each kind of help, followed to the letter, ends its fault and trains as a right program does."""

import re
import runpy
import textwrap

import pytest

from pytest_autograd import watch
from tests.case_files import on_engine
from tests.pytest_autograd.helps import errors, gradients, objective
from tests.pytest_autograd.helps.parts import HEAD, TAIL

TOLERANCE = 1e-5
SLOW = pytest.mark.slow  # The quick tests run each program on one engine.
HELPS = errors.HELPS | gradients.HELPS | objective.HELPS


def run(file, source):
    """Return the findings, and what the program has left."""
    file.write_text(source)
    names = {}
    block = watch(keep_going=True, gradcheck=True)
    try:
        with block:
            names = runpy.run_path(str(file))
    except Exception:
        assert block.findings, source
    return block.findings, names


def follow(finding, source):
    """Put the help's own code in place of the cause, or of the statement that holds it."""
    lines, cause = source.splitlines(), finding.cause
    line = lines[cause.line - 1]
    # A fix of several lines is not quoted in the help.
    code = finding.fix if "\n" in finding.fix else re.search("write `(.*?)`", finding.help)[1]
    if finding.fix:
        assert code == finding.fix
        lines[cause.line - 1] = line[: cause.column - 1] + code + line[cause.end_column - 1 :]
    else:
        lines[cause.line - 1] = line[: len(line) - len(line.lstrip())] + code
    return "\n".join(lines)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("engine", "name"),
    [
        pytest.param(engine, name, marks=() if engine == "bundled" or help.torch_only else SLOW)
        for engine in ("bundled", "torch")
        for name, help in HELPS.items()
        if engine == "torch" or not help.torch_only
    ],
)
def test_the_help_works(engine, name, tmp_path, monkeypatch, request):
    help = HELPS[name]
    api = __import__("autograd_core" if engine == "bundled" else "torch")
    request.addfinalizer(lambda: api.set_grad_enabled(True))
    monkeypatch.chdir(tmp_path)
    program = textwrap.dedent(help.program)
    (finding,), _ = run(tmp_path / "program.py", source := on_engine(HEAD + program + TAIL, engine))
    assert (finding.kind, help.words in finding.help) == (help.kind, True), finding.help

    api.set_grad_enabled(True)
    if help.edit:
        assert help.edit[0] in program
        source = on_engine(HEAD + program.replace(*help.edit) + TAIL, engine)
    else:
        source = follow(finding, source)
    findings, names = run(tmp_path / "fixed.py", source)
    assert not findings

    twin = {}
    exec(on_engine(HEAD + textwrap.dedent(help.twin) + TAIL, engine), twin)
    assert twin["trained"] != pytest.approx(twin["untrained"], abs=100 * TOLERANCE)
    assert names["trained"] == pytest.approx(twin["trained"], abs=TOLERANCE)
