"""The server's state, and the background work that keeps the editor's markers up to date."""

import asyncio
import contextlib
import importlib.metadata
import operator
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

from autograd_diagnosis.output.text import printable

from . import diagnostics
from .files import TooBig, Unreadable
from .lenses import lenses
from .markers import Marker
from .placing import place_markers, prediction
from .roots import find_roots
from .runs import StoredRun, StoredRuns
from .sources import Document, Sources
from .static.worker import Worker

POLL_SECONDS = 0.2
SEARCH_SECONDS = 0.5
# In a large workspace, wait this many times as long as the last poll or search took.
_POLL_REST, _SEARCH_REST = 10, 50


class Server(LanguageServer):
    """Knows the open files and the caches, and publishes their markers."""

    def __init__(self) -> None:
        version = importlib.metadata.version("pytest-autograd")
        # Ask for whole texts: pygls applies a partial edit wrongly after a form feed.
        super().__init__("autograd-lsp", version, types.TextDocumentSyncKind.Full)
        self.runs = StoredRuns()
        self.hover_shows_diagnostics = False  # whether the client puts them above our hover
        self.client_shows_graphs = False  # It has the command that the graph's lens calls.
        self.gives_inlay_hints = True
        self.marker_on_page: Marker | None = None  # That of the last page that was asked for.
        self.reported_roots: set[Path] = set()  # by the client's file watching
        self._roots: set[Path] = set()
        self.poll_now = asyncio.Event()
        self.search_now = asyncio.Event()
        self._check_now = asyncio.Event()
        self._worker = Worker()
        self._unchecked: dict[str, None] = {}  # paths, in the order of their edits
        self._predictions: dict[str, StoredRun] = {}
        self._skipped: set[str] = set()
        self._markers: list[Marker] | None = None
        self._is_published = False
        self._published: dict[str, list[types.Diagnostic]] = {}
        self._lensed: Sequence[object] = []
        self._tasks: list[asyncio.Task[None]] = []

    def begin(self) -> None:
        self.sources = Sources(self.workspace.position_codec)
        self.sources.set_folders(self.folders())
        self._tasks = [
            asyncio.create_task(self._repeat(self._search, self.search_now)),
            asyncio.create_task(self._repeat(self._poll, self.poll_now)),
            asyncio.create_task(self._repeat(self._check, self._check_now)),
        ]

    async def end(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._worker.stop()

    def client_can(self, capability: str) -> Any:
        """A capability of the client by its dotted name, or None."""
        with contextlib.suppress(AttributeError):
            return operator.attrgetter(capability)(self.client_capabilities)
        return None

    def folders(self) -> list[str]:
        uris = [folder.uri for folder in self.workspace.folders.values()]
        paths = map(to_fs_path, uris or [self.workspace.root_uri or ""])
        return [path for path in paths if path]

    @property
    def markers(self) -> list[Marker]:
        if self._markers is None:
            predictions = self._predictions.values()
            self._markers = place_markers(self.runs.newest_first, predictions, self.sources)
        return self._markers

    def edited(self, uri: str, text: str) -> None:
        self._unchecked[self.sources.put_buffer(uri, text).path] = None
        self._check_now.set()
        self._outdate()

    def closed(self, uri: str) -> None:
        self.sources.close_buffer(uri)
        still_open = self.sources.buffers
        self._predictions = {
            path: run for path, run in self._predictions.items() if path in still_open
        }
        self._skipped &= still_open.keys()
        self._outdate()

    def folders_changed(self) -> None:
        self.sources.set_folders(self.folders())
        self.reported_roots.clear()
        self.search_now.set()
        self._outdate()

    def warn(self, message: str) -> None:
        # VS Code turns "[text](command:...)" in a notification into a link.
        text = printable(message).replace("](", "] (")
        self.window_show_message(types.ShowMessageParams(types.MessageType.Warning, text))

    def log(self, message: str) -> None:
        self.window_log_message(types.LogMessageParams(types.MessageType.Info, printable(message)))

    async def _repeat(
        self, work: Callable[[], Awaitable[float | None]], wake: asyncio.Event
    ) -> None:
        """Do `work` again after the seconds that it returns, or as soon as `wake` is set."""
        while True:
            wake.clear()
            try:
                rest = await work()
            except Exception as error:  # a bug here must not freeze the markers for good
                self.log(f"Internal error: {error!r}")
                rest = 5.0
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(rest):
                    await wake.wait()

    async def _search(self) -> float:
        # A client with no workspace, such as an editor of one file, still has markers.
        buffers = [Path(path) for path in self.sources.buffers if Path(path).is_absolute()]
        started = time.monotonic()
        roots = await asyncio.to_thread(find_roots, self.folders(), buffers)
        if roots != self._roots:
            self._roots = roots
            self.poll_now.set()
        return max(SEARCH_SECONDS, (time.monotonic() - started) * _SEARCH_REST)

    async def _poll(self) -> float:
        started = time.process_time()
        roots = self._roots | self.reported_roots
        changed, complaints = await asyncio.to_thread(self.runs.refresh, roots)
        rest = POLL_SECONDS if changed else (time.process_time() - started) * _POLL_REST
        for complaint in complaints:
            self.warn(complaint)
        if changed and self.client_can("workspace.inlay_hint.refresh_support"):
            self.workspace_inlay_hint_refresh(None)
        if self.sources.forget_changed() or changed:
            self._markers, self._is_published = None, False
        if not self._is_published:
            self._publish()
        return max(POLL_SECONDS, rest)

    async def _check(self) -> None:
        while self._unchecked:
            path = next(iter(self._unchecked))
            del self._unchecked[path]
            if document := self.sources.buffers.get(path):
                await self._check_document(document)

    async def _check_document(self, document: Document) -> None:
        try:
            findings = await self._worker.check(document.text, document.path)
            self._skipped.discard(document.path)
        except TooBig as reason:
            if document.path not in self._skipped:
                self.log(f"The static check skips {document.path}: {reason}.")
            self._skipped.add(document.path)
            findings = []
        except Unreadable:
            return  # The code does not parse yet. Keep the last markers.
        if document.path in self.sources.buffers:
            self._predictions[document.path] = prediction(document, findings)
            self._outdate()

    def _outdate(self) -> None:
        self._markers, self._is_published = None, False
        self.poll_now.set()

    def _publish(self) -> None:
        self._is_published = True
        current = diagnostics.by_uri(self.markers)
        # The clearing goes first: a client may take two spellings of a URI for the same file.
        for uri in [*(self._published.keys() - current.keys()), *current]:
            if current.get(uri) != self._published.get(uri):
                params = types.PublishDiagnosticsParams(uri, current.get(uri, []))
                self.text_document_publish_diagnostics(params)
        self._published = current
        lensed = [(each.cause.document.path, list(lenses(each))) for each in self.markers]
        lensed = [(path, found) for path, found in lensed if found]
        if lensed != self._lensed and self.client_can("workspace.code_lens.refresh_support"):
            self.workspace_code_lens_refresh(None)
        self._lensed = lensed
