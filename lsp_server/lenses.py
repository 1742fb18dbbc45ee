"""The code lenses over a cause. The client runs their commands: the server runs no code."""

from collections.abc import Iterator

from lsprotocol import types
from pygls.uris import from_fs_path

from autograd_diagnosis.model.kinds import Severity
from autograd_diagnosis.output.text import printable

from .markers import Marker, MarkerState
from .targets import Test

# A script has commands of its own, so that no client gives it to pytest.
_TEST_COMMANDS = "autograd.runTarget", "autograd.debugTarget"
_SCRIPT_COMMANDS = "autograd.runScriptTarget", "autograd.debugScriptTarget"
_MAX_NAME = 60


def lenses(marker: Marker) -> Iterator[types.CodeLens]:
    finder = marker.finder()
    if finder is None:
        return

    def lens(title: str, command: str) -> types.CodeLens:
        return types.CodeLens(marker.cause.range, types.Command(title, command, arguments=[target]))

    target = finder.target()
    run, debug = _TEST_COMMANDS if isinstance(finder, Test) else _SCRIPT_COMMANDS
    name = printable(finder.name.partition("[")[0][:_MAX_NAME])
    if marker.state is not MarkerState.FOUND:
        yield lens(f"Awaits a run: run {name} again", run)
        return
    yield lens(f"Run {name} again", run)
    if marker.finding.severity is Severity.ERROR:  # For a warning, no node fails.
        yield lens("Debug at the failing node", debug)


def graph_lenses(marker: Marker) -> Iterator[types.CodeLens]:
    if marker.finding.graph is not None and marker.state is MarkerState.FOUND:
        where = marker.cause.range
        uri = from_fs_path(marker.cause.document.path)
        arguments = [uri, where.start.line, where.start.character, str(marker.finding.kind)]
        command = types.Command("Show the graph", "autograd.showGraph", arguments=arguments)
        yield types.CodeLens(where, command)
