"""What a release has offered keeps working, and what it has stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest

import autograd_core
from autograd_diagnosis.output import report
from autograd_diagnosis.output.cache import Cache, Command
from pytest_autograd import Adapter, Engine, Finding, Role

RELEASED = Path(__file__).parent / "released"
FIRST, SECOND = RELEASED / "738b539", RELEASED / "71f7d76"
FINDINGS = {
    FIRST: [("inplace-conflict", "error"), ("nan-gradient", "error")],
    SECOND: [("inplace-conflict", "error"), ("stale-gradient", "warning")],
}
each_release = pytest.mark.parametrize("release", FINDINGS, ids=lambda folder: folder.name)


@each_release
def test_a_released_report_opens_whole(release, tmp_path):
    findings = report.read_report(release / "report.json", tmp_path)
    assert [(each.kind, each.severity) for each in findings] == FINDINGS[release]
    assert isinstance(findings[0], Finding) and findings[0].cause.role is Role.CAUSE
    stored = json.loads((release / "report.json").read_text())["findings"]
    for old, finding in zip(stored, findings, strict=True):
        new = report.encode_finding(finding, tmp_path)
        assert {name: new[name] for name in old} == old


@each_release
def test_a_released_cache_opens_whole(release, tmp_path):
    shutil.copytree(release / "cache", tmp_path / ".autograd_cache")
    entries = sorted(Cache(tmp_path).entries(), key=lambda entry: entry.owner)
    findings = [finding for entry in entries for finding in entry.findings if finding.test]
    assert findings == report.read_report(release / "report.json", tmp_path)
    (copy,) = entries[0].sources.values()
    assert copy.read_text() == (release / "model.py").read_text()


def test_a_released_entry_of_a_script_keeps_its_command_and_graph(tmp_path):
    shutil.copytree(SECOND / "cache", tmp_path / ".autograd_cache")
    (entry,) = [each for each in Cache(tmp_path).entries() if each.owner == "train.py"]
    assert entry.command == Command(("train.py", "autograd_core"), False, "/project")
    (finding,) = entry.findings
    assert "log" in {node.name for node in finding.graph.nodes}


@pytest.mark.parametrize("engine", ["autograd_core", "torch"])
def test_a_released_snapshot_is_resumed_at_its_bad_step(project, engine):
    # The script's own data is mended, so the zero can only come from the snapshot's batch.
    source = (SECOND / "train.py").read_text().replace("targets[17] = 0", "targets[17] = 1")
    (project.folder / "train.py").write_text(source)
    run = project.script("--resume", str(SECOND / f"snapshot-{engine}.pt"), "train.py", engine)
    assert (run.status, run.causes) == (1, [("nan-forward", 13)]), run.out
    assert run.findings[0]["step"] == 5 and "index 17 of the data set" in run.out


@each_release
def test_a_released_state_and_module_load(release):
    state = autograd_core.load(release / "state.pt")
    module = autograd_core.load(release / "module.pt", weights_only=False)
    assert state["0.weight"].tolist() == [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]
    module.load_state_dict(state)
    output = module.eval()(autograd_core.ones(1, 2))
    assert output.tolist() == [pytest.approx([2.0, 6.0, 10.0], rel=1e-4)]
    output.sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())


def test_a_kind_from_a_later_release_is_kept(tmp_path):
    text = (FIRST / "report.json").read_text().replace("nan-gradient", "later-kind")
    (tmp_path / "report.json").write_text(text)
    findings = report.read_report(tmp_path / "report.json", tmp_path)
    assert report.encode_finding(findings[1], tmp_path)["kind"] == "later-kind"


def test_an_adapter_that_was_written_against_the_release(project):
    assert hasattr(Adapter, "install") and hasattr(Engine, "storage")
    project.write("toy.py", "")
    project.write(
        "conftest.py",
        """
        import toy
        from pytest_autograd import Adapter
        from autograd_core.tracing import BundledEngine
        from autograd_core import observer
        from pytest_autograd import EngineSpec

        class Toy(Adapter):
            # It stands in for the engine's own adapter, and passes each event on as that did.
            is_inside = False

            def install(self):
                self.earlier = observer.current, observer.training
                observer.current = observer.training = self

            def uninstall(self):
                observer.current, observer.training = self.earlier

            def call(self, name, function, args, kwargs):
                if self.is_inside or self.trace.thread.backward:
                    return function(*args, **kwargs)
                self.is_inside = True
                try:
                    return self.trace.op(name, function, args, kwargs)
                finally:
                    self.is_inside = False

            def backward(self, run, *arguments):
                return self.passes.run(lambda _: run(), *arguments)

            def node_started(self, node, grad_outputs):
                self.passes.node_started(self.trace.thread.backward, node, grad_outputs)

            def node_finished(self, node, grad_outputs, grad_inputs):
                backward = self.trace.thread.backward
                self.passes.node_finished(backward, node, grad_inputs, grad_outputs)

        def pytest_autograd_engines():
            return [EngineSpec("late", lambda: Toy(BundledEngine()))]
        """,
    )
    project.write("late.py", "")
    source = (FIRST / "model.py").read_text().replace("flict():\n", "flict():\n    import late\n")
    project.write("test_a.py", source)
    run = project.detect("-k", "conflict", "--rootdir=.", PYTHONPATH=str(project.folder))
    assert run.causes == [("inplace-conflict", 7)] and "fault of its own" not in run.out
