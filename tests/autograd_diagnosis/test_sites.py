"""A recorded stack is the live one, however deep, though its outer frames are remembered."""

import sys
import weakref

from autograd_diagnosis.source.sites import live_frames
from autograd_diagnosis.trace.sites import SiteRecorder


class Layer:
    def __call__(self, work):
        return work()

    def named_modules(self):
        return [("", self)]


def recorder():
    return SiteRecorder(Layer.__call__.__code__)


def recorded_and_live(sites):
    frame = sys._getframe(1)
    live = [(each.f_code, each.f_lasti) for each in live_frames(frame)]
    return list(sites.capture("op", frame).frames()), live


def descend(sites, levels):
    """Compare the two stacks at each level, on the way down and on the way up."""
    recorded, live = recorded_and_live(sites)
    assert recorded == live
    if levels:
        descend(sites, levels - 1)
        recorded, live = recorded_and_live(sites)
        assert recorded == live


def test_a_recursion_from_two_lines():
    sites = recorder()
    descend(sites, 100)
    descend(sites, 100)


def test_a_generator_that_another_caller_resumes():
    sites = recorder()

    def stacks():
        while True:
            yield descend(sites, 70)

    generator = stacks()
    next(generator)
    Layer()(lambda: next(generator))


def test_a_module_far_up_the_stack_is_named():
    sites = recorder()

    def modules(levels):
        return [
            sites.capture("op", sys._getframe()).module,
            *(modules(levels - 1) if levels else ()),
        ]

    assert set(Layer()(lambda: modules(100))) == {"Layer"}
    assert set(modules(100)) == {""}


def test_no_variable_outlives_its_frame():
    sites, references = recorder(), []

    def hold(levels):
        value = Layer()
        references.append(weakref.ref(value))
        sites.capture("op", sys._getframe())
        if levels:
            hold(levels - 1)

    hold(100)
    assert not any(reference() for reference in references)
