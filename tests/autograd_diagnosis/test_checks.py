"""Each check alone, fed with events."""

import pytest

import autograd_core as torch
from autograd_core import nn
from autograd_diagnosis.checks import built_in_checks
from autograd_diagnosis.checks.errors.backward_error import BackwardError
from autograd_diagnosis.checks.errors.broken_graph.check import BrokenGraph
from autograd_diagnosis.checks.errors.checkpoint import Checkpoint
from autograd_diagnosis.checks.errors.freed_graph import FreedGraph
from autograd_diagnosis.checks.errors.inference_tensor import InferenceTensor
from autograd_diagnosis.checks.errors.non_finite.check import NonFinite
from autograd_diagnosis.checks.errors.overwrite.check import Overwrite
from autograd_diagnosis.checks.errors.refused_write import RefusedWrite
from autograd_diagnosis.checks.training.failed_freeze import FailedFreeze
from autograd_diagnosis.checks.training.graph_growth import GraphGrowth
from autograd_diagnosis.checks.training.loss_broadcast.check import LossBroadcast
from autograd_diagnosis.checks.training.lost_gradient import LostGradient
from autograd_diagnosis.checks.training.lost_update import LostUpdate
from autograd_diagnosis.checks.training.no_gradient.terms import TermsWithoutGraph
from autograd_diagnosis.checks.training.no_gradient.weights import WeightsWithoutGradient
from autograd_diagnosis.checks.training.stale_gradient import StaleGradient
from autograd_diagnosis.checks.training.unsynced_gradient import UnsyncedGradient
from autograd_diagnosis.checks.training.untrained_parameter import UntrainedParameter
from autograd_diagnosis.checks.training.wrong_gradient.check import WrongGradient
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.trace import ops
from autograd_diagnosis.trace.events import Region
from pytest_autograd.rerun.probe.check import Probe
from tests.autograd_diagnosis.feed import Feed


@pytest.fixture
def w():
    return nn.Parameter(torch.ones(3))


def train(feed, weights, loss, steps=5, lr=0.01):
    optimizer = feed.optimizer(weights, lr)
    for _ in range(steps):
        feed.zero_grad(optimizer)
        feed.backward(loss())
        feed.step(optimizer)
    return feed.end()


def test_each_kind_has_a_check_and_each_op_one_row():
    checked = {kind for check in (*built_in_checks(), Probe) for kind in check.kinds}
    assert checked == set(Kind) - {Kind.VALUE_MISMATCH}  # Only a comparison of two runs gives it.
    names = [name for _, row in ops.ROWS for name in row.split()]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("name", "writes"),
    [("add_", True), ("_foreach_add_", True), ("__setitem__", True), ("set_data", True)]
    + [(name, False) for name in ("add", "fill", "requires_grad_", "detach_", "__getitem__")],
)
def test_the_table_says_what_writes(name, writes):
    assert (ops.op_named(name).writes is not None) == writes


def test_overwrite(w):
    feed = Feed(Overwrite)
    y = feed.op("exp", w)
    feed.op("add_", y, 1)
    with pytest.raises(RuntimeError) as caught:
        feed.backward(y.sum())
    assert feed.end(caught.value) == [("inplace-conflict", 'feed.op("add_", y, 1)')]


def test_checkpoint(w):
    feed = Feed(Checkpoint)
    block = feed.trace.checkpointed(lambda: feed.op("exp", w), Region())
    block()
    feed.op("mul_", w.data, 2)
    block()
    feed.backward(w.sum())
    assert feed.end() == [("silent-write", 'feed.op("mul_", w.data, 2)')]


@pytest.mark.parametrize(("is_cleared", "severity"), [(False, "error"), (True, "warning")])
def test_non_finite(w, is_cleared, severity):
    feed = Feed(NonFinite)
    optimizer = feed.optimizer([w])
    root = feed.op("sqrt", w * 0)
    feed.backward(root.sum())
    if is_cleared:
        feed.zero_grad(optimizer)
    feed.step(optimizer)
    assert feed.end() == [("nan-gradient", 'root = feed.op("sqrt", w * 0)')]
    assert feed.collector.findings[0].severity == severity


def test_broken_graph(w):
    feed = Feed(BrokenGraph)
    cut = feed.op("detach", w * 2)
    with pytest.raises(RuntimeError) as caught:
        feed.backward(feed.op("sum", cut))
    assert feed.end(caught.value) == [("broken-graph", 'cut = feed.op("detach", w * 2)')]


def test_freed_graph(w):
    feed = Feed(FreedGraph)
    once = feed.op("exp", w)
    with pytest.raises(RuntimeError) as caught:
        for _ in range(2):
            feed.backward(feed.op("mean", once))
    assert feed.end(caught.value) == [("freed-graph", 'once = feed.op("exp", w)')]


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gradients):
        ctx.gradients = gradients
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return (grad * 3, None, None, grad)[: ctx.gradients]


def test_backward_error(w):
    feed = Feed(BackwardError)
    y = feed.apply(Doubled, w, 4)
    with pytest.raises(RuntimeError) as caught:
        feed.backward(y.sum())
    returned = "return (grad * 3, None, None, grad)[: ctx.gradients]"
    assert feed.end(caught.value) == [("backward-error", returned)]


@pytest.mark.parametrize("gradcheck", [False, True])
def test_wrong_gradient(w, gradcheck):
    feed = Feed(WrongGradient, gradcheck=gradcheck)
    feed.apply(Doubled, w, 2)
    assert [kind for kind, _ in feed.end()] == ["wrong-gradient"] * gradcheck


def test_refused_write(w):
    feed = Feed(RefusedWrite)
    with pytest.raises(RuntimeError) as caught:
        feed.op("zero_", w)
    assert feed.end(caught.value) == [("refused-write", 'feed.op("zero_", w)')]


def test_inference_tensor(w):
    feed = Feed(InferenceTensor)
    with torch.inference_mode():
        table = feed.op("ones", 3)
    with pytest.raises(RuntimeError) as caught:
        feed.op("mul", w, table)
    assert feed.end(caught.value) == [("inference-tensor", 'table = feed.op("ones", 3)')]


@pytest.mark.parametrize(("steps", "clean_steps", "count"), [(3, 0, 0), (4, 0, 1), (4, 3, 0)])
def test_stale_gradient_needs_three_steps_and_must_hold_at_the_end(w, steps, clean_steps, count):
    feed = Feed(StaleGradient)
    optimizer = feed.optimizer([w])
    for step in range(steps + clean_steps):
        if step >= steps:
            feed.zero_grad(optimizer)
        feed.backward(w.sum())
        feed.step(optimizer)
    assert feed.end() == [("stale-gradient", "feed.step(optimizer)")] * count


@pytest.mark.parametrize("is_read", [False, True])
def test_lost_gradient(w, is_read):
    feed = Feed(LostGradient)
    optimizer = feed.optimizer([w])
    for _ in range(4):
        feed.backward(w.sum())
        if is_read:
            feed.op("sum", w.grad)
        feed.zero_grad(optimizer)
        feed.backward(w.sum())
        feed.step(optimizer)
    assert feed.end() == [("lost-gradient", "feed.zero_grad(optimizer)")] * (not is_read)


@pytest.mark.parametrize(("rate", "count"), [(1e-12, 1), (1e-2, 0), (0.0, 0)])
def test_lost_update(w, rate, count):
    found = train(Feed(LostUpdate), [w], w.sum, lr=rate)
    assert found == [("lost-update", "feed.step(optimizer)")] * count


def test_weights_without_gradient(w):
    feed = Feed(WeightsWithoutGradient)

    def loss():
        return feed.op("round", w).sum()

    assert train(feed, [w], loss) == [("no-gradient", 'return feed.op("round", w).sum()')]


def test_terms_without_graph(w):
    feed = Feed(TermsWithoutGraph)

    def loss():
        term = feed.op("detach", feed.op("mean", w))
        return feed.op("add", feed.op("sum", w), term)

    assert train(feed, [w], loss) == [
        ("no-gradient", 'term = feed.op("detach", feed.op("mean", w))')
    ]


def test_loss_broadcast(w):
    feed, column = Feed(LossBroadcast), torch.arange(3.0).view(3, 1)

    def loss():
        return feed.op("mean", feed.op("l1_loss", w, column, None, None, "none"))

    with pytest.warns(UserWarning):
        assert [kind for kind, _ in train(feed, [w], loss)] == ["loss-broadcast"]


@pytest.mark.parametrize("is_kept", [False, True])
def test_graph_growth(w, is_kept):
    feed, history = Feed(GraphGrowth), []

    def loss():
        value = feed.op("sum", w)
        if is_kept:
            history.append(value)
        return value

    assert train(feed, [w], loss, 8) == [("graph-growth", "history.append(value)")] * is_kept


def test_untrained_parameter(w):
    feed, model = Feed(UntrainedParameter), nn.Module()
    hidden = [nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))]
    feed.set(model, "w", w)
    feed.set(model, "hidden", hidden)
    found = train(feed, [w], lambda: (w * hidden[0] * hidden[1]).sum())
    assert found == [("untrained-parameter", 'feed.set(model, "hidden", hidden)')]


def test_failed_freeze(w):
    w.require_grad = False
    assert train(Feed(FailedFreeze), [w], w.sum) == [("failed-freeze", "w.require_grad = False")]


@pytest.mark.parametrize("is_passed_by", [False, True])
def test_data_parallel(w, is_passed_by):
    feed, wrapper = Feed(UnsyncedGradient), nn.Module()
    feed.trace.engine.is_distributed = lambda: True
    wrapper.module, wrapper.require_backward_grad_sync = nn.ParameterList([w]), True
    feed.wrap(wrapper, "model_wrapped")

    def loss():
        if not is_passed_by:
            feed.wrap(wrapper, "wrapper_called")
        return feed.op("sum", w)

    assert [kind for kind, _ in train(feed, [w], loss)] == ["unsynced-gradient"] * is_passed_by
