"""The graph that a finding keeps."""

import contextlib
import gc
import json
import weakref
from dataclasses import replace
from pathlib import Path

import pytest

import autograd_core as torch
from autograd_diagnosis.explain.fault_graph.check import FaultGraphs
from autograd_diagnosis.model.graph import EdgeType, NodeType
from autograd_diagnosis.output.html import render_page
from autograd_diagnosis.output.report import decode_finding, encode_finding
from pytest_autograd import AutogradError, watch
from tests.page.programs import words_of


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def finding_of(program):
    block = watch(keep_going=True)
    with contextlib.suppress(RuntimeError, AutogradError), block:
        program()
    (finding,) = block.findings
    return finding


def edges_of(graph, type):
    nodes = graph.nodes
    return {(nodes[e.source].name, nodes[e.target].name) for e in graph.edges if e.type is type}


def path_of(graph):
    return [node.name for node in graph.nodes if node.on_path]


def conflict(length=0):
    weight = torch.ones(3, requires_grad=True)
    y = weight.exp()
    y += 1
    for _ in range(length):
        y = y + 1
    y.sum().backward()


def test_an_overwrite_points_from_the_write_to_the_op_that_saved():
    graph = finding_of(conflict).graph
    assert edges_of(graph, EdgeType.OVERWRITES) == {("add_", "exp")}
    assert path_of(graph) == ["exp", "add_", "sum", "backward"]
    weight, exp, *_ = graph.nodes
    assert (weight.type, weight.name, weight.shape) == (NodeType.LEAF, "weight", "[3]")
    assert (exp.expression, exp.shape, exp.role) == ("weight.exp()", "[3]", "forward")
    assert Path(exp.path).read_text().splitlines()[exp.line - 1] == exp.source


def test_a_long_stretch_folds_into_one_node_that_counts_it():
    graph = finding_of(lambda: conflict(3000)).graph
    assert path_of(graph) == ["exp", "add_", "add", "2,999 ops", "sum", "backward"]


def test_the_path_of_a_nan_leaves_out_the_healthy_branch():
    def program():
        x = torch.zeros(2, requires_grad=True)
        (x.log().sum() + x.tanh().mean()).backward()

    graph = finding_of(program).graph
    assert path_of(graph) == ["log", "sum", "add", "backward"]
    assert "tanh" in {node.name for node in graph.nodes}


def test_the_path_of_a_nan_gradient_leads_back_to_the_leaf():
    def program():
        x = torch.zeros(2, requires_grad=True)
        (x * 2).sqrt().sum().backward()

    assert path_of(finding_of(program).graph) == ["x", "mul", "sqrt"]


def test_a_cut_shows_what_lay_behind_it():
    def program():
        layer = torch.nn.Linear(2, 2)
        layer(torch.ones(2)).tanh().detach().sum().backward()

    graph = finding_of(program).graph
    assert edges_of(graph, EdgeType.CUT) == {("tanh", "detach")}
    assert {("weight", "tanh"), ("detach", "backward")} <= edges_of(graph, EdgeType.INDIRECT)


@pytest.mark.parametrize("keeps_loss", [True, False])
def test_a_warning_gets_its_graph_without_taking_it_at_each_step(monkeypatch, keeps_loss):
    taken = []
    take = FaultGraphs._take
    monkeypatch.setattr(FaultGraphs, "_take", lambda *args: taken.append(1) or take(*args))

    def program():
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(20):
            loss = model(torch.ones(2)).sum()
            loss.backward()
            if not keeps_loss:
                del loss
            optimizer.step()

    finding = finding_of(program)
    assert finding.kind == "stale-gradient"
    weight, *path = path_of(finding.graph)
    assert weight in ("weight", "bias")  # The finding names both.
    assert path == ["linear", "sum", "backward", "the optimizer's step"]
    assert len(taken) == (1 if keeps_loss else 2)


def test_taking_the_graph_keeps_no_tensor_and_no_node_alive():
    gc.disable()
    try:
        with pytest.raises(AutogradError) as raised, watch(keep_going=True):
            x = torch.zeros(2, requires_grad=True)
            loss = x.sqrt().sum()
            loss.backward()
            references = [weakref.ref(each) for each in (loss, loss.grad_fn)]
            del loss
            alive = [each() for each in references]
    finally:
        gc.enable()
    assert "sum" in {node.name for node in raised.value.finding.graph.nodes}
    assert alive == [None, None]


def test_a_graph_comes_back_whole_from_a_report():
    finding, root = finding_of(conflict), Path(__file__).parent
    data = json.loads(json.dumps(encode_finding(finding, root)))
    assert {node["path"] for node in data["graph"]["nodes"]} == {"test_graph.py"}
    assert decode_finding(data, root).graph == finding.graph


@pytest.mark.parametrize(
    "graph",
    [
        None,
        7,
        {"nodes": [], "edges": []},
        {"nodes": [3], "edges": []},
        {"nodes": [{"type": "from the future"}], "edges": []},
        {"nodes": [{"type": "op", "line": "1"}], "edges": []},
        {"nodes": [{"type": "op"}], "edges": [{"source": 0, "target": 1, "type": "flow"}]},
    ],
)
def test_a_finding_with_no_graph_or_a_bad_one_is_still_shown(graph, tmp_path):
    data = {**encode_finding(finding_of(conflict), tmp_path), "graph": graph}
    page = words_of(render_page([decode_finding(data, tmp_path)], tmp_path))
    assert "was overwritten" in page and "No graph was recorded" in page


def test_a_graph_with_a_cycle_is_drawn(tmp_path):
    finding = finding_of(conflict)
    edges = finding.graph.edges
    backwards = [replace(edge, source=edge.target, target=edge.source) for edge in edges]
    graph = replace(finding.graph, edges=(*edges, *backwards))
    page = render_page([replace(finding, graph=graph)], tmp_path)
    assert page.count('<g class="node') == len(graph.nodes)
