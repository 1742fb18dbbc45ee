"""How a node and a backward call appear in a finding."""

from dataclasses import replace
from typing import Any

from autograd_diagnosis.debugger.stop import Diagnosis, Stack
from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.trace.check import Check
from autograd_diagnosis.trace.engine import Engine, Tensor
from autograd_diagnosis.trace.events import Backward, NodeRun
from autograd_diagnosis.trace.tables import NodeRecord


def backward_span(spans: Spans, site: Site) -> Span:
    return spans.span(site, Role.BACKWARD, f"{site.op}() was called here")


def when_called(spans: Spans, site: Site) -> str:
    return f"when {spans.place(site)} called {site.op}()"


def dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def describe(tensor: Tensor) -> str:
    return f"{dtype_of(tensor)}{list(tensor.shape)}"


def with_node(spans: Spans, finding: Finding, name: str, record: NodeRecord | None) -> Finding:
    parents = []
    while record is not None and record.parent is not None:
        parents.append((record.parent[0], spans.stack(record.site)))
        record = record.parent[1]
    return replace(finding, node=name, parents=tuple(parents))


def node_values(engine: Engine, run: NodeRun) -> dict[str, Any]:
    """Return the variables that a debugger stop at a node shows."""
    return {
        "node": run.node,
        "grad_outputs": None if run.grad_outputs is None else tuple(run.grad_outputs),
        "grad_inputs": tuple(run.grad_inputs) or None,
        "saved_tensors": tuple(engine.saved(run.node) or ()),
    }


def in_backward(
    check: Check,
    diagnosis: Diagnosis,
    backward: Backward,
    run: NodeRun | None = None,
    stop_at: Site | None = None,
) -> Diagnosis:
    """Add the backward call to a diagnosis, and the node that it is about."""
    spans = (*diagnosis.finding.spans, backward_span(check.spans, backward.site))
    diagnosis.finding = replace(diagnosis.finding, spans=spans, backward_number=backward.number)
    if stop_at is not None:
        diagnosis.stack = Stack(stop_at)
    if run is not None:
        diagnosis.finding = with_node(check.spans, diagnosis.finding, run.node.name(), run.record)
        if check.collector.kept_locals is not None:
            diagnosis.values = node_values(check.engine, run)
    return diagnosis
