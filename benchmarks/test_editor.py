"""Prints how long the language server takes to follow one edit, by the number of findings."""

import time

import pytest

from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.kinds import Kind
from tests.lsp_server.editor import Editor, connect, until

EDITS = 5
WRITE = "    y += 1"


def store_findings(editor, count):
    text = "".join(f"def test_{number}():\n    y = make()\n{WRITE}\n" for number in range(count))
    file = editor.write("test_many.py", text)
    for number in range(count):
        line, test = 3 * number + 3, f"test_many.py::test_{number}"
        cause = Span(Role.CAUSE, str(file), line, 5, line, len(WRITE) + 1, "here", source=(WRITE,))
        editor.store(Finding(Kind.INPLACE_CONFLICT, "overwritten", "", (cause,), test=test))
    return text


async def seconds_for_an_edit(root, count):
    async with connect() as client:
        editor = Editor(client, root)
        text = store_findings(editor, count)
        editor.change_folders(added=[root])
        await until(lambda: len(editor.shown("test_many.py")) == count)
        times = []
        for added in range(1, EDITS + 1):
            await editor.settle()
            start, before = time.perf_counter(), editor.shown("test_many.py")[0].range.start.line
            editor.type("test_many.py", "\n" * added + text)
            await until(lambda line=before: editor.shown("test_many.py")[0].range.start.line > line)
            times.append(time.perf_counter() - start)
        return min(times)


@pytest.mark.asyncio
async def test_an_edit(tmp_path):
    few, many = [await seconds_for_an_edit(tmp_path / str(count), count) for count in (200, 2000)]
    print(f"\nan edit with 200 findings: {few:.2f} s; with 2,000: {many:.2f} s ({many / few:.1f})")
