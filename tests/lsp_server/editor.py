"""A real server on stdio, driven as an editor drives it."""

import asyncio
import contextlib
import itertools
import sys

from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities

from autograd_diagnosis.model.finding import Finding, Frame, Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output.cache import Cache
from autograd_diagnosis.source.syntax import split_lines
from lsp_server.files import read_source

MODEL = """\
def attend(scores, gain):
    weights = scores.softmax(dim=-1)
    weights *= gain
    return weights
"""
TESTS = """\
from model import attend


def test_one():
    attend(scores, 2).sum().backward()


def test_two():
    attend(scores, 3).sum().backward()
"""
PLAIN_CONFLICT = """\
import torch


class Gate(torch.nn.Module):
    def forward(self, x):
        y = torch.sigmoid(x)
        y *= 2
        return y
"""
PATIENCE_SECONDS = 60
_ids = itertools.count()


def span(role, file, code, label="", **fields):
    """The span of the first `code` in a file."""
    text = "\n".join(split_lines(read_source(str(file))))
    before, after = text[: text.index(code)], text[: text.index(code) + len(code)]
    start, end = ((part.count("\n") + 1, len(part) - part.rfind("\n")) for part in (before, after))
    source = tuple(text.split("\n")[start[0] - 1 : end[0]])
    return Span(role, str(file), *start, *end, label, source=source, **fields)


def finding(file, code, test=None, kind=Kind.INPLACE_CONFLICT, message="overwritten", **fields):
    cause = span(Role.CAUSE, file, code, "overwritten here")
    spans = (cause, *fields.pop("others", ()))
    return Finding(kind, message, fields.pop("help", ""), spans, test=test, **fields)


def conflict(root, test="test_model.py::test_one", **fields):
    """Write MODEL and TESTS where they are missing, and give the finding of one test."""
    root.mkdir(parents=True, exist_ok=True)
    for name, text in ("model.py", MODEL), ("test_model.py", TESTS):
        if not (root / name).exists():
            (root / name).write_text(text)
    stack = (
        Frame(str(root / "test_model.py"), 5, "test_one", "attend(scores, 2).sum().backward()"),
        Frame(str(root / "model.py"), 2, "attend", "weights = scores.softmax(dim=-1)"),
    )
    saved = span(Role.FORWARD, root / "model.py", "scores.softmax(dim=-1)", "saved", stack=stack)
    return finding(root / "model.py", "weights *= gain", test, others=[saved], **fields)


def corners(where):
    return where.start.line, where.start.character, where.end.line, where.end.character


def applied(text, action):
    """The text after a code action, for a source without characters beyond 16 bits."""
    ((edit,),) = action.edit.changes.values()
    lines = text.splitlines(keepends=True)
    start, end = (
        len("".join(lines[: each.line])) + each.character
        for each in (edit.range.start, edit.range.end)
    )
    return text[:start] + edit.new_text + text[end:]


@contextlib.asynccontextmanager
async def connect(capabilities=None, **params):
    client = await ClientServerConfig([sys.executable, "-P", "-m", "lsp_server"]).start()
    client.registrations, client.lens_refreshes = [], []
    client.feature(types.CLIENT_REGISTER_CAPABILITY)(
        lambda params: client.registrations.extend(params.registrations)
    )
    client.feature(types.WORKSPACE_CODE_LENS_REFRESH)(
        lambda params: client.lens_refreshes.append(params)
    )
    capabilities = capabilities or client_capabilities("visual_studio_code")
    await client.initialize_session(types.InitializeParams(capabilities, **params))
    try:
        yield client
    finally:
        await client.shutdown_session()
        await client.stop()


async def until(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


class Editor:
    def __init__(self, client, root):
        self.client = client
        self.root = root
        self._open = set()

    def uri(self, name):
        return (self.root / name).as_uri()

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.root / name

    def store(self, found, root=None):
        Cache(root or self.root).store(found.test or found.cause.path, [found])

    def change_folders(self, added=(), removed=()):
        folders = (
            [types.WorkspaceFolder(each.as_uri(), each.name) for each in paths]
            for paths in (added, removed)
        )
        event = types.WorkspaceFoldersChangeEvent(*folders)
        self.client.workspace_did_change_workspace_folders(
            types.DidChangeWorkspaceFoldersParams(event)
        )

    def type(self, name, text):
        """Open the file or change its buffer, and do not save."""
        uri, version = self.uri(name), next(_ids)
        if name in self._open:
            document = types.VersionedTextDocumentIdentifier(version=version, uri=uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(
                types.DidChangeTextDocumentParams(document, [change])
            )
        else:
            item = types.TextDocumentItem(uri, "python", version, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self._open.add(name)

    def close(self, *names):
        for name in names or list(self._open):
            self._open.remove(name)
            params = types.DidCloseTextDocumentParams(self._document(name))
            self.client.text_document_did_close(params)

    def shown(self, name, severity=types.DiagnosticSeverity.Error):
        published = self.client.diagnostics.get(self.uri(name), [])
        return [each for each in published if each.severity == severity]

    async def settle(self):
        """Wait until the server has dealt with all so far: it does so before a last change."""
        name = f"sentinel_{next(_ids)}.py"
        self.store(finding(self.write(name, "x = 1\n"), "x"))
        self.type(f"static_{name}", PLAIN_CONFLICT)
        warning = types.DiagnosticSeverity.Warning
        await until(lambda: self.shown(name) and self.shown(f"static_{name}", warning))
        await self.lenses(name)  # its answer comes after the rest of that batch of markers
        self.close(f"static_{name}")

    async def errors(self, name):
        await self.settle()
        return self.shown(name)

    async def warnings(self, name):
        await self.settle()
        return self.shown(name, types.DiagnosticSeverity.Warning)

    async def awaiting(self, name):
        await self.settle()
        return self.shown(name, types.DiagnosticSeverity.Information)

    async def error_lines(self, name):
        return [each.range.start.line + 1 for each in await self.errors(name)]

    async def hover(self, name, line, character):
        params = types.HoverParams(self._document(name), types.Position(line, character))
        hover = await self.client.text_document_hover_async(params)
        return hover and hover.contents.value

    async def lenses(self, name):
        params = types.CodeLensParams(self._document(name))
        return [lens.command for lens in await self.client.text_document_code_lens_async(params)]

    async def hints(self, name):
        """Return the line, the column and the label of each inlay hint. Lines count from 1."""
        await self.settle()
        whole = types.Range(types.Position(0, 0), types.Position(10_000, 0))
        params = types.InlayHintParams(self._document(name), whole)
        hints = await self.client.text_document_inlay_hint_async(params)
        return [(each.position.line + 1, each.position.character, each.label) for each in hints]

    async def actions(self, name, where):
        params = types.CodeActionParams(self._document(name), where, types.CodeActionContext([]))
        return await self.client.text_document_code_action_async(params)

    async def command(self, name, *arguments):
        params = types.ExecuteCommandParams(name, list(arguments))
        return await self.client.workspace_execute_command_async(params)

    def _document(self, name):
        return types.TextDocumentIdentifier(self.uri(name))
