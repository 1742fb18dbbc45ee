"""The labelled cases, from a real run of the plugin to markers, fixes and a second run."""

import json

import pytest
from lsprotocol import types

from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output.cache import Cache
from lsp_server.static.check import check_source
from tests.case_files import CASES
from tests.lsp_server.editor import applied
from tests.project import Project

# Notes, for each test, the value of each tensor that it calls backward on.
CONFTEST = """
import json
import pytest
import torch

@pytest.fixture(autouse=True)
def note_losses(request, monkeypatch):
    losses, backward = [], torch.Tensor.backward

    def noting(self, *args, **kwargs):
        losses.append(repr(self.tolist()))
        return backward(self, *args, **kwargs)

    # For some other kinds, the cause is the call of backward, which would now be in this file.
    if request.module.__doc__.startswith("inplace-conflict"):
        monkeypatch.setattr(torch.Tensor, "backward", noting)
    torch.manual_seed(0)
    yield
    request.path.with_suffix(".json").write_text(json.dumps(losses))
"""
SEEN_WITHOUT_A_RUN = {
    "test_attention_many_writes",
    "test_divisor_rewritten_later",
    "test_gan_step_before_generator_backward",
    "test_inplace_chain_after_exp",
    "test_preactivation_relu_inplace",
    "test_residual_iadd_after_relu",
    "test_retained_sample_after_step",
    "test_scale_through_slice_view",
    "test_unit_length_idiv",
    "test_visited_mask_updated",
}
WITH_A_REWRITE = {
    "test_attention_many_writes",
    "test_backward_scales_saved_tensor",
    "test_divisor_rewritten_later",
    "test_dropout_inplace_in_sequential",
    "test_layer_keeps_state_without_cache",
    "test_preactivation_relu_inplace",
    "test_residual_iadd_after_relu",
    "test_unit_length_idiv",
    "test_visited_mask_updated",
}


@pytest.mark.parametrize("engine", ["torch", "bundled"])
def test_the_static_check_on_the_cases(engine):
    marked = {
        case: {finding.cause.line for finding in check_source(case.source(engine), case.name)}
        for case in CASES
    }
    right = {case.name for case, lines in marked.items() if lines and lines <= case.lines("cause")}
    assert right >= SEEN_WITHOUT_A_RUN
    kinds = {case.kind for case, lines in marked.items() if lines}
    assert kinds <= {"inplace-conflict", "silent-write"}


def run_pytest(root, *arguments):
    return Project(root).pytest("--autograd-anomaly", "--tb=no", *arguments)


@pytest.mark.slow
@pytest.mark.asyncio(loop_scope="session")
async def test_each_offered_fix_removes_the_finding_and_keeps_the_values(editor):
    root = editor.root
    editor.write("pytest.ini", "[pytest]\n")
    editor.write("conftest.py", CONFTEST)
    faulty = [case for case in CASES if case.lines("cause")]
    for case in faulty:
        editor.write(f"{case.name}.py", case.source())
    run_pytest(root)
    await editor.settle()

    rewritten, ignored = {}, {}
    for case in faulty:
        (marker,) = editor.shown(f"{case.name}.py")
        assert marker.range.start.line + 1 in case.lines("cause"), case.name
        *rewrites, ignore = await editor.actions(f"{case.name}.py", marker.range)
        ignored[f"{case.name}_ignored.py"] = applied(case.source(), ignore)
        for rewrite in rewrites:
            rewritten[case.name] = applied(case.source(), rewrite)
    assert rewritten.keys() >= WITH_A_REWRITE

    kinds = {case.name: case.kind for case in faulty}
    before = {name: json.loads((root / f"{name}.json").read_text()) for name in rewritten}
    changed = ignored | {f"{name}.py": text for name, text in rewritten.items()}
    for name, text in changed.items():
        editor.write(name, text)
    output = run_pytest(root, "-rp", *changed).out
    owners = {
        entry.owner.partition("::")[0]
        for entry in Cache(root).entries()
        if any(each.severity is Severity.ERROR for each in entry.findings)
    }
    assert owners.isdisjoint(changed)
    for name, losses in before.items():
        assert f"PASSED {name}.py" in output
        assert losses or kinds[name] != "inplace-conflict"
        assert json.loads((root / f"{name}.json").read_text())[: len(losses)] == losses

    await editor.settle()
    for case in faulty:
        assert bool(editor.shown(f"{case.name}.py")) == (case.name not in rewritten)
        warnings = editor.shown(f"{case.name}.py", types.DiagnosticSeverity.Warning)
        assert "inplace-conflict" not in [each.code for each in warnings]
