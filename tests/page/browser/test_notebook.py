"""`%load_ext pytest_autograd` in a real Jupyter kernel."""

import sys
import textwrap

import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager
from playwright.sync_api import expect

from tests.case_files import on_engine
from tests.page.programs import DIVERGING
from tests.project import ENGINES

PATIENCE = 200


class Notebook:
    """Runs cells in a kernel, and gives their outputs."""

    def __init__(self, client, engine):
        self._client = client
        self._engine = engine

    def run(self, source):
        """Return the cell's status, and the contents of its outputs by their type."""
        outputs = {"display_data": [], "error": [], "stream": []}
        reply = self._client.execute_interactive(
            on_engine(textwrap.dedent(source).strip(), self._engine),
            output_hook=lambda each: outputs.get(each["msg_type"], []).append(each["content"]),
            stop_on_error=False,
            timeout=PATIENCE,
        )
        return reply["content"]["status"], outputs

    def finding(self, source, status="error"):
        actual, outputs = self.run(source)
        finding, closing_line = (each["data"] for each in outputs["display_data"])
        assert actual == status and closing_line["text/plain"].startswith("autograd: 1 "), outputs
        return finding, outputs


@pytest.fixture(params=ENGINES)
def notebook(request, project):
    # With no folders to look in, the kernel is that of this Python.
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    manager.connection_file = str(project.folder / "kernel.json")
    manager.kernel_spec.argv[0] = sys.executable
    environment = project.environment(IPYTHONDIR=str(project.folder / "ipython"))
    manager.start_kernel(cwd=project.folder, env=environment)
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(PATIENCE)
        notebook = Notebook(client, request.param)
        assert notebook.run("%load_ext pytest_autograd")[0] == "ok"
        yield notebook
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_finding_names_its_cells_and_appears_as_the_page(notebook, project, tab):
    status, outputs = notebook.run("import torch\ny = torch.ones(3, requires_grad=True).exp()")
    assert status == "ok" and not outputs["display_data"]
    notebook.run("y += 1")
    data, outputs = notebook.finding("y.sum().backward()")
    assert "--> Cell In[3]:1:1" in data["text/plain"] and "Cell In[2]:2" in data["text/plain"]
    assert "ipykernel_" not in data["text/plain"] + data["text/html"]
    (error,) = outputs["error"]
    assert error["ename"] == "RuntimeError" and len("".join(error["traceback"]).splitlines()) < 5

    file = project.folder / "cell.html"
    file.write_text(f'<body data-jp-theme-light="false">{data["text/html"]}', encoding="utf-8")
    tab.goto(file.as_uri())
    view = tab.frame_locator("iframe")
    view.locator(".node.forward").click()
    expect(view.locator(".inspector > :visible")).to_contain_text("Cell In[2]:2")
    expect(view.locator("html")).to_have_attribute("data-theme", "dark")
    expect(tab.locator("iframe")).not_to_have_css("height", "640px")


def test_a_session_of_several_faults(notebook):
    notebook.run("import torch\nmodel = torch.nn.Linear(2, 1)")
    notebook.run("model.requires_grad_(False)")
    for _ in range(2):  # A cell that is run again gets its finding again.
        data, _ = notebook.finding("model(torch.ones(2)).sum().backward()")
        assert "broken-graph" in data["text/plain"] and "--> Cell In[3]" in data["text/plain"]

    data, outputs = notebook.finding(DIVERGING)
    assert outputs["error"][0]["ename"] == "AutogradError"
    assert "onset: step 30" in data["text/html"]

    stale = """
        optimizer = torch.optim.SGD(model.requires_grad_().parameters(), 0.1)
        for _ in range(5):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
    """
    data, _ = notebook.finding(stale, status="ok")
    assert data["text/plain"].startswith("warning[stale-gradient]")

    _, outputs = notebook.run("torch.ones(1, requires_grad=True).exp().backward()")
    (closing_line,) = outputs["display_data"]
    assert closing_line["data"] == {"text/plain": "autograd: no findings in 1 backward pass"}

    status, outputs = notebook.run("def fail():\n    1 / 0\nfail()")
    assert status == "error" and not outputs["display_data"]
    assert "fail" in "".join(outputs["error"][0]["traceback"])

    notebook.run("%unload_ext pytest_autograd")
    status, outputs = notebook.run("torch.zeros(1, requires_grad=True).log().backward()")
    assert status == "ok" and not outputs["display_data"]
