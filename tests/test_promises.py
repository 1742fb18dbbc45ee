"""What a release has offered keeps working, and what it has stored opens whole."""

import json
import shutil
from pathlib import Path

import autograd_core
from autograd_diagnosis.output import report
from autograd_diagnosis.output.cache import Cache
from pytest_autograd import Adapter, Engine, Finding, Kind, Role

RELEASED = Path(__file__).parent / "released"
KINDS = [Kind.INPLACE_CONFLICT, Kind.NAN_GRADIENT]


def test_a_released_report_opens_whole(tmp_path):
    findings = report.read_report(RELEASED / "report.json", tmp_path)
    assert [(each.kind, each.severity) for each in findings] == [(kind, "error") for kind in KINDS]
    assert isinstance(findings[0], Finding) and findings[0].cause.role is Role.CAUSE
    stored = json.loads((RELEASED / "report.json").read_text())["findings"]
    for old, new in zip(
        stored, report.encode_report(report.Report(findings), tmp_path)["findings"], strict=True
    ):
        assert {name: new[name] for name in old} == old


def test_a_released_cache_opens_whole(tmp_path):
    shutil.copytree(RELEASED / "cache", tmp_path / ".autograd_cache")
    entries = sorted(Cache(tmp_path).entries(), key=lambda entry: entry.owner)
    findings = [finding for entry in entries for finding in entry.findings]
    assert findings == report.read_report(RELEASED / "report.json", tmp_path)
    (copy,) = entries[0].sources.values()
    assert copy.read_text() == (RELEASED / "model.py").read_text()


def test_a_released_state_and_module_load():
    state = autograd_core.load(RELEASED / "state.pt")
    module = autograd_core.load(RELEASED / "module.pt", weights_only=False)
    assert state["0.weight"].tolist() == [[0.0, 1.0], [2.0, 3.0], [4.0, 5.0]]
    module.load_state_dict(state)
    output = module.eval()(autograd_core.ones(1, 2))
    autograd_core.testing.assert_close(output, autograd_core.tensor([[2.0, 6.0, 10.0]]))
    output.sum().backward()
    assert all(parameter.grad is not None for parameter in module.parameters())


def test_a_kind_from_a_later_release_is_kept(tmp_path):
    text = (RELEASED / "report.json").read_text().replace("nan-gradient", "later-kind")
    (tmp_path / "report.json").write_text(text)
    findings = report.read_report(tmp_path / "report.json", tmp_path)
    assert (
        report.encode_report(report.Report(findings), tmp_path)["findings"][1]["kind"]
        == "later-kind"
    )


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
                self.earlier, observer.current = observer.current, self

            def uninstall(self):
                observer.current = self.earlier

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
    source = (
        (RELEASED / "model.py").read_text().replace("flict():\n", "flict():\n    import late\n")
    )
    project.write("test_a.py", source)
    run = project.detect("-k", "conflict", "--rootdir=.", PYTHONPATH=str(project.folder))
    assert run.causes == [("inplace-conflict", 7)] and "fault of its own" not in run.out
