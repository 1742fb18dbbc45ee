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
MODEL = "import torch\nmodel = torch.nn.Linear(2, 1)"
OPTIMIZER = "optimizer = torch.optim.SGD(model.parameters(), 1e-4)"
STALE_STEP = "model(torch.randn(4, 2)).pow(2).mean().backward(); optimizer.step()"
STEP = f"optimizer.zero_grad(); {STALE_STEP}"
CONFLICT = "y = torch.ones(3, requires_grad=True).exp()\ny += 1\ny.sum().backward()"


def loop(steps, body):
    return f"for step in range({steps}):\n    {body}"


def clean(passes):
    return [f"autograd: no findings in {passes} backward pass{'es' * (passes > 1)}"]


class Notebook:
    """Runs cells in a kernel, and keeps their outputs up to date as a front end does."""

    def __init__(self, client, engine):
        self._client = client
        self._engine = engine
        self._displays = {}

    def run(self, source):
        """Return the cell's status, and the contents of its outputs by their type."""
        outputs = {"display_data": [], "update_display_data": [], "error": [], "stream": []}

        def receive(message):
            content = message["content"]
            outputs.get(message["msg_type"], []).append(content)
            if display := content.get("transient", {}).get("display_id"):
                shown = self._displays.setdefault(display, content)
                shown.setdefault("first", content["data"])
                shown["data"] = content["data"]

        reply = self._client.execute_interactive(
            on_engine(textwrap.dedent(source).strip(), self._engine),
            output_hook=receive,
            stop_on_error=False,
            timeout=PATIENCE,
        )
        assert "fault of its own" not in str(outputs["stream"])
        return reply["content"]["status"], outputs

    def texts(self, source):
        """Return the text of all that a cell without an error displays."""
        status, outputs = self.run(source)
        assert status == "ok", outputs
        return [each["data"]["text/plain"] for each in outputs["display_data"]]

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
    expect(tab.locator("pre")).to_be_hidden()

    # A notebook that is not trusted sanitises its outputs, and may hold trusted ones as well.
    untrusted = "html => document.body.appendChild(document.createElement('div')).setHTML(html)"
    tab.evaluate(untrusted, data["text/html"])
    expect(tab.locator("div iframe")).to_have_count(0)
    assert tab.locator("pre:visible").inner_text() == data["text/plain"]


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


def test_running_the_models_cell_again_leaves_the_optimizer_behind(notebook):
    assert notebook.texts(MODEL) == notebook.texts(OPTIMIZER) == []
    assert notebook.texts("1 + 1") == []
    notebook.run(MODEL)
    for _ in range(2):
        data, _ = notebook.finding(loop(5, STEP), status="ok")
        assert data["text/plain"].startswith("warning[untrained-parameter]")
        assert "--> Cell In[5]:2" in data["text/plain"]
        assert "build the optimizer (Cell In[3]:1) after this line" in data["text/plain"]
    assert notebook.texts("1 + 1") == notebook.texts(OPTIMIZER) == []
    assert notebook.texts(loop(5, STEP)) == clean(5)
    notebook.run(f"{MODEL}\n{OPTIMIZER}")
    assert notebook.texts(loop(5, STEP)) == clean(5)


def test_evidence_adds_up_over_cells_and_inner_cells(notebook):
    notebook.run(f"{MODEL}\n{OPTIMIZER}")
    for _ in range(3):
        assert notebook.texts(STALE_STEP) == clean(1)
    data, _ = notebook.finding(STALE_STEP, status="ok")
    assert data["text/plain"].startswith("warning[stale-gradient]")
    # The first of these steps still meets the old gradients.
    assert notebook.texts(loop(2, f"{STALE_STEP}; optimizer.zero_grad()")) == clean(2)

    notebook.run(OPTIMIZER)
    inner_cells = "get_ipython().run_cell('1'); get_ipython().run_cell('')"
    warning, closing_line = notebook.texts(loop(5, f"{STALE_STEP}; {inner_cells}"))
    assert "stale-gradient" in warning and closing_line.endswith("in 5 backward passes")

    notebook.run(f"{OPTIMIZER}; history = []")
    hoard = "history.append(loss := model(torch.randn(2)).sum()); loss.backward(); optimizer.step()"
    shown = [text for _ in range(12) for text in notebook.texts(f"{hoard}; optimizer.zero_grad()")]
    assert any("graph-growth" in text for text in shown)


def test_a_warning_is_not_repeated_under_cells_that_add_nothing_to_it(notebook):
    notebook.run(
        "import torch\nmodel = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout())"
    )
    notebook.run(OPTIMIZER)
    scored = "torch.nn.functional.mse_loss(model(torch.randn(4, 2)), torch.randn(4, 2))"
    validation = f"with torch.no_grad():\n    for _ in range(4): {scored}"
    assert "wrong-mode" in notebook.texts(f"{loop(4, STEP)}\n{validation}")[0]
    assert notebook.texts("1 + 1") == []
    assert notebook.texts(loop(4, STEP)) == clean(4)


def test_code_under_a_magic_keeps_its_source_and_its_cell(notebook):
    notebook.run("import torch")
    cells = [
        (f"%%time\n{CONFLICT}", 3),
        (f"%%capture\n\n{CONFLICT}", 4),
        (f"%%capture\n%%time\n{CONFLICT}", 4),
        (f"%%timeit -n1 -r1\n{CONFLICT}", 3),
        (CONFLICT.replace("y += 1", "%time y += 1"), 2),
        (f'pass\nget_ipython().run_cell("""{CONFLICT}""");', 3),
    ]
    for number, (cell, line) in enumerate(cells, 3):
        _, outputs = notebook.run(cell)
        text = outputs["display_data"][0]["data"]["text/plain"]
        assert f"--> Cell In[{number}]:{line}:1" in text and f"{line} | y += 1" in text
        assert "write `y = y + 1`" in text and "magic" not in text

    # All timed cells have one file name, so a function must keep the source of its own cell.
    notebook.run("%%time\ndef spread(x):\n    return x.sqrt()")
    data, _ = notebook.finding(
        "%%time\nspread(torch.zeros(1, requires_grad=True)).backward()", "ok"
    )
    assert "--> Cell In[9]:3" in data["text/plain"] and "return x.sqrt()" in data["text/plain"]


def test_a_long_loops_warning_has_its_timeline_and_goes_when_it_is_withdrawn(notebook):
    notebook.run(f"{MODEL}\n{OPTIMIZER}")
    for _ in range(2):
        data, outputs = notebook.finding(loop(130, STALE_STEP), status="ok")
        output = outputs["display_data"][0]
        assert "Step 10" in output["first"]["text/html"]
        assert "Step 130" not in output["first"]["text/html"]
        assert "Step 130" in data["text/html"]

    withdrawn = "autograd: the warning about Cell In[4]:2 no longer holds, and is withdrawn"
    assert notebook.texts(loop(5, STEP)) == clean(5)
    assert output["data"] == {"text/plain": withdrawn}

    note, closing_line = notebook.texts(loop(120, f"step < 110 or model.zero_grad(); {STALE_STEP}"))
    assert note.endswith("is withdrawn") and [closing_line] == clean(120)
