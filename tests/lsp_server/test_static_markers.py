"""The static check, as the editor shows it."""

import pytest
from lsprotocol import types

from autograd_diagnosis.model.kinds import Kind, Severity
from tests.lsp_server.editor import PLAIN_CONFLICT, applied, corners, finding

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_conflict_is_a_warning_until_it_is_fixed(editor):
    editor.type("unsaved.py", PLAIN_CONFLICT)
    (warning,) = await editor.warnings("unsaved.py")
    assert (corners(warning.range), warning.code) == ((6, 8, 6, 14), "inplace-conflict")
    assert corners(warning.related_information[0].location.range) == (5, 12, 5, 28)
    assert "sigmoid saves its output here" in await editor.hover("unsaved.py", 6, 9)
    actions = await editor.actions("unsaved.py", warning.range)
    assert len(actions) == 2
    for action in actions:
        editor.type("unsaved.py", applied(PLAIN_CONFLICT, action))
        assert not await editor.warnings("unsaved.py")


async def test_a_half_typed_file_keeps_its_markers_until_it_is_closed(editor):
    editor.type("model.py", PLAIN_CONFLICT)
    assert await editor.warnings("model.py")
    editor.type("model.py", "def new(\n" + PLAIN_CONFLICT)
    (warning,) = await editor.warnings("model.py")
    assert warning.range.start.line == 7
    editor.close("model.py")
    assert not await editor.warnings("model.py")


async def test_a_runs_marker_replaces_the_warning_on_its_line(editor):
    editor.type("model.py", PLAIN_CONFLICT)
    editor.store(finding(editor.write("model.py", PLAIN_CONFLICT), "y *= 2"))
    assert await editor.errors("model.py")
    assert not editor.shown("model.py", types.DiagnosticSeverity.Warning)


@pytest.mark.parametrize(
    ("tail", "reason"),
    [("#" * 2_000_000, "larger than 2 MB"), ("(" * 500 + ")" * 500, "nested too deeply")],
    ids=["large", "deep"],
)
async def test_a_file_beyond_the_limits_is_skipped_with_one_log_line(editor, tail, reason):
    for blank_lines in range(2):
        editor.type("model.py", "\n" * blank_lines + PLAIN_CONFLICT + tail)
        assert not await editor.warnings("model.py")
    (line,) = editor.client.log_messages
    assert "model.py" in line.message
    assert reason in line.message


async def test_the_users_code_is_not_run(editor):
    editor.write("torch.py", "open(__file__ + '.ran', 'w')")
    source = f"open({str(editor.root / 'model.ran')!r}, 'w')\n{PLAIN_CONFLICT}"
    editor.type(editor.write("model.py", source), source)
    assert await editor.warnings("model.py")
    assert not list(editor.root.glob("*.ran"))


LOOP = """\
import torch

for x in data:
    opt.zero_grad
    model(x).sum().backward()
    opt.step()
"""


async def test_a_silent_fault_is_a_warning_until_it_is_fixed_or_ignored(editor):
    editor.type("train.py", LOOP)
    (warning,) = await editor.warnings("train.py")
    assert (corners(warning.range), warning.code) == ((3, 4, 3, 17), "stale-gradient")
    fix, ignore = await editor.actions("train.py", warning.range)
    assert "opt.zero_grad()\n" in applied(LOOP, fix)
    for action in fix, ignore:
        editor.type("train.py", applied(LOOP, action))
        assert not await editor.warnings("train.py")


async def test_a_run_that_blames_another_line_of_the_fault_shares_its_marker(editor):
    fields = {"kind": Kind.STALE_GRADIENT, "severity": Severity.WARNING}
    editor.store(finding(editor.write("train.py", LOOP), "opt.step()", **fields))
    editor.type("train.py", LOOP)
    (warning,) = await editor.warnings("train.py")
    assert warning.range.start.line == 5
    (related,) = warning.related_information
    fix, _ = await editor.actions("train.py", related.location.range)
    assert fix.title == "Change to `opt.zero_grad()` on line 4"
    editor.type("train.py", applied(LOOP, fix))
    assert await editor.awaiting("train.py")
    assert not await editor.warnings("train.py")
