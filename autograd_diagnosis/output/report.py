"""The report file: findings as JSON. `docs/report-format.md` describes it."""

import functools
import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from autograd_diagnosis.model.finding import Finding, Frame, Role
from autograd_diagnosis.model.graph import Graph
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.model.run import RunSummary
from autograd_diagnosis.output.files import Format, write_json
from autograd_diagnosis.source.paths import relative_path

VERSION = 1
MAX_BYTES = 50_000_000
MAX_NODES = 200
MAX_EDGES = 2000


class ReportError(ValueError):
    """A report cannot be read. The message says why."""


class Report(msgspec.Struct):
    """What a report holds. A new field needs a default, so that older files still open."""

    findings: list[Finding]
    runs: list[RunSummary] = []


T = TypeVar("T")
R = TypeVar("R", bound=Report)


class _Parent(msgspec.Struct):
    node: str
    stack: tuple[Frame, ...] = ()


class _StoredFields(msgspec.Struct):
    """The fields that a file holds in another form than `Finding` does."""

    kind: Annotated[str, msgspec.Meta(min_length=1)]
    severity: str = Severity.ERROR
    help: str = ""
    parents: tuple[_Parent, ...] = ()


def write_report(file: Path, report: Report, root: Path) -> None:
    write_json(file, encode_report(report, root), Format.REPORT)


def encode_report(report: Report, root: Path) -> dict[str, Any]:
    others = msgspec.to_builtins(msgspec.structs.replace(report, findings=[]))
    others["runs"] = _map_paths(others["runs"], lambda path: relative_path(path, root))
    findings = [encode_finding(each, root) for each in report.findings]
    return {"version": VERSION, **others, "findings": findings}


def encode_finding(finding: Finding, root: Path) -> dict[str, Any]:
    data = msgspec.to_builtins(finding)
    data["parents"] = [{"node": node, "stack": stack} for node, stack in data["parents"]]
    if graph := data["graph"]:
        graph["nodes"] = [{k: v for k, v in node.items() if v} for node in graph["nodes"]]
    return dict(_map_paths(data, functools.cache(lambda path: relative_path(path, root))))


def read_report(file: Path, root: Path) -> list[Finding]:
    """Return the findings in `file`, with absolute paths. Raises ReportError or OSError."""
    return decode_report(read_json(file), root, Report).findings


def read_json(file: Path, max_bytes: int = MAX_BYTES) -> Any:
    if file.stat().st_size > max_bytes:
        raise ReportError(f"it is larger than {max_bytes // 1_000_000} MB")
    try:
        return json.loads(file.read_bytes())
    except RecursionError:
        raise ReportError("it is nested too deeply") from None
    except ValueError as error:
        raise ReportError(f"it is cut short or is not JSON ({error})") from None


def decode_report(data: Any, root: Path, form: type[R]) -> R:
    """`form` is `Report`, or a subclass with more fields."""
    version = _convert(_convert(data, dict).get("version"), int, "`version`: ")
    if version != VERSION:
        advice = "; upgrade pytest-autograd" if version > VERSION else ""
        raise ReportError(f"it has version {version}, and this release reads {VERSION}{advice}")
    stored = _convert(data.get("findings"), list, "`findings`: ")
    data = {**data, "runs": _with_absolute_paths(data.get("runs", []), root)}
    return _convert({**data, "findings": [decode_finding(each, root) for each in stored]}, form)


def decode_finding(data: Any, root: Path) -> Finding:
    data = {name: value for name, value in _convert(data, dict).items() if value is not None}
    graph = _decode_graph(data.pop("graph", None), root)
    data = _with_absolute_paths(data, root)
    stored = _convert(data, _StoredFields, "in a finding: ")
    data |= {
        "kind": Kind.BACKWARD_ERROR,  # A stand-in: msgspec refuses the kinds of other plugins.
        "severity": Severity.WARNING if stored.severity == "warning" else Severity.ERROR,
        "help": stored.help,
        "parents": [(parent.node, parent.stack) for parent in stored.parents],
        "graph": graph,
    }
    finding = _convert(data, Finding, "in a finding: ")
    _check_spans(finding)
    return replace(finding, kind=Kind.named(stored.kind))


def _check_spans(finding: Finding) -> None:
    spans = finding.spans
    stacks = [span.stack for span in spans] + [stack for _, stack in finding.parents]
    positions = [frame.line for stack in stacks for frame in stack]
    positions += [n for s in spans for n in (s.line, s.column, s.end_line, s.end_column)]
    if not all(1 <= position < 2**31 for position in positions):
        raise ReportError("a position is out of range; lines and columns count from 1")
    if any((span.end_line, span.end_column) < (span.line, span.column) for span in spans):
        raise ReportError("a span ends before it starts")
    if sum(span.role is Role.CAUSE for span in spans) != 1:
        raise ReportError("a finding does not have exactly one cause")


def _decode_graph(data: Any, root: Path) -> Graph | None:
    """Return None for a graph that this release cannot draw. Its finding is whole without it."""
    try:
        graph = _convert(_with_absolute_paths(data, root), Graph)
    except ReportError:
        return None
    nodes = range(len(graph.nodes))
    fits = 0 < len(nodes) <= MAX_NODES and len(graph.edges) <= MAX_EDGES
    has_ends = all(edge.source in nodes and edge.target in nodes for edge in graph.edges)
    return graph if fits and has_ends else None


def _convert(data: Any, form: type[T], context: str = "") -> T:
    try:
        return msgspec.convert(data, form)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise ReportError(f"{context}{str(error)[:200]}") from None


def _with_absolute_paths(data: Any, root: Path) -> Any:
    def absolute(path: str) -> str:
        if "\0" in path:
            raise ReportError("`path` holds a NUL character")
        # Code that has no file is named like "<string>".
        return os.path.normpath(root / path) if path and not path.startswith("<") else path

    try:
        return _map_paths(data, functools.cache(absolute))
    except RecursionError:
        raise ReportError("it is nested too deeply") from None


def _map_paths(data: Any, change: Callable[[str], str], name: str = "") -> Any:
    """Copy JSON data, and apply `change` to every field that is named "path"."""
    if isinstance(data, dict):
        return {key: _map_paths(value, change, key) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_paths(each, change) for each in data]
    return change(data) if name == "path" and isinstance(data, str) else data
