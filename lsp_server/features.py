"""The protocol's requests and notifications: one short handler each."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from lsprotocol import types
from pygls.uris import to_fs_path

from autograd_diagnosis.output.cache import FOLDER
from autograd_diagnosis.output.text import render

from .fixes.actions import IGNORING, code_actions
from .hover import explain
from .lenses import graph_lenses, lenses
from .markers import Marker, Place
from .page import Destination, PageReply, destinations_of, page_of
from .roots import root_above
from .scripts import ScriptTarget
from .server import Server
from .sources import path_of
from .targets import Target, has_tests, test_at
from .terms import description_for, inlay_hints

CLEAR = "autograd-lsp.clear"
TARGET = "autograd-lsp.target"
NEAREST = "autograd-lsp.nearest"
SCRIPT = "autograd-lsp.script"
PAGE = "autograd-lsp.page"
DESTINATIONS = "autograd-lsp.destinations"
DESCRIPTION = "autograd-lsp.description"


def create_server() -> Server:
    server = Server()
    server.feature(types.INITIALIZE)(initialize)
    server.feature(types.INITIALIZED)(initialized)
    server.feature(types.SHUTDOWN)(shutdown)
    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(opened)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(changed)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(closed)
    server.feature(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS)(folders_changed)
    server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)(caches_changed)
    server.feature(types.TEXT_DOCUMENT_HOVER)(hover)
    server.feature(types.TEXT_DOCUMENT_CODE_LENS)(code_lens)
    server.feature(types.TEXT_DOCUMENT_INLAY_HINT)(inlay_hint)
    quick_fixes = types.CodeActionOptions([types.CodeActionKind.QuickFix])
    server.feature(types.TEXT_DOCUMENT_CODE_ACTION, quick_fixes)(code_action)
    server.command(CLEAR)(clear)
    server.command(TARGET)(target)
    server.command(NEAREST)(nearest)
    server.command(SCRIPT)(script)
    server.command(PAGE)(page)
    server.command(DESTINATIONS)(destinations)
    server.command(DESCRIPTION)(description)
    return server


def initialize(ls: Server, params: types.InitializeParams) -> None:
    given = params.initialization_options
    options = given if isinstance(given, dict) else {}
    ls.hover_shows_diagnostics = options.get("hoverShowsDiagnostics") is True
    ls.client_shows_graphs = options.get("showsGraphs") is True
    ls.gives_inlay_hints = options.get("inlayHints") is not False


def initialized(ls: Server, params: types.InitializedParams) -> None:
    ls.begin()
    if ls.client_can("workspace.did_change_watched_files.dynamic_registration"):
        watcher = types.FileSystemWatcher(f"**/{FOLDER}/*/*.json")
        options = types.DidChangeWatchedFilesRegistrationOptions([watcher])
        method = types.WORKSPACE_DID_CHANGE_WATCHED_FILES
        registration = types.Registration("caches", method, options)
        ls.client_register_capability(types.RegistrationParams([registration]))


async def shutdown(ls: Server, params: None) -> None:
    await ls.end()


def opened(ls: Server, params: types.DidOpenTextDocumentParams) -> None:
    document = params.text_document
    ls.edited(document.uri, document.text)
    ls.search_now.set()


def changed(ls: Server, params: types.DidChangeTextDocumentParams) -> None:
    uri = params.text_document.uri
    ls.edited(uri, ls.workspace.get_text_document(uri).source)


def closed(ls: Server, params: types.DidCloseTextDocumentParams) -> None:
    ls.closed(params.text_document.uri)


def folders_changed(ls: Server, params: types.DidChangeWorkspaceFoldersParams) -> None:
    ls.folders_changed()


def caches_changed(ls: Server, params: types.DidChangeWatchedFilesParams) -> None:
    for change in params.changes:
        parents = Path(to_fs_path(change.uri) or "").parents
        ls.reported_roots.update(each.parent for each in parents if each.name == FOLDER)
    ls.poll_now.set()


def hover(ls: Server, params: types.HoverParams) -> types.Hover | None:
    found = dict(_touching(ls.markers, params.text_document.uri, params.position))
    if not found:
        return None
    formats = ls.client_can("text_document.hover.content_format") or []
    if types.MarkupKind.Markdown in formats:
        texts = (
            explain(marker, ls.sources, place if ls.hover_shows_diagnostics else None)
            for marker, place in found.items()
        )
        text = "\n\n---\n\n".join(texts)
        content = types.MarkupContent(types.MarkupKind.Markdown, text)
    else:
        text = "\n\n".join(render(marker.finding, marker.run.root) for marker in found)
        content = types.MarkupContent(types.MarkupKind.PlainText, text)
    return types.Hover(content, next(iter(found.values())).range)


def code_lens(ls: Server, params: types.CodeLensParams) -> list[types.CodeLens]:
    here = _caused_in(ls.markers, params.text_document.uri)
    makers = [lenses, graph_lenses] if ls.client_shows_graphs else [lenses]
    return [lens for marker in here for make in makers for lens in make(marker)]


def inlay_hint(ls: Server, params: types.InlayHintParams) -> list[types.InlayHint]:
    document = ls.sources.get(path_of(params.text_document.uri))
    if document is None or not ls.gives_inlay_hints:
        return []
    lines = range(params.range.start.line, params.range.end.line + 1)
    return [x for x in inlay_hints(ls.runs.newest_first, document) if x.position.line in lines]


async def code_action(ls: Server, params: types.CodeActionParams) -> list[types.CodeAction]:
    # Match by line, as the cursor is seldom exactly on the expression.
    first, last = params.range.start.line + 1, params.range.end.line + 1
    actions = []
    for marker in _caused_in(ls.markers, params.text_document.uri):
        spans = [each.cause.span for each in (marker, *marker.static_markers)]
        if any(span.line <= last and first <= span.end_line for span in spans):
            actions += await asyncio.to_thread(code_actions, marker)
    return sorted(actions, key=lambda action: action.title.startswith(IGNORING))


def clear(ls: Server) -> None:
    """Delete what runs have found."""
    try:
        ls.runs.clear()
    except OSError as error:
        ls.warn(f"Cannot clear the findings: {error}")
    ls.poll_now.set()


def target(ls: Server, uri: str, scope: str, line: int) -> Target | None:
    """How to run the tests of a "project" or a "file", or the "test" at a line counted from 0."""
    path = Path(to_fs_path(uri) or "")
    folder = path if path.is_dir() else path.parent
    workspace = _workspace_of(ls, folder)
    root = root_above(folder) or workspace
    if scope == "project":
        return {"cwd": str(max(root, workspace)), "args": []}
    document = ls.sources.get(path_of(uri))
    if document is None or not has_tests(path, document.text):
        return None
    names = test_at(document.text, line + 1) if scope == "test" else []
    if scope == "test" and not names:
        return None
    node_id = "::".join([path.relative_to(root).as_posix(), *names])
    return {"cwd": str(root), "args": [f"./{node_id}"]}


def nearest(ls: Server, uri: str, line: int) -> Target | ScriptTarget | None:
    """How to run the test or script that found the marker nearest to a line."""
    path = path_of(uri)
    distances = [
        (min(abs(number - 1 - line) for number in (place.start[0], place.end[0])), found)
        for marker in ls.markers
        if (found := marker.target())
        for place in marker.marked_places
        if place.document.path == path
    ]
    return min(distances, key=lambda pair: pair[0])[1] if distances else None


def script(ls: Server, uri: str) -> ScriptTarget:
    """How to run a file as a script: as it last ran with a finding, else from its workspace."""
    path = path_of(uri)
    for run in ls.runs.newest_first:
        if run.script and run.script.path == path and (stored := run.script.target()):
            return stored
    file = Path(to_fs_path(uri) or "")
    folder = _workspace_of(ls, file.parent)
    return {"cwd": str(folder), "program": str(file.relative_to(folder)), "args": []}


def page(ls: Server, uri: str, line: int, character: int, kind: str) -> PageReply | None:
    """The page of the run's finding that is nearest to a position. An empty `kind` means any."""
    path = path_of(uri)
    distances = [
        ((abs(place.range.start.line - line), abs(place.range.start.character - character)), marker)
        for marker in ls.markers
        if not marker.is_static and kind in ("", marker.finding.kind)
        for place in ([marker.cause] if kind else marker.marked_places)
        if place.document.path == path
    ]
    if not distances:
        return None
    ls.marker_on_page = min(distances, key=lambda pair: pair[0])[1]
    return page_of(ls.marker_on_page, ls.sources)


def destinations(ls: Server) -> dict[str, Destination] | None:
    """Where the lines of the last page are now, even if a later run has removed its finding."""
    return destinations_of(ls.marker_on_page, ls.sources) if ls.marker_on_page else None


def description(ls: Server, uri: str) -> str | None:
    """What the last runs of a file have optimised, as text."""
    return description_for(ls.runs.newest_first, path_of(uri))


def _workspace_of(ls: Server, folder: Path) -> Path:
    around = [each for each in map(Path, ls.folders()) if folder.is_relative_to(each)]
    return max(around, default=folder)


def _caused_in(markers: list[Marker], uri: str) -> list[Marker]:
    path = path_of(uri)
    return [marker for marker in markers if marker.cause.document.path == path]


def _touching(
    markers: list[Marker], uri: str, point: types.Position
) -> Iterator[tuple[Marker, Place]]:
    path = path_of(uri)
    for marker in markers:
        for place in marker.marked_places:
            if place.document.path == path and place.range.start <= point <= place.range.end:
                yield marker, place
