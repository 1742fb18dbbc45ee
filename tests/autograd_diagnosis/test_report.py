"""The report file: what is written is read back, and what is damaged gets a clear error."""

import copy
import dataclasses
import json
import random
from pathlib import Path

import pytest

from autograd_diagnosis.model.finding import Finding, Frame, Role, Span
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.output import report, text
from autograd_diagnosis.output.cache import Cache, Command

ROOT = Path("/project")
STACK = (Frame("/project/model.py", 2, "f", "y += 1"), Frame("/lib/x.py", 9, "g", "", True))
FINDING = Finding(
    Kind.INPLACE_CONFLICT,
    "a message",
    "a help",
    (
        Span(Role.CAUSE, "/project/model.py", 2, 1, 2, 7, "here", STACK, "f", "a: B", ("y += 1",)),
        Span(Role.FORWARD, "<string>", 1, 1, 1, 1),
    ),
    notes=("a note",),
    node="ExpBackward0",
    parents=(("MulBackward0", STACK),),
    uncertain=True,
    engine="torch",
    test="test_a.py::test_é",
    backward_number=3,
    rank=0,
)
# The least that version 1 holds. Every later release must go on reading it.
VERSION_1 = """{"version": 1, "findings": [{
  "kind": "inplace-conflict", "test": null, "engine": "torch", "message": "m", "help": "h",
  "spans": [{"role": "cause", "path": "model.py", "line": 11, "column": 5,
             "end_line": 11, "end_column": 47, "label": "overwritten here", "stack": []}]}]}"""


def test_a_finding_comes_back_whole(tmp_path):
    report.write_report(tmp_path / "r.json", report.Report([FINDING]), ROOT)
    assert report.read_report(tmp_path / "r.json", ROOT) == [FINDING]
    assert '"path": "model.py"' in (tmp_path / "r.json").read_text()


def test_lone_surrogates_survive_in_a_report_and_in_the_cache(tmp_path):
    path = tmp_path / "caf\udce9.py"
    path.write_text("y += 1")
    span = dataclasses.replace(FINDING.cause, path=str(path), source=("\ud800",))
    odd = dataclasses.replace(FINDING, message="\udcff", spans=(span,), test="\udce9")
    report.write_report(tmp_path / "r.json", report.Report([odd]), tmp_path)
    assert report.read_report(tmp_path / "r.json", tmp_path) == [odd]
    command = Command((path.name,), False, "/\udce9")
    Cache(tmp_path).store(path.name, [odd], command)
    (entry,) = Cache(tmp_path).entries()
    assert (entry.owner, entry.findings, entry.command) == (path.name, [odd], command)
    assert entry.sources[str(path)].read_text() == "y += 1"


def test_fields_of_a_later_release_are_ignored():
    later = VERSION_1.replace("{", '{"later": {"path": 3}, ')
    expected = report.decode_report(json.loads(VERSION_1), ROOT, report.Report)
    assert report.decode_report(json.loads(later), ROOT, report.Report) == expected


def test_version_1():
    (finding,) = report.decode_report(json.loads(VERSION_1), ROOT, report.Report).findings
    assert finding.identity == ("inplace-conflict", "/project/model.py", 11, 5, 11, 47)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (VERSION_1[:70], "cut short"),
        ("[" * 100_000, "nested too deeply"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "upgrade"),
        (VERSION_1.replace('"line": 11', '"line": 0'), "count from 1"),
        (VERSION_1.replace("cause", "other"), r"'other' - at `\$.spans\[0\].role`"),
        (VERSION_1.replace('"message": "m",', ""), "missing required field `message`"),
        (VERSION_1.replace("model.py", "a\\u0000.py"), "NUL"),
        ("[]", "Expected `object`, got `array`"),
    ],
    ids=lambda value: value[:17],
)
def test_a_damaged_file_says_what_is_wrong(tmp_path, content, reason):
    (tmp_path / "r.json").write_text(content)
    with pytest.raises(report.ReportError, match=reason):
        report.read_report(tmp_path / "r.json", ROOT)


def places(data):
    children = data.items() if isinstance(data, dict) else enumerate(data)
    for key, value in list(children):
        yield data, key
        if isinstance(value, dict | list):
            yield from places(value)


def test_any_mutation_is_refused_or_can_be_shown():
    chance = random.Random(0)
    whole = report.encode_report(report.Report([FINDING]), ROOT)
    values = [
        None,
        True,
        -1,
        0,
        7,
        2**31 - 1,
        2**70,
        1.5,
        "",
        "\0",
        "\ud800",
        "\x1b[2J",
        [],
        [1],
        {},
    ]
    refused = 0
    for _ in range(2000):
        data = copy.deepcopy(whole)
        holder, key = chance.choice(list(places(data)))
        holder[key] = chance.choice(values)
        try:
            findings = report.decode_report(data, ROOT, report.Report).findings
        except report.ReportError:
            refused += 1
            continue
        for finding in findings:
            assert text.render(finding, ROOT).replace("\n", "").isprintable()
    assert 500 < refused < 1900
