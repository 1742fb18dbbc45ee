"""A report may be damaged, or may come with a cloned repository."""

import dataclasses
import json
import os
import random

import pytest
from lsprotocol import types

from autograd_diagnosis.model.finding import Frame
from autograd_diagnosis.output import report
from autograd_diagnosis.output.cache import Cache
from autograd_diagnosis.output.files import write_json
from tests.lsp_server.editor import conflict, corners

pytestmark = pytest.mark.asyncio(loop_scope="session")
ENTRY = ".autograd_cache/findings/bad.json"


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b'{"version": 1, "findi', "cut short"),
        (b'{"version": 1, "findings": [{"kind": "a", "spans": 3}]}', "spans"),
        (b'{"version": 2, "findings": []}', "upgrade pytest-autograd"),
        (None, "larger than 50 MB"),
    ],
)
async def test_one_message_and_the_server_lives(editor, content, reason):
    draft = editor.write("draft", content or b"")
    if content is None:
        os.truncate(draft, report.MAX_BYTES + 1)
    editor.store(conflict(editor.root))
    draft.rename(editor.root / ENTRY)
    await editor.settle()
    assert await editor.errors("model.py")
    (message,) = editor.client.messages
    assert "bad.json" in message.message
    assert reason in message.message


async def test_many_entries_of_a_newer_release_are_one_message(editor):
    editor.store(conflict(editor.root))
    for number in range(2):
        write_json(editor.root / f"{ENTRY}{number}.json", {"version": 9})
        await editor.settle()
    assert len(editor.client.messages) == 1


async def test_a_message_holds_no_link(editor):
    write_json(editor.root / ENTRY.replace("bad", "[a](command:b)"), [])
    await editor.settle()
    (message,) = editor.client.messages
    assert "command:b" in message.message
    assert "](" not in message.message


async def test_spans_that_name_no_source_are_left_out(editor):
    found = conflict(editor.root)
    os.mkfifo(editor.root / "pipe.py")
    paths = ["pipe.py", "<string>", "missing.py", ".", "\ud800.py", "x" * 5000]
    stack = tuple(Frame(path, 1) for path in paths)
    odd = [dataclasses.replace(found.forward, path=path, stack=stack) for path in paths]
    odd.append(dataclasses.replace(found.forward, line=10**9, end_line=2 * 10**9))
    found = dataclasses.replace(found, spans=(found.cause, *odd))
    editor.write(ENTRY, json.dumps(report.encode_report(report.Report([found]), editor.root)))
    (cause,) = await editor.errors("model.py")
    assert not cause.related_information
    assert "pipe.py:1" in await editor.hover("model.py", 2, 5)


def damaged(rng, data):
    """The JSON value with a few of its parts replaced."""
    if rng.random() < 0.02:
        return rng.choice([None, [], {}, True, -1, 1.5, "x"])
    if isinstance(data, dict):
        return {key: damaged(rng, value) for key, value in data.items()}
    if isinstance(data, list):
        return [damaged(rng, value) for value in data]
    if rng.random() < 0.15 and type(data) is int:
        return rng.choice([1, 2, 3, 4, 5, 80, 2**31 - 1])
    if rng.random() < 0.1 and type(data) is str:
        return rng.choice(["", "/", "..", "::", "a::(", "<x>", "\0", "\ud800", "`\n#", "😀"])
    return data


async def test_randomly_damaged_reports_leave_every_request_answered(editor):
    rng = random.Random(0)
    editor.store(conflict(editor.root, help="use `x`", notes=("a note",)))
    (entry,) = Cache(editor.root).files()
    whole = json.loads(entry.read_text())
    everywhere = types.Range(types.Position(0, 0), types.Position(9, 0))
    for batch in range(3):
        for number in range(100):
            write_json(editor.root / f"{ENTRY}{number}.json", damaged(rng, whole))
        markers = await editor.errors("model.py")
        assert (2, 4, 2, 19) in [corners(each.range) for each in markers], batch
        for start in (each.range.start for each in markers):
            assert await editor.hover("model.py", start.line, start.character)
        assert await editor.lenses("model.py")
        assert await editor.actions("model.py", everywhere)
