"""What the engine tells a tracer."""

import numpy as np
import pytest

import autograd_core as torch
from autograd_core import observer
from tests.autograd_core.engines import function, leaf


class Recorder:
    """Keeps the outermost events."""

    def __init__(self):
        self.events, self.calls, self.depth = [], [], 0

    def _run(self, event, function, *args, **kwargs):
        if not self.depth:
            self.events.append(event)
            self.calls.append((args, kwargs))
        self.depth += 1
        try:
            return function(*args, **kwargs)
        finally:
            self.depth -= 1

    def call(self, name, function, args, kwargs):
        return self._run(name, function, *args, **kwargs)

    def apply(self, name, function, args):
        return self._run(f"apply {name}", function, *args)

    def backward(self, run, *details):
        return self._run("backward", run)

    def node_started(self, node, grad_outputs):
        self.events.append(f"start {type(node).__name__}")

    def node_finished(self, node, grad_outputs, grad_inputs):
        self.events.append(f"finish with {len(node.saved_values())} saved")

    def user_code(self, function, args, is_hook):
        self.events.append(f"{'hook' if is_hook else 'code'} {function.__name__}")
        return function(*args)


def record(code, **scope):
    scope |= {"torch": torch, "F": torch.nn.functional, "np": np, "x": torch.ones(2, 2)}
    earlier, recorder = (observer.current, observer.training), Recorder()
    observer.current, observer.training = recorder, recorder if "backward" in code else None
    try:
        exec(code, scope)
    finally:
        observer.current, observer.training = earlier
    return recorder


@pytest.mark.parametrize(
    ("code", "names"),
    [
        (
            "x.exp(); torch.exp(x); x.exp_(); x += 1; x @ x; -x; x > 0",
            "exp exp exp_ add_ matmul neg gt",
        ),
        ("x[0]; x[0] = 1; x.T; x.mT; x.data; x.grad", "__getitem__ __setitem__ T mT data grad"),
        ("x.data = x; x.requires_grad = True; x.detach()", "set_data requires_grad_ detach"),
        ("x.tolist(); x.numpy(); np.asarray(x); x.equal(x)", "tolist numpy __array__ equal"),
        ("y = x.sum(); y.item(); float(y); int(y); bool(y)", "sum item __float__ __int__ __bool__"),
        ("F.linear(x, x); torch.linalg.det(x); torch.randn(1); x.half()", "linear det randn half"),
        ("x.shape; x.dim(); len(x); repr(x); x.dtype; x.requires_grad; x.grad_fn", ""),
    ],
)
def test_public_calls_are_reported_by_name(code, names):
    assert record(code).events == names.split()


def test_operands_come_in_written_order_and_writing_options_by_keyword():
    recorder = record("1 - x; 2 / x; F.relu(x, True); torch.add(x, 1, out=x)")
    assert recorder.events == ["sub", "div", "relu", "add"]
    assert [args[0] for args, _ in recorder.calls[:2]] == [1, 2]
    assert [list(kwargs) for _, kwargs in recorder.calls[2:]] == [["inplace"], ["out"]]


def test_a_pass_reports_each_node_and_the_code_of_the_user():
    def watcher(grad):
        pass

    def rule(ctx, grad):
        return grad

    w, custom = leaf(torch, 1.0), function(torch, lambda ctx, x: x * 1, rule)
    w.register_hook(watcher)
    assert record("custom.apply(w).exp().backward()", w=w, custom=custom).events == [
        "apply Custom", "exp", "backward",
        "start ExpBackward0", "finish with 1 saved",
        "start CustomBackward", "code rule", "finish with 0 saved",
        "start AccumulateGrad", "hook watcher", "finish with 0 saved",
    ]  # fmt: skip


def test_saved_values_answer_for_a_write_through_a_view_until_freed():
    base = leaf(torch) * 1
    base[1:].exp_()
    [(tensor, version, is_output)] = base.grad_fn.saved_values()
    assert (tensor._storage is base._storage, version, is_output) == (True, 1, True)
    base.sum().backward()
    assert base.grad_fn.saved_values() == []


def test_only_an_alias_marks_a_storage_as_shared_with_numpy():
    copied, aliased = torch.ones(1), torch.ones(1)
    np.asarray(copied, np.float64)
    np.asarray(aliased[0])
    assert (copied._storage.shared_with_numpy, aliased._storage.shared_with_numpy) == (False, True)
    assert torch.as_tensor(np.ones(1))._storage.shared_with_numpy
