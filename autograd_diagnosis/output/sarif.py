"""Findings as SARIF 2.1.0, in the form that GitHub's code scanning takes."""

import os
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from autograd_diagnosis.model.finding import Finding, Role, Span, by_cause
from autograd_diagnosis.model.kinds import Kind, Severity
from autograd_diagnosis.output.files import Format, write_json
from autograd_diagnosis.output.github import repository_of
from autograd_diagnosis.source.paths import relative_path

_CONSEQUENCES = {
    Severity.ERROR: "The marked line is the cause, which may lie far from where the harm showed.",
    Severity.WARNING: "Nothing raises, so the program runs on and the model is worse for it.",
}


def write_sarif(file: Path, findings: Iterable[Finding], root: Path) -> None:
    groups, root = by_cause(findings), repository_of(root)
    rules = [_rule(kind) for kind in dict.fromkeys([*Kind, *(each[0].kind for each in groups)])]
    driver = {"name": "pytest-autograd", "version": version("pytest-autograd"), "rules": rules}
    run = {
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "originalUriBaseIds": {"ROOT": {"uri": root.as_uri().rstrip("/") + "/"}},
        "results": [_result(group, root) for group in groups],
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    write_json(file, {"$schema": schema, "version": "2.1.0", "runs": [run]}, Format.SARIF)


def _rule(kind: Kind) -> dict[str, Any]:
    help = (
        f"{kind.summary} Follow the help in the alert's message. "
        f"To tolerate it, put `# autograd: ignore[{kind}]` on the marked line."
    )
    return {
        "id": kind,
        "shortDescription": {"text": kind.summary},
        "fullDescription": {"text": f"{kind.summary} {_CONSEQUENCES[kind.severity]}"},
        "help": {"text": help, "markdown": help},
        "defaultConfiguration": {"level": kind.severity},
    }


def _result(group: list[Finding], root: Path) -> dict[str, Any]:
    finding = group[0]
    # The line of another run need not be in the files that a viewer has.
    others = (x for x in finding.spans if x.role is not Role.CAUSE and not x.in_other_run)
    related = dict(enumerate(others, 1))
    sentences = [_escaped(finding.message)]
    sentences += [f"Help: {_escaped(finding.help)}"] if finding.help else []
    # GitHub shows only those related locations that the message links to.
    sentences += [f"See {_link(span, number, root)}" for number, span in related.items()]
    return {
        "ruleId": finding.kind,
        "level": finding.severity,
        "message": {"text": ". ".join(sentences)},
        "locations": [_location(finding.cause, root)],
        "relatedLocations": [
            {"id": number, **_location(span, root)} for number, span in related.items()
        ],
        "properties": {"tests": [each.test for each in group if each.test]},
    }


def _location(span: Span, root: Path) -> dict[str, Any]:
    path = relative_path(span.path, root)
    if os.path.isabs(path):
        artifact = {"uri": Path(path).as_uri()}
    else:
        artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": "ROOT"}
    region = {
        "startLine": span.line,
        "startColumn": span.column,
        "endLine": span.end_line,
        "endColumn": span.end_column,
    }
    physical = {"artifactLocation": artifact, "region": region}
    return {"physicalLocation": physical, "message": {"text": _escaped(span.label or span.role)}}


def _link(span: Span, number: int, root: Path) -> str:
    words = _escaped(f"{relative_path(span.path, root)}:{span.line}, {span.label or span.role}")
    words = re.sub(r"[\[\]\\]", r"\\\g<0>", words)  # A link's text escapes these.
    return f"[{words}]({number})"


def _escaped(words: str) -> str:
    """Braces mark placeholders in SARIF, and `[text](target)` a link."""
    return words.replace("{", "{{").replace("}", "}}").replace("](", "] (")
