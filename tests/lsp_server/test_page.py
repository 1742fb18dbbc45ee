"""The command that gives a finding's page. Its lens is tested in VS Code."""

from dataclasses import replace

import pytest

from autograd_diagnosis.model.graph import Graph, GraphEdge, GraphNode, NodeType
from tests.lsp_server.editor import conflict

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_lines_of_a_page_follow_edits(editor):
    finding = conflict(editor.root)
    cause = finding.cause
    op = GraphNode(NodeType.OP, "the_op", path=cause.path, line=cause.line, column=1)
    editor.store(replace(finding, graph=Graph((op, op), (GraphEdge(0, 1),))))
    assert await editor.errors("model.py")
    editor.type("model.py", "# A new line.\n" + (editor.root / "model.py").read_text())
    await editor.settle()

    # This client has not said that it shows graphs.
    assert "Show the graph" not in [lens.title for lens in await editor.lenses("model.py")]
    page = await editor.command("autograd-lsp.page", editor.uri("model.py"), 0, 0, "")
    assert "the_op" in page["html"] and page["title"] == "Graph: inplace-conflict"
    moved = {"uri": editor.uri("model.py"), "line": cause.line}
    assert page["destinations"][f"model.py:{cause.line}"] == moved

    editor.type("model.py", "# Two.\n# New lines.\n" + (editor.root / "model.py").read_text())
    await editor.settle()
    destinations = await editor.command("autograd-lsp.destinations")
    assert destinations[f"model.py:{cause.line}"]["line"] == cause.line + 1


async def test_a_file_without_a_finding_has_no_page(editor):
    assert await editor.command("autograd-lsp.page", editor.uri("model.py"), 0, 0, "") is None
