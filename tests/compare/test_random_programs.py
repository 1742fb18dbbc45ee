"""One change in a random program gets its line, and a harmless rewrite gets none."""

import random

import pytest

from tests.compare.random_programs import FIRST_LINE, Program
from tests.compare.runs import first_difference, shown

SEEDS = [
    pytest.param(seed, engine, marks=[pytest.mark.slow] * (seed >= 2))
    for seed in range(30)
    for engine in [["bundled", "torch"][seed % 2]]
]


def some_lines(program, choose):
    return {each for each in range(len(program.lines)) if choose.random() < 0.5}


@pytest.mark.parametrize(("seed", "engine"), SEEDS)
def test_a_change_among_rewrites_gets_its_line(seed, engine, tmp_path):
    program, choose = Program.draw(seed), random.Random(-seed)
    changed = choose.randrange(len(program.lines))
    new = program.source(some_lines(program, choose), changed)
    finding = first_difference(tmp_path, program.source(), new, engine)
    assert (finding and finding.cause.line) == FIRST_LINE + changed, new + shown(finding, tmp_path)


@pytest.mark.parametrize(("seed", "engine"), SEEDS)
def test_rewrites_are_the_same(seed, engine, tmp_path):
    program, choose = Program.draw(seed), random.Random(-seed)
    old = program.source(some_lines(program, choose))
    new = program.source(some_lines(program, choose), in_bfloat16=seed % 3 == 0)
    finding = first_difference(tmp_path, old, new, engine)
    assert finding is None, old + new + shown(finding, tmp_path)
