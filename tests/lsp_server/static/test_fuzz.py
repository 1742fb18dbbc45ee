"""Seeded random programs: no marker is a false alarm, and no text crashes the check."""

import ast
import contextlib
import itertools
import random
import textwrap

import pytest
import torch

from lsp_server.files import Unreadable
from lsp_server.static.check import check_source
from lsp_server.static.memory import CleanFunctions
from tests.lsp_server.static.test_check import CONFLICTS, CORRECT, MODULE, STEPS, TRAINING
from tests.lsp_server.static.test_silent import NOT_FROZEN, UNREGISTERED

SEEDS = range(6)
EXPRESSIONS = [
    *("{0}.exp()", "torch.tanh({0})", "F.relu({0})", "{0}.sin()", "{0}.clone()", "{0}", "{0}.T"),
    *("{0} + {1}", "{0} * {1}", "{0} * 2", "{0} / {1}", "{0} @ {1}", "self.fc({0})", "{0}[:]"),
    *("{0}.detach().clone()", "{0} * self.gain", "self.act({0})", "{0} if a else {1}"),
    *("torch.ones(4, 4)", "{0}.reshape(4, 4)", "self.activate({0}, 'gelu')"),
]
WRITES = ["{0} += 1", "{0}[:, 0] *= 2", "{0}.exp_()", "{0}.detach().mul_(2)", "{0} *= {1} + 1"]
HEADERS = ["if a:", "if b:", "if not a:", "for _ in range(2):", "with torch.no_grad():"]


def random_block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 3) if depth else rng.randint(3, 8)):
        names = rng.choices("xyz", k=3)
        kind = rng.random()
        if kind < 0.55:
            lines.append(f"{names[2]} = {rng.choice(EXPRESSIONS).format(*names)}")
        elif kind < 0.78 or depth == 2:
            lines.append(rng.choice(WRITES).format(*names))
        else:
            header = rng.choice(HEADERS)
            for each in [header, "else:"][: 1 + (header[:2] == "if" and rng.random() < 0.4)]:
                lines += [each, textwrap.indent(random_block(rng, depth + 1), "    ")]
            if header[:2] == "if" and rng.random() < 0.2:
                lines.append(f"    return {names[0]}")
    return "\n".join(lines)


def fails(source):
    """Whether PyTorch refuses it for some flags, be it in forward or in backward."""
    names = {}
    exec(source, names)
    for flags in itertools.product([True, False], repeat=2):
        try:
            result = names["Net"]()(torch.rand(4, 4, requires_grad=True).clone(), *flags)
            if result.requires_grad:
                result.sum().backward()
        except RuntimeError:
            return True
    return False


@pytest.mark.parametrize("seed", SEEDS)
def test_every_marker_is_a_failure_on_pytorch(seed):
    rng = random.Random(seed)
    marked = 0
    for _ in range(120):
        body = "y, z = x.exp(), x.clone()\n" + random_block(rng, 0)
        source = MODULE.format(textwrap.indent(body, " " * 8))
        if check_source(source, "model.py"):
            marked += 1
            assert fails(source), body
    assert marked > 10


CHAIN = """\
import {engine} as torch
from torch.nn.functional import {op} as op

{decorator}
def inner(x):
    return {result}

def outer(x):
    return inner(x)

class Base(torch.nn.Module):
    def __init__(self):
        self.act = torch.nn.ReLU(inplace={inplace})

class Net({base}):
    def forward(self, x):
        return self.act(outer(x))
"""
CHOICES = {
    "engine": ["torch", "autograd_core", "numpy"],
    "op": ["tanh", "gelu"],
    "decorator": ["", "@torch.no_grad()"],
    "result": ["op(x)", "x.exp()", "x + 1"],
    "inplace": [True, False],
    "base": ["Base", "Other"],
}


def test_after_each_edit_the_check_finds_what_a_fresh_one_finds():
    rng, memory, marked = random.Random(0), CleanFunctions(), 0
    chosen = {}
    for _ in range(300):
        # Stay one or two edits away from the first choices, which have a conflict.
        name = rng.choice(list(CHOICES))
        chosen = {} if len(chosen) > 1 else {**chosen, name: rng.choice(CHOICES[name])}
        text = CHAIN.format(**{key: chosen.get(key, each[0]) for key, each in CHOICES.items()})
        fresh = check_source(text, "model.py")
        assert check_source(text, "model.py", memory) == fresh, text
        marked += bool(fresh)
    assert 50 < marked < 250


def scrambled(rng, source):
    """The program with some of its expressions put in the place of others."""
    tree = ast.parse(source)
    spare = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.expr)]
    for node in list(ast.walk(tree)):
        for name, child in ast.iter_fields(node):
            if isinstance(child, ast.expr) and name != "target" and rng.random() < 0.04:
                setattr(node, name, rng.choice(spare))
        if isinstance(node, ast.Call) and rng.random() < 0.1:
            node.args = rng.sample(spare, rng.randrange(3))
    return ast.unparse(tree)


def half_typed(rng, source):
    at = rng.randrange(len(source))
    return source[:at] + rng.choice(["", "\0", "(", "\f", "é", "\ud800", "\r"]) + source[at + 2 :]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("damage", [scrambled, half_typed])
def test_damaged_source_gives_findings_inside_it_or_a_reason(seed, damage):
    rng = random.Random(seed)
    checked = 0
    for _ in range(30):
        bodies = rng.sample(
            (CONFLICTS + CORRECT + UNREGISTERED + NOT_FROZEN).strip().split("\n\n"), 3
        )
        source = MODULE.format(textwrap.indent("\n".join(bodies), " " * 8))
        source += STEPS.format(textwrap.indent(rng.choice(TRAINING.split("\n\n")), "    "))
        text = damage(rng, source)
        with contextlib.suppress(Unreadable):
            for finding in check_source(text, "model.py"):
                assert all(span.source[0] in text for span in finding.spans)
            checked += 1
    assert checked
