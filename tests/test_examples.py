"""The demo finds what it should, and the manual shows what it finds."""

import re
import shutil
from pathlib import Path

from autograd_diagnosis.model.kinds import Kind

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", "docs/findings.md", "docs/warnings.md"]


def test_the_demo_and_the_findings_in_the_manual(project):
    shutil.copytree(ROOT / "examples", project.folder, dirs_exist_ok=True)
    run = project.python("demo.py")
    assert run.status == 0, run.out
    for name in ("README.md", "docs/describe.md"):
        assert re.search(r"(?s)```\n(describe.py: .*?)```", (ROOT / name).read_text())[1] in run.out
    pages = "".join((ROOT / name).read_text() for name in PAGES)
    shown = re.findall(r"(?s)```\n((?:error|warning)\[([a-z-]+)\].*?)```", pages)
    assert {kind for _, kind in shown} == set(Kind)
    for finding, kind in shown:
        assert finding in run.out or kind == Kind.UNSYNCED_GRADIENT  # That one needs PyTorch.
