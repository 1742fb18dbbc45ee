"""A marker whose code was edited or ignored stays, and says that it awaits a run."""

import pytest

from autograd_diagnosis.model.kinds import Kind, Severity
from tests.lsp_server.editor import MODEL, applied, conflict, corners, finding

pytestmark = pytest.mark.asyncio(loop_scope="session")

FUNCTION = """\
class Block:
    def __init__(self):
        self.act = nn.ReLU(inplace=True)

    def run(self, x):
        y = x.exp()
        {}
        return y
"""


async def test_a_comment_leaves_the_marker_as_it_is(editor):
    editor.store(conflict(editor.root))
    editor.type("model.py", MODEL.replace("*= gain", "*= gain  # hm"))
    assert await editor.error_lines("model.py") == [3]


async def test_an_edited_cause_awaits_a_run(editor):
    editor.store(conflict(editor.root))
    editor.type("model.py", "\n" + MODEL.replace("*= gain", "= weights * gain"))
    (marker,) = await editor.awaiting("model.py")
    assert corners(marker.range) == (3, 4, 3, 28)
    assert marker.message == "edited, and awaits a run: overwritten"
    assert len(editor.client.diagnostics[editor.uri("model.py")]) == 1
    (lens,) = await editor.lenses("model.py")
    assert (lens.title, lens.command) == ("Awaits a run: run test_one again", "autograd.runTarget")


async def test_a_new_finding_on_the_edited_line_takes_its_place(editor):
    editor.store(conflict(editor.root))
    file = editor.write("model.py", MODEL.replace("*= gain", "/= gain"))
    editor.store(finding(file, "weights /= gain", "test_model.py::test_two"))
    assert not await editor.awaiting("model.py")
    assert await editor.error_lines("model.py") == [3]


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("y *= 2", "y *= 2"),
        ("y[:, 0] *= 2", "y[:, 0] *= 2"),
        ("y[0] = y[1] * y[2]", "y[0]"),
        ("y = self.act(y)", "self.act(y)"),
    ],
)
async def test_a_fix_is_not_offered_twice(editor, statement, cause):
    source = FUNCTION.format(statement)
    editor.store(finding(editor.write("model.py", source), cause))
    (error,) = await editor.errors("model.py")
    fix, _ = await editor.actions("model.py", error.range)
    editor.type("model.py", applied(source, fix))
    (marker,) = await editor.awaiting("model.py")
    assert not editor.shown("model.py")
    assert not await editor.actions("model.py", marker.range)


@pytest.mark.parametrize(
    ("kind", "still_fails"), [(Kind.INPLACE_CONFLICT, True), (Kind.NAN_FORWARD, False)]
)
async def test_ignoring_says_whether_the_code_still_fails(editor, kind, still_fails):
    editor.store(conflict(editor.root, kind=kind))
    (error,) = await editor.errors("model.py")
    *_, ignore = await editor.actions("model.py", error.range)
    editor.type("model.py", applied(MODEL, ignore))
    (marker,) = await editor.awaiting("model.py")
    assert marker.message.startswith("ignored")
    assert ("still fail" in ignore.title) == ("still fail" in marker.message) == still_fails


async def test_a_findings_own_fix_is_offered_while_its_text_is_what_ran(editor):
    source = "history.append(\n    loss\n)\n"
    fields = {"kind": Kind.GRAPH_GROWTH, "severity": Severity.WARNING}
    fix = "history.append(loss.item())"
    editor.store(finding(editor.write("train.py", source), source.strip(), fix=fix, **fields))
    editor.type("train.py", "\n" + source)
    (warning,) = await editor.warnings("train.py")
    action, _ = await editor.actions("train.py", warning.range)
    assert action.is_preferred and applied("\n" + source, action) == f"\n{fix}\n"

    editor.type("train.py", source.replace("loss", "loss  # which the fix would delete"))
    (warning,) = await editor.warnings("train.py")
    (ignore,) = await editor.actions("train.py", warning.range)
    assert ignore.title == "Ignore graph-growth on this line"
