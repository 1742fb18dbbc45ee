"""The fixes that insert or move `zero_grad()`, from a real run to a second one."""

import textwrap

import pytest
from lsprotocol import types

from tests.case_files import SILENT_CASES
from tests.lsp_server.editor import applied
from tests.project import Project

pytestmark = pytest.mark.asyncio(loop_scope="session")

PROGRAM = """\
import autograd_core as torch

def test_training():
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for index in range(12):
        loss = model(torch.randn(4, 2)).pow(2).mean()
{}
"""
WINDOW = "loss.backward()\nif index % 2:\n    optimizer.step()"
READ = "loss.backward()\noptimizer.step()\nprint(model.weight.grad.norm())"
CLOSURE = "def closure():\n    {}loss.backward()\noptimizer.step(closure)"
# The body of a loop, and what it becomes. None stands for no rewrite.
LOOPS = {
    "loss.backward()\noptimizer.step()  # Apply.": (
        "loss.backward()\noptimizer.step()  # Apply.\noptimizer.zero_grad()"
    ),
    WINDOW: f"{WINDOW}\n    optimizer.zero_grad()",
    READ: f"{READ}\noptimizer.zero_grad()",
    CLOSURE.format(""): CLOSURE.format("optimizer.zero_grad()\n    "),
    "loss.backward()\nif index: optimizer.step()": None,
    "loss.backward()\nmodel.zero_grad()  # Clear.\noptimizer.step()": (
        "loss.backward()\noptimizer.step()\nmodel.zero_grad()  # Clear."
    ),
    f"optimizer.zero_grad()\n{WINDOW}": f"{WINDOW}\n    optimizer.zero_grad()",
    f"optimizer.zero_grad()\n{WINDOW}\n    optimizer.zero_grad()": (
        f"{WINDOW}\n    optimizer.zero_grad()"
    ),
}
WITH_A_REWRITE = {
    "test_court_keypoints",
    "test_digit_classifier_epochs",
    "test_inversion_encoder",
    "test_latent_direction",
    "test_leftover_accumulation",
    "test_proxy_metric_learning",
    "test_real_and_fake_passes",
    "test_sensor_forecaster",
    "test_summariser_micro_batches",
}


def program(body):
    return PROGRAM.format(textwrap.indent(body, " " * 8))


async def fix_and_run_again(editor, sources):
    """Return each source after its fix, where it has one. No fixed one may have a finding left."""
    project = Project(editor.root)
    for name, source in sources.items():
        editor.write(name, source)
    project.detect()
    await editor.settle()
    fixed = {}
    for name, source in sources.items():
        (marker,) = editor.shown(name, types.DiagnosticSeverity.Warning)
        *rewrites, ignore = await editor.actions(name, marker.range)
        assert ignore.title.startswith("Ignore") and not ignore.is_preferred
        for rewrite in rewrites:
            assert rewrite.is_preferred
            fixed[name] = applied(source, rewrite)
            editor.write(name, fixed[name])
    await editor.settle()
    for name in fixed:
        assert not editor.shown(name, types.DiagnosticSeverity.Warning)
        assert editor.shown(name, types.DiagnosticSeverity.Information)
    run = project.detect(*fixed)
    assert (run.status, run.findings) == (0, []), run.out
    return fixed


async def test_the_gradients_are_cleared_once_a_step(editor):
    loops = {f"test_{number}.py": body for number, body in enumerate(LOOPS)}
    fixed = await fix_and_run_again(editor, {name: program(x) for name, x in loops.items()})
    assert fixed == {name: program(LOOPS[body]) for name, body in loops.items() if LOOPS[body]}


@pytest.mark.slow
async def test_the_labelled_cases_are_fixed(editor):
    cases = [each for each in SILENT_CASES if each.kind in ("stale-gradient", "lost-gradient")]
    fixed = await fix_and_run_again(editor, {f"{each.name}.py": each.source() for each in cases})
    # The others clear in another function than the one that steps, or have no step to clear after.
    assert fixed.keys() >= {f"{name}.py" for name in WITH_A_REWRITE}
