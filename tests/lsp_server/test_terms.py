"""Loss terms as inlay hints, and the description, from real runs."""

import pytest

from tests.lsp_server.editor import Editor, connect
from tests.project import Project

pytestmark = pytest.mark.asyncio(loop_scope="session")

TIMES = "\N{MULTIPLICATION SIGN}"
TRAIN = """\
import autograd_core as torch

def test_training():
    weight = torch.nn.Parameter(torch.full((2,), 4.0))
    optimizer = torch.optim.SGD([weight], 1.0)
    for _ in range(3):
        fit = weight.mean()  # A comment.
        optimizer.zero_grad()
        (0.5 * fit + 0.25 * weight.sum() + 0.0 * weight.pow(2).sum()).backward()
        optimizer.step()

if __name__ == "__main__":
    test_training()
"""
HINTS = [
    (7, 27, f"{TIMES} 0.5, 4 → 3"),
    (9, 40, f"{TIMES} 0.25, 8 → 6"),
    (9, 68, f"{TIMES} 0, 32 → 18"),
]


async def test_a_term_has_its_hint_until_its_line_is_edited(editor):
    editor.write("train.py", TRAIN)
    Project(editor.root).script("train.py")
    editor.type("train.py", TRAIN)
    assert await editor.hints("train.py") == HINTS
    assert await editor.command("autograd-lsp.description", editor.uri("train.py")) is None

    editor.type("train.py", "# A new line.\n" + TRAIN.replace("0.25", "0.3"))
    assert await editor.hints("train.py") == [(8, *HINTS[0][1:])]
    editor.type("train.py", TRAIN)
    assert await editor.hints("train.py") == HINTS

    async with connect(initialization_options={"inlayHints": False}) as client:
        other = Editor(client, editor.root)
        other.change_folders(added=[editor.root])
        other.type("train.py", TRAIN)
        assert await other.hints("train.py") == []

    await editor.command("autograd-lsp.clear")
    assert await editor.hints("train.py") == []


async def test_a_tests_description_lasts_until_the_test_is_gone(editor):
    project = Project(editor.root)
    editor.write("test_a.py", TRAIN)
    run = project.pytest("--autograd-describe")
    editor.type("test_a.py", TRAIN)
    assert await editor.hints("test_a.py") == HINTS
    description = await editor.command("autograd-lsp.description", editor.uri("test_a.py"))
    assert description.startswith("test_a.py::test_training: 3 steps of SGD")
    assert description in run.out

    editor.write("test_a.py", TRAIN.replace("test_training", "train"))
    project.pytest("--autograd-anomaly")
    assert await editor.hints("test_a.py") == []
