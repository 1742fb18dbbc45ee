"""Paths as reports and messages show them."""

import os
from pathlib import Path

from autograd_diagnosis.source.cells import cell_name


def relative_path(path: str, root: Path) -> str:
    """`path` as reports and messages show it: relative to `root` where it lies inside."""
    if cell := cell_name(path):
        return cell
    if not os.path.isabs(path):
        return path
    for form in (os.path.abspath, os.path.realpath):
        if Path(form(path)).is_relative_to(form(root)):
            return Path(form(path)).relative_to(form(root)).as_posix()
    return path
