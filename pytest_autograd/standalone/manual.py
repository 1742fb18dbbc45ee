"""`--explain KIND`: prints a kind's section of the manual."""

import re
import textwrap
from pathlib import Path

from autograd_diagnosis.model.kinds import Kind

_PACKAGE = Path(__file__).parents[1]
# A wheel has the pages in the package, and a checkout has them beside it.
_FOLDERS = (_PACKAGE / "manual", _PACKAGE.parent / "docs")
_PAGES = ("findings.md", "warnings.md")


def explanation(kind: Kind) -> str:
    """Return the kind's summary, example and fix as plain text. A plugin's has only the summary."""
    folder = next(each for each in _FOLDERS if each.is_dir())
    pages = "".join((folder / name).read_text(encoding="utf-8") for name in _PAGES)
    found = re.search(rf"(?ms)^## `{re.escape(kind)}`\n(.*?)(?=^##? |\Z)", pages)
    parts = re.split(r"(?m)^```\w*\n", found[1] if found else "")
    parts[1::2] = [textwrap.indent(code, "    ") for code in parts[1::2]]
    parts[::2] = [re.sub(r"\[([^\[\]]+)\]\([^()\s]+\)", r"\1", prose) for prose in parts[::2]]
    return f"{kind} ({kind.severity}): {kind.summary}\n{''.join(parts)}".rstrip()
