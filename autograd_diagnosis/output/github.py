"""Findings as annotations for GitHub Actions."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from autograd_diagnosis.model.finding import Finding, by_cause
from autograd_diagnosis.output import text
from autograd_diagnosis.source.paths import relative_path


def repository_of(root: Path) -> Path:
    """Return the folder that GitHub takes paths to be relative to."""
    if workspace := os.environ.get("GITHUB_WORKSPACE"):
        return Path(workspace).absolute()
    return next((each for each in (root, *root.parents) if (each / ".git").exists()), root)


def annotations(findings: Iterable[Finding], root: Path) -> Iterator[str]:
    """Yield one workflow command for each cause, and none outside GitHub Actions."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    repository = repository_of(root)
    for finding, *_ in by_cause(findings):
        cause = finding.cause
        properties: dict[str, object] = {
            "file": relative_path(cause.path, repository),
            "line": cause.line,
            "endLine": cause.end_line,
        }
        if cause.line == cause.end_line:  # GitHub takes columns only on one line.
            properties.update(col=cause.column, endColumn=cause.end_column)
        properties["title"] = finding.kind
        listed = ",".join(
            f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
            for name, value in properties.items()
        )
        lines = [finding.message, *finding.notes]
        if finding.help:
            lines.append(f"help: {finding.help}")
        yield f"::{finding.severity} {listed}::" + _escaped("\n".join(map(text.printable, lines)))


def _escaped(value: str) -> str:
    return value.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
