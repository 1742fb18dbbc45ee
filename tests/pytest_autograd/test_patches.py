"""Our patches come and go in any order, around those of the program."""

import itertools
import random
from types import SimpleNamespace

import pytest

from pytest_autograd.run.patches import Patches, caller, lifted


def adding(label):
    return lambda original: lambda: [label, *original()]


def wrapped(owner, label):
    patches = Patches()
    patches.wrap((owner, "function"), adding(label))
    return patches


@pytest.fixture
def owner():
    return SimpleNamespace(function=list)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_values_are_undone_in_any_order(order):
    owner, patches = SimpleNamespace(value="original"), {n: Patches() for n in range(3)}
    for number, each in patches.items():
        each.set(owner, "value", number)
    for number in order:
        patches.pop(number).close()
        assert owner.value == max(patches, default="original")


def test_a_value_that_the_program_has_set_stays(owner):
    with Patches() as patches:
        patches.set(owner, "function", "ours")
        owner.function = "the program's"
    assert owner.function == "the program's"


@pytest.mark.parametrize("seed", range(20))
def test_each_wrapper_in_force_runs_once(owner, seed):
    chance, original = random.Random(seed), owner.function
    ours, programs = {}, []
    for label in range(40):
        action = chance.choice(["wrap", "undo", "undo", "the program wraps"])
        if action == "wrap":
            ours[label] = wrapped(owner, label)
        elif action == "undo" and ours:
            ours.pop(chance.choice(list(ours))).close()
        elif action == "the program wraps":
            programs.append((label, owner.function))
            owner.function = adding(label)(owner.function)
        assert sorted(owner.function()) == sorted([*ours, *dict(programs)])
    for patches in ours.values():
        patches.close()
    for _, earlier in reversed(programs):
        owner.function = earlier
    assert owner.function() == []
    wrapped(owner, "once more").close()
    assert owner.function is original


def test_stand_ins_do_not_pile_up(owner):
    original = owner.function
    for _ in range(2000):
        with wrapped(owner, "ours"):
            saved, owner.function = owner.function, lambda: ["mock"]
        owner.function = saved
    assert owner.function.__wrapped__ is original
    assert owner.function() == []


def test_a_function_that_the_program_has_kept_follows_the_patches(owner):
    with wrapped(owner, "first"):
        kept = owner.function
    assert kept() == []
    with wrapped(owner, "second"):
        assert kept() == ["second"]


def test_lifting_leaves_what_happened_meanwhile(owner):
    original, patches = owner.function, wrapped(owner, "ours")
    with lifted():
        assert owner.function is original
    assert owner.function() == ["ours"]
    with lifted():
        patches.close()
    assert owner.function is original


def test_a_wrapper_finds_its_caller_under_other_wrappers(owner):
    with Patches() as patches:
        patches.wrap((owner, "function"), lambda _: lambda: [caller().f_code.co_name])
        with wrapped(owner, "outer"):
            assert owner.function()[1] == "test_a_wrapper_finds_its_caller_under_other_wrappers"
