"""The page of one finding, for a panel in the editor."""

from collections.abc import Iterator
from typing import TypedDict

from pygls.uris import from_fs_path

from autograd_diagnosis.model.finding import Finding, Frame
from autograd_diagnosis.output.html import render_page
from autograd_diagnosis.output.html.source import shown_path
from autograd_diagnosis.output.text import printable, shown_lines

from .markers import Marker
from .sources import Sources


class Destination(TypedDict):
    """Where a line of the page is now. The line counts from 0."""

    uri: str
    line: int


class PageReply(TypedDict):
    """A document, with the destination of each "path:line" in it that still exists."""

    title: str
    html: str
    destinations: dict[str, Destination]


def page_of(marker: Marker, sources: Sources) -> PageReply:
    return {
        "title": printable(f"Graph: {marker.finding.kind}"),
        "html": render_page([marker.finding], marker.run.root),
        "destinations": destinations_of(marker, sources),
    }


def destinations_of(marker: Marker, sources: Sources) -> dict[str, Destination]:
    finding, root = marker.finding, marker.run.root
    destinations: dict[str, Destination] = {}
    for frame in dict.fromkeys(_lines_in(finding)):
        line, uri = marker.line_of(frame, sources), from_fs_path(frame.path)
        if line is not None and uri is not None:
            key = printable(f"{shown_path(frame.path, root)}:{frame.line}")
            destinations[key] = {"uri": uri, "line": line - 1}
    return destinations


def _lines_in(finding: Finding) -> Iterator[Frame]:
    for span in finding.spans:
        yield from (Frame(span.path, number) for number in shown_lines(span))
        yield from span.stack
    for _, stack in finding.parents:
        yield from stack
    for node in finding.graph.nodes if finding.graph else ():
        if node.path and node.line > 0:
            yield Frame(node.path, node.line, source=node.source.strip())
