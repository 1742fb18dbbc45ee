"""Seeded random functions: each offered rewrite keeps their values, and ends its conflict."""

import ast
import contextlib
import itertools
import random
import re
import textwrap

import pytest
import torch
from pygls.workspace import PositionCodec

from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.kinds import Kind
from lsp_server.fixes.actions import fixes
from lsp_server.markers import Marker, Place
from lsp_server.sources import Document
from pytest_autograd import watch

pytestmark = pytest.mark.slow

FUNCTION = """\
import torch
import torch.nn.functional as F

def run(data, a, b):
    act = torch.nn.ReLU(inplace=True)
    x, kept = data - 1, []
    y = data - 2
    z = data - 3
    later = lambda: 0
{}
"""
VALUES = [
    *("{0}", "{0}.T", "{0}[:]", "{0}.swapaxes(0, 1)", "torch.t({0})", "{0} if a else {1}"),
    *("{0}.clone()", "{0} - {1}", "{0} * 2", "-{0}", "{0}.sin()", "[{0}, {1}][0]"),
    *("F.relu({0}, inplace=True)", "F.relu({0}.T, inplace=True)", "act({0})", "{0}.neg_()"),
    *("{0} + act({1})", "act({0}) + {1}", "{0}.add(act({1}))", "dict(key={0}).get('key')"),
]
STATEMENTS = [
    *("{0} += 1", "{0} -= {1} * 2", "{0}.mul_(3)", "{0}[:, 0] *= 2", "{0}[0] = 5", "{0}.gt_(0)"),
    *("{0}[0] = {0}[1] * {1}[0]", "{0}[:, 0] -= {0}[:, 1].sin()"),
    *("kept.append({0})", "kept += [{0}]", "kept = kept + [{0}]", "kept.insert(0, {0})"),
    *("kept.extend([row for row in {0}])", "{0}, {1} = {1}, {0}", "later = lambda: {0}"),
]
WRITE = re.compile(r"[xyz]( [-+]=|\[.*= |\.\w+_\()|act\(|F\.relu\(")
HEADERS = ["if a:", "if b:", "for _ in range(3):"]


def random_block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 4) if depth else rng.randint(2, 6)):
        names, kind = rng.choices("xyz", k=3), rng.random()
        if kind < 0.4:
            lines.append(f"{names[2]} = {rng.choice(VALUES).format(*names)}")
        elif kind < 0.8 or depth == 2:
            lines.append(rng.choice(STATEMENTS).format(*names))
        else:
            lines += [rng.choice(HEADERS), textwrap.indent(random_block(rng, depth + 1), "    ")]
    return "\n".join(lines)


def results(source):
    names = {}
    exec(source, names)
    data = torch.arange(4.0).view(2, 2)
    flags = itertools.product([True, False], repeat=2)
    return [
        [(value.dtype, value.tolist()) for value in map(torch.as_tensor, names["run"](data, *each))]
        for each in flags
    ]


def after_each_fix(source, finding):
    document = Document("", "", source, PositionCodec())
    marker = Marker(finding, Place(document, finding.cause), [], None, is_static=False)
    for fix in fixes(marker)[:-1]:
        lines = list(document.lines)
        (line, start), (_, end) = fix.rewrite.start, fix.rewrite.end
        old = lines[line - 1]
        lines[line - 1] = old[: start - 1] + fix.rewrite.text + old[end - 1 :]
        yield "\n".join(lines)


def rewritten(source):
    """The source after each rewrite that a marker on any of its writes would offer."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call | ast.Assign | ast.AugAssign) and WRITE.match(
            ast.unparse(node)
        ):
            corners = node.lineno, node.col_offset + 1, node.end_lineno, node.end_col_offset + 1
            cause = Span(Role.CAUSE, "", *corners)
            yield from after_each_fix(source, Finding(Kind.INPLACE_CONFLICT, "", "", (cause,)))


@pytest.mark.parametrize("seed", range(2))
def test_a_rewrite_keeps_every_value(seed):
    rng = random.Random(seed)
    tried = 0
    for _ in range(40):
        returned = rng.sample(["x", "y", "z", "*kept", "later()"], 2)
        body = f"{random_block(rng, 0)}\nreturn {', '.join(returned)}"
        source = FUNCTION.format(textwrap.indent(body, "    "))
        for fixed in rewritten(source):
            tried += 1
            assert results(fixed) == results(source), f"{source}\n{fixed}"
    assert tried > 10


TRAINING = """\
import torch

def cell(h, w):
    return torch.tanh(h @ w)

def run(x, w):
    y = {start}
    {before}
    for t in range({rounds}):
        {write}
    return y.sum() + extra
"""
STARTS = ["x + 1", "x @ w", "x.exp()", "torch.sigmoid(x)", "x.sqrt().T", "torch.ones(3, 3)"]
BEFORE = ["extra = 0", "extra = w.sum()", "extra = (y * w).sum()", "extra = y[0].sin().sum()"]
READS = ["y[t]", "y[:, t]", "y[2]", "y.T[1]", "y.sum(0)", "y[y > -9][:3]", "x[t]"]
OPERANDS = ["{0} * {1}", "cell({0}, w) + {1}", "{0}.sin()", "{0} / (2 + {1}.abs())", "{0} * w[0]"]
WRITES = [
    *("y[t + 1] = {}", "y[:, 2] = {}", "y[t] *= {}", "y[:, 0] += {}", "y += {}", "y *= {}"),
    *("y[1].mul_({})", "y.add_({})", "y[t].copy_({})"),
    *("y[0], y[1] = {}, y[0] ** 2", "row = y[t]\n        y[t + 1] = row.sin() * w[0]"),
]


def loss_and_gradients(source, file):
    file.write_text(source)
    names = {}
    exec(compile(source, str(file), "exec"), names)
    x = torch.linspace(0.1, 0.9, 9).view(3, 3).requires_grad_()
    w = torch.linspace(-0.5, 0.5, 9).view(3, 3).requires_grad_()
    loss = names["run"](x, w) + x.sum() + w.sum()
    loss.backward()
    return [loss.item(), *x.grad.flatten().tolist(), *w.grad.flatten().tolist()]


@pytest.mark.parametrize("seed", range(2))
def test_a_rewrite_ends_the_conflict_with_the_same_values_and_gradients(
    seed, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    fixed_count = 0
    for number in range(40):
        write = rng.choice(WRITES).format(rng.choice(OPERANDS).format(*rng.choices(READS, k=2)))
        choices = {"start": STARTS, "before": BEFORE, "rounds": [1, 2]}
        source = TRAINING.format(write=write, **{key: rng.choice(choices[key]) for key in choices})
        with contextlib.suppress(RuntimeError), watch(keep_going=True) as watched:
            loss_and_gradients(source, tmp_path / f"faulty_{number}.py")
        for fixed in (text for each in watched.findings for text in after_each_fix(source, each)):
            fixed_count += 1
            assert all(code in fixed for code in re.findall("`(.*?)`", watched.findings[0].help))
            # Saving a copy of each tensor gives the gradients that the program means.
            with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
                expected = loss_and_gradients(source, tmp_path / "copying.py")
            actual = loss_and_gradients(fixed, tmp_path / "fixed.py")
            assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5), fixed
    assert fixed_count > 15


@pytest.mark.parametrize(
    ("start", "write"),
    [
        ("(x @ w).relu()", "y[0] = y[1].sin()"),
        ("x @ w", "y[0], y[1] = y[1] ** 2, y[0] ** 2"),
        ("torch.ones(3, 3)", "previous = y[t]\n        y[t + 1] = cell(previous, w)"),
    ],
)
def test_the_help_and_the_quick_fix_agree(start, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = TRAINING.format(start=start, before="extra = 0", rounds=2, write=write)
    with pytest.raises(RuntimeError), watch(keep_going=True) as watched:
        loss_and_gradients(source, tmp_path / "faulty.py")
    (finding,) = watched.findings
    (fixed,) = after_each_fix(source, finding)
    quoted = re.findall("`(.*?)`", finding.help)
    assert quoted and all(code in fixed for code in quoted)
    assert fixed.count(".clone()") == finding.help.count(".clone()")
    loss_and_gradients(fixed, tmp_path / "fixed.py")
