"""The page in Chromium."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect

from autograd_diagnosis.model.graph import Graph, GraphEdge, GraphNode, NodeType
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output.html import render_page
from autograd_diagnosis.output.report import read_report
from tests.case_files import CaseFile
from tests.page.programs import DIVERGING, HEALTHY, made_up_finding
from tests.project import CONFLICT, Project

CASES = Path(__file__).parents[2] / "cases"
EXAMPLES = Path(__file__).parents[3] / "examples" / "faults"
# Each rank calls the model itself, and so passes by the wrapper that averages the gradients.
UNSYNCED = """
    import sys
    import torch

    def train(rank, store):
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        torch.manual_seed(rank)
        model = torch.nn.Linear(2, 1)
        wrapper = torch.nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(wrapper.parameters(), 0.1)
        for _ in range(6):
            optimizer.zero_grad()
            loss = model(torch.randn(4, 2)).pow(2).mean()
            loss.backward()
            optimizer.step()
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(train, (sys.argv[1],), nprocs=2)
"""
CASE_OF = {
    Kind.INPLACE_CONFLICT: "test_attention_many_writes",
    Kind.SILENT_WRITE: "test_data_write_on_saved_output",
    Kind.NAN_FORWARD: "test_entropy_log_of_zero",
    Kind.NAN_GRADIENT: "test_pairwise_distance_sqrt_zero",
    Kind.BACKWARD_ERROR: "test_backward_raises_value_error",
    Kind.FREED_GRAPH: "test_hidden_state_carried_over",
    Kind.BROKEN_GRAPH: "test_codebook_behind_detach",
    Kind.REFUSED_WRITE: "test_padding_rows_from_iteration",
    Kind.INFERENCE_TENSOR: "test_rotary_table_from_inference_mode",
    Kind.UNTRAINED_PARAMETER: "test_branches_in_plain_list",
    Kind.NO_GRADIENT: "test_values_collected_as_floats",
    Kind.STALE_GRADIENT: "test_digit_classifier_epochs",
    Kind.LOST_GRADIENT: "test_sensor_forecaster",
    Kind.LOST_UPDATE: "test_draft_head_linear_decay",
    Kind.LOSS_BROADCAST: "test_advantage_actor_critic",
    Kind.GRAPH_GROWTH: "test_codec_epoch_meters",
    Kind.FAILED_FREEZE: "test_freeze_flag_set_on_module",
    Kind.WRONG_GRADIENT: "test_fused_rms_norm",
}
# The other kinds take their example, whose docstring starts with the kind.
PROGRAMS = {
    Kind(file.read_text().lstrip('"').partition(":")[0]): file
    for file in sorted(EXAMPLES.glob("test_*.py"))
} | {kind: next(CASES.rglob(f"{name}.py")) for kind, name in CASE_OF.items()}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """A project that has run a test for each kind, and one that diverges."""
    project = Project(tmp_path_factory.mktemp("suite"))
    for file in PROGRAMS.values():
        source = CaseFile(file.stem, file.read_text(encoding="utf-8")).source()
        project.write(file.name, source, "torch")
    project.write("test_diverging.py", DIVERGING, "torch")
    checks = "--autograd-gradcheck", "--autograd-probe"
    run = project.detect(*checks, "--autograd-html=page.html", "-k", "not test_fix")
    assert "fault of its own" not in run.out
    return project


def open_page(tab, project):
    tab.goto((project.folder / "page.html").as_uri())
    return tab.locator("article:visible")


def click_through_finding(entry, finding):
    expect(entry.locator("h2").first).to_have_text(finding.message.replace("`", ""))
    cause = finding.cause
    expect(entry.locator(".excerpt mark.cause").first).to_contain_text(
        cause.source[0][cause.column - 1 :][:3]
    )
    stack = entry.locator("details.stack").first
    expect(stack.locator("li").first).to_be_hidden()
    stack.locator("summary").click()
    expect(stack.locator("li").first).to_be_visible()

    nodes, shown = entry.locator(".node"), entry.locator(".inspector > :visible")
    expect(nodes).to_have_count(len(finding.graph.nodes))
    expect(entry.locator(".node.cause")).to_be_in_viewport()
    boxes = nodes.locator(".box").evaluate_all("all => all.map(b => b.getBoundingClientRect())")
    for a, b in itertools.combinations(boxes, 2):
        assert abs(a["top"] - b["top"]) > a["height"] or a["right"] < b["left"]
    lines = Path(cause.path).read_text(encoding="utf-8").splitlines()
    for node in nodes.all():
        node.click()
        expect(node).to_have_attribute("aria-pressed", "true")
        if line := node.get_attribute("data-line"):
            expect(shown.locator("code.line")).to_have_text(lines[int(line) - 1].strip())


@pytest.mark.parametrize("kind", [kind for kind in Kind if kind is not Kind.UNSYNCED_GRADIENT])
def test_each_kind_shows_its_source_and_its_graph(tab, suite, kind):
    findings = read_report(suite.folder / "report.json", suite.folder)
    finding = next(each for each in findings if each.test.startswith(PROGRAMS[kind].name))
    assert finding.kind is kind
    entry = open_page(tab, suite)
    tab.locator("nav a", has_text=f"{PROGRAMS[kind].name}:{finding.cause.line}").click()
    click_through_finding(entry, finding)
    expect(entry.locator(".tests")).to_contain_text(finding.test)


def test_ranks_that_drift_apart_show_a_finding_and_a_timeline_each(tab, project):
    project.write("train.py", UNSYNCED, "torch")
    store = str(project.folder / "store")
    run = project.script("--html=page.html", "train.py", store, GLOO_SOCKET_IFNAME="lo")
    assert [each["kind"] for each in run.findings] == ["unsynced-gradient"], run.out
    (finding,) = read_report(project.folder / "report.json", project.folder)
    click_through_finding(open_page(tab, project), finding)
    expect(tab.locator("nav a", has_text="6 steps")).to_have_count(2)


def test_a_mismatch_shows_both_runs_side_by_side(tab, project):
    project.write("train.py", HEALTHY)
    project.script("--record=before.run", "train.py")
    project.write("train.py", HEALTHY.replace(".mean()", ".sum()"))
    project.script("--compare=before.run", "--html=page.html", "train.py")
    this, other = open_page(tab, project).locator(".sides > *").all()
    expect(this).to_contain_text(re.compile(r"This run.*train.py:13.*pow\(2\).sum\(\)", re.S))
    expect(other).to_contain_text(re.compile(r"other run.*train.py:13.*pow\(2\).mean\(\)", re.S))
    left, right = this.bounding_box(), other.bounding_box()
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]


def test_xdist_gives_one_entry_a_cause_and_the_timeline_of_a_clean_test(tab, project):
    project.write("test_a.py", CONFLICT + "\n    def test_again():\n        test_conflict()\n")
    project.write("test_b.py", HEALTHY)
    run = project.pytest("-p", "xdist", "-n2", "--autograd-html=page.html")
    assert run.status == 1 and f"the page is {project.folder / 'page.html'}" in run.out
    finding, timeline = open_page(tab, project).all()
    tests = ["test_a.py::test_again", "test_a.py::test_conflict"]
    expect(finding.locator(".tests li")).to_have_text(tests)
    expect(timeline.locator("h2")).to_have_text("test_b.py::test_training")
    expect(timeline.locator("output")).to_contain_text("Step 20 loss")
    expect(timeline.locator(".onset, .bad-step")).to_have_count(0)


def test_a_divergence_leads_from_its_finding_to_its_timeline(tab, suite):
    entry = open_page(tab, suite)
    tab.locator("nav a.error", has_text="test_diverging.py").click()
    entry.get_by_role("link", name="step 30").click()
    expect(entry.locator(".onset")).to_have_text("onset: step 30")
    expect(entry.locator(".bad-step")).to_contain_text("bad step: 3")
    expect(entry.locator(".heat > .block")).to_have_count(2)
    expect(entry.locator("tbody th")).to_have_text(["0.weight", "0.bias", "1.weight", "1.bias"])

    entry.get_by_role("slider").press("Home")
    expect(entry.locator("output")).to_contain_text("Step 1 loss")
    onset = entry.locator(".onset").bounding_box()
    is_left_of_its_step = entry.locator(".onset.leftward").count()
    tab.mouse.move(onset["x"] + onset["width"] * is_left_of_its_step, onset["y"] + 5)
    expect(entry.locator("output")).to_contain_text("Step 30 loss")
    tab.go_back()
    expect(entry.locator(".kind")).to_contain_text("nan-forward")


def test_the_keyboard_reaches_the_list_the_filter_and_the_graph(tab, suite):
    entry = open_page(tab, suite)
    kinds = tab.locator("nav a.error, nav a.warning").evaluate_all(
        "all => all.map(a => a.className)"
    )
    assert kinds == sorted(kinds) and set(kinds) == {"error", "warning"}
    tab.keyboard.press("j")
    expect(entry).to_have_id("finding-2")
    tab.keyboard.press("ArrowUp")
    expect(entry).to_have_id("finding-1")
    tab.keyboard.type("/broken-graph")
    expect(tab.locator("nav a:visible")).to_have_count(1)
    tab.keyboard.press("ArrowDown")
    expect(entry.locator(".kind")).to_contain_text("broken-graph")
    expect(entry.locator(".cross")).to_be_visible()
    for _ in range(10):
        if not tab.locator(".node:focus").count():
            tab.keyboard.press("Tab")
    tab.keyboard.press("ArrowDown")
    expect(entry.locator(".node").nth(1)).to_have_attribute("aria-pressed", "true")


def test_the_filter_finds_the_findings_and_the_timeline_of_a_test(tab, project):
    project.write("test_a.py", CONFLICT + "\n    def test_again():\n        test_conflict()\n")
    project.write("test_b.py", DIVERGING)
    project.pytest("--autograd-html=page.html")
    open_page(tab, project)
    shown = tab.locator("nav a:visible b")
    tab.get_by_role("searchbox").fill("test_again")
    expect(shown).to_contain_text(["inplace-conflict"])
    expect(shown).to_have_count(1)
    tab.get_by_role("searchbox").fill("test_training")
    expect(shown).to_have_text(["error nan-forward", "test_training"])


def test_no_entry_is_wider_than_a_narrow_window(tab, suite):
    tab.set_viewport_size({"width": 380, "height": 700})
    entry = open_page(tab, suite)
    for _ in tab.locator("nav a").all():
        expect(entry.locator("h2")).to_be_visible()
        assert tab.evaluate("document.documentElement.scrollWidth") == 380
        tab.keyboard.press("j")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_can_be_switched(tab, suite, scheme):
    def is_dark():
        colour = tab.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    tab.emulate_media(color_scheme=scheme)
    open_page(tab, suite)
    assert is_dark() == (scheme == "dark")
    tab.get_by_role("button", name="Switch theme").click()
    assert is_dark() != (scheme == "dark")


def test_a_thousand_findings_make_a_small_page_whose_last_entry_opens(tab, suite, project):
    found = read_report(suite.folder / "report.json", suite.folder)
    largest = max(found, key=lambda each: len(each.graph.nodes))
    findings = [
        replace(
            largest,
            message=f"number {number}",
            spans=(replace(largest.cause, path=f"test_{number}.py"), *largest.spans[1:]),
        )
        for number in range(1000)
    ]
    file = project.folder / "page.html"
    file.write_text(render_page(findings, suite.folder), encoding="utf-8")
    assert file.stat().st_size < 10_000_000
    entry = open_page(tab, project)
    expect(tab.locator(".graph")).to_have_count(20)
    tab.locator("nav a").last.click()
    expect(entry.locator("h2")).to_have_text("number 999")
    expect(entry.locator(".node")).to_have_count(len(largest.graph.nodes))


def test_the_users_text_stays_text(tab, project):
    text = """</script><img src=x onerror="alert(1)">'&amp;{{ 7 * 7 }}"""
    node = GraphNode(NodeType.OP, text, text, text, text, 1, 1, text, text, role=text, label=text)
    graph = Graph((node, node), (GraphEdge(0, 1),))
    findings = [made_up_finding(line, text, test=text, graph=graph) for line in range(1, 30)]
    findings.append(made_up_finding(30, "a lone \udc80 and an escape \x1b"))
    (project.folder / "page.html").write_bytes(render_page(findings, project.folder).encode())
    entry = open_page(tab, project)
    for position in 0, 28:
        tab.locator("nav a").nth(position).click()
        expect(entry.locator("h2")).to_have_text(text)
        expect(entry.locator(".excerpt code.line")).to_have_text(text)
        expect(tab.locator("img")).to_have_count(0)
    tab.locator("nav a").last.click()
    expect(entry.locator("h2")).to_have_text(r"a lone \udc80 and an escape \x1b")
