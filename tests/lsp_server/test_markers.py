"""Markers come and go with the cache and with the tests that made them."""

import dataclasses
import json
import shutil

import pytest
from lsprotocol import types

from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.output.cache import Cache
from tests.lsp_server.editor import MODEL, TESTS, conflict, corners, finding, until

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_cause_is_an_error_and_the_save_a_quieter_marker(editor):
    editor.store(conflict(editor.root))
    (cause,) = await editor.errors("model.py")
    (quiet,) = editor.shown("model.py", types.DiagnosticSeverity.Hint)
    assert (corners(cause.range), cause.code) == ((2, 4, 2, 19), "inplace-conflict")
    assert (corners(quiet.range), quiet.message) == ((1, 14, 1, 36), "saved")
    assert [each.location.range for each in cause.related_information] == [quiet.range]
    assert [each.location.range for each in quiet.related_information] == [cause.range]


async def test_one_cause_of_200_tests_is_one_marker(editor):
    for number in range(200):
        editor.store(conflict(editor.root, f"test_model.py::test_one[{number}]"))
    (cause,) = await editor.errors("model.py")
    assert cause.message == "overwritten (200 tests)"
    assert len(editor.client.diagnostics[editor.uri("model.py")]) == 2


async def test_runs_before_and_after_an_edit_share_a_marker(editor):
    editor.store(conflict(editor.root))
    editor.write("model.py", "import torch\n" + MODEL)
    editor.store(conflict(editor.root, "test_model.py::test_two"))
    assert await editor.error_lines("model.py") == [4]


async def test_a_test_that_passes_again_takes_only_its_own_marker(editor):
    editor.store(conflict(editor.root))
    other = finding(
        editor.root / "model.py", "softmax", "test_model.py::test_two", Kind.NAN_FORWARD
    )
    editor.store(other)
    assert len(await editor.errors("model.py")) == 2
    Cache(editor.root).store("test_model.py::test_one", [])
    assert [each.code for each in await editor.errors("model.py")] == ["nan-forward"]


@pytest.mark.parametrize("saved", [True, False])
async def test_a_marker_goes_with_its_test_function(editor, saved):
    editor.store(conflict(editor.root))
    assert await editor.errors("model.py")
    change = editor.write if saved else editor.type
    change("test_model.py", TESTS.replace("test_one", "test_renamed"))
    assert not await editor.errors("model.py")


@pytest.mark.parametrize("name", ["test_model.py", "model.py", ".autograd_cache"])
async def test_a_marker_goes_with_its_files(editor, name):
    editor.store(conflict(editor.root))
    assert await editor.errors("model.py")
    shutil.move(editor.root / name, editor.root / "moved")
    await until(lambda: not editor.client.diagnostics[editor.uri("model.py")])
    assert await editor.lenses("model.py") == []


async def test_markers_follow_unsaved_edits_and_return_on_undo(editor):
    editor.store(conflict(editor.root))
    editor.type("model.py", "import torch\n\n" + MODEL)
    assert await editor.error_lines("model.py") == [5]
    editor.type("model.py", MODEL.replace("*= gain", "*= 2"))
    assert await editor.error_lines("model.py") == []
    editor.type("model.py", "\n" + MODEL)
    assert await editor.error_lines("model.py") == [4]
    editor.close("model.py")
    assert await editor.error_lines("model.py") == [3]


async def test_markers_follow_a_change_on_disk(editor):
    editor.store(conflict(editor.root))
    assert await editor.error_lines("model.py") == [3]
    editor.write("model.py", "# one\n# two\n" + MODEL)
    assert await editor.error_lines("model.py") == [5]


async def test_a_report_with_only_the_required_fields_is_enough(editor):
    editor.write("model.py", MODEL)
    cause = {"role": "cause", "path": "model.py", "line": 3, "end_line": 3}
    entry = {
        "kind": "nan-forward",
        "message": "m",
        "spans": [cause | {"column": 5, "end_column": 9}],
    }
    editor.write(".autograd_cache/findings/a.json", json.dumps({"version": 1, "findings": [entry]}))
    assert await editor.error_lines("model.py") == [3]


async def test_clear_deletes_the_findings(editor):
    editor.store(conflict(editor.root))
    assert await editor.errors("model.py")
    await editor.command("autograd-lsp.clear")
    assert Cache(editor.root).entries() == []
    assert not await editor.errors("model.py")


async def test_the_row_of_a_cause_has_its_values(editor):
    found = finding(editor.write("model.py", MODEL), "gain", message="a NaN reached the loss")
    cause = dataclasses.replace(found.cause, label="log(0.0) = -inf")
    editor.store(dataclasses.replace(found, spans=(cause,)))
    (row,) = await editor.errors("model.py")
    assert row.message == "a NaN reached the loss: log(0.0) = -inf"


@pytest.mark.parametrize("kind", [Kind.NAN_FORWARD, Kind.named("from-a-plugin")])
async def test_the_findings_severity_decides_for_any_kind(editor, kind):
    editor.store(conflict(editor.root, kind=kind, severity=Severity.WARNING))
    (warning,) = await editor.warnings("model.py")
    assert warning.code == kind and not editor.shown("model.py")
    hover = await editor.hover("model.py", 2, 6)
    assert hover.startswith(rf"**warning\[{kind}\]**") and "strict" in hover
    assert [lens.title for lens in await editor.lenses("model.py")] == ["Run test_one again"]

    editor.store(conflict(editor.root, kind=kind))
    (error,) = await editor.errors("model.py")
    assert error.code == kind
    assert len(await editor.lenses("model.py")) == 2
