"""What appears under a cell."""

import html
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autograd_diagnosis.history.history import History
from autograd_diagnosis.model.finding import Finding
from autograd_diagnosis.output import text
from autograd_diagnosis.output.html import render_page

# A notebook that is not trusted drops the style and the frame, and so shows the text.
# The page sets the frame's height itself. This one is for a front end that runs no scripts.
_VIEW = (
    "<style>iframe[data-autograd] + pre {{ display: none }}</style>"
    '<iframe data-autograd title="pytest-autograd" srcdoc="{page}" '
    'style="width: 100%; height: 640px; border: 1px solid #8884; border-radius: 8px"></iframe>'
    "<pre>{text}</pre>"
)


class Outputs:
    """Shows each finding in an output of its own, which can be replaced later."""

    def __init__(self, shell: Any) -> None:
        self._publish = shell.display_pub.publish  # `%%capture` replaces the shell's publisher.
        self.can_replace = hasattr(shell, "kernel")  # A terminal would print it all again.
        self._ids: dict[object, str] = {}  # The latest output of each cause.

    def say(self, sentence: str) -> None:
        self._publish(_sentence(sentence))

    def show(
        self, finding: Finding, root: Path, histories: Sequence[History], replace: bool = False
    ) -> None:
        if not replace:
            self._ids[finding.identity] = uuid.uuid4().hex
        page, plain = render_page([finding], root, histories), text.render(finding, root)
        view = _VIEW.format(page=html.escape(page), text=html.escape(plain))
        self._put(finding, {"text/html": view, "text/plain": plain}, replace)

    def replace_with(self, finding: Finding, sentence: str) -> None:
        if finding.identity in self._ids:
            self._put(finding, _sentence(sentence), replace=True)

    def _put(self, finding: Finding, data: dict[str, str], replace: bool) -> None:
        self._publish(data, transient={"display_id": self._ids[finding.identity]}, update=replace)


def _sentence(sentence: str) -> dict[str, str]:
    return {"text/plain": f"autograd: {sentence}"}
