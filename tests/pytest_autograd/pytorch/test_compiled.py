"""Compiled code stays compiled. A fault inside it gets its line from an eager run on the side."""

import contextlib
import copy
import threading
import weakref

import numpy as np
import pytest
import torch
import torch._dynamo
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

from pytest_autograd import AutogradError, watch
from pytest_autograd.rerun.compiled.calls import NotedCalls

pytestmark = pytest.mark.filterwarnings("ignore")
BACKENDS = ["eager", "aot_eager"]
WITH_INDUCTOR = [*BACKENDS, pytest.param("inductor", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def fresh(capsys):
    torch._dynamo.reset()
    torch.manual_seed(0)
    yield
    assert "fault of its own" not in (said := capsys.readouterr().err), said


@pytest.fixture
def reruns(monkeypatch):
    names, run_again = [], NotedCalls.run_again

    def counting(self, noted, *args):
        names.append(noted.site.name)
        return run_again(self, noted, *args)

    monkeypatch.setattr(NotedCalls, "run_again", counting)
    return names


def findings_of(program, raises=AutogradError):
    with pytest.raises(raises) if raises else contextlib.nullcontext(), watch(keep_going=True) as w:
        program()
    return w.findings


def causes(findings):
    """The kind of each finding, with the comment on its line."""
    return [(each.kind, each.cause.source[0].partition("# ")[2]) for each in findings]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(4, 4), nn.BatchNorm1d(4)

    def forward(self, x, y=1.0, z=1.0):
        hidden = self.norm(self.linear(x))
        logs = (torch.ones_like(x) * y).log()  # log
        roots = (hidden * z).square().add(0).sqrt()  # sqrt
        return (hidden * logs + roots).mean()


def train(model, optimizer, loss_of, steps=5):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(torch.randn(8, 4)).backward()
        optimizer.step()


def test_a_healthy_run_compiles_and_computes_the_same(reruns, capsys):
    def run(context):
        torch._dynamo.reset()
        torch.manual_seed(0)
        model, counter = Net(), CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(model, backend=counter, fullgraph=True)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for block in (context, contextlib.nullcontext, context):
            with block():
                train(model, optimizer, compiled)
        return counter.frame_count, [x.tolist() for x in model.state_dict().values()]

    assert run(watch) == run(contextlib.nullcontext)
    assert reruns == []
    assert "compiled code stayed compiled" in capsys.readouterr().err


def test_what_fails_when_compiled_still_fails():
    critic = torch.compile(lambda x: x.sin().square().sum(), backend="aot_eager")
    branchy = torch.compile(lambda x: x * 2 if x.sum() > 0 else x, backend="eager", fullgraph=True)
    x = torch.randn(4, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"double backward|donated buffers"), watch():
        torch.autograd.grad(critic(x), x, create_graph=True)[0].square().sum().backward()
    with pytest.raises(torch._dynamo.exc.Unsupported), watch():
        branchy(x)


def test_the_compiler_sees_none_of_our_patches():
    class Doubles(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: gradient * 2)

    def uses_them(module, array):
        module.latest = torch.from_numpy(array)
        return Doubles.apply(module(module.latest, module.latest, module.latest)[0]).sum()

    compiled = torch.compile(uses_them, backend="eager", fullgraph=True)
    with watch(), torch.device("cpu"):
        modes = torch.overrides._get_current_function_mode_stack()
        compiled(nn.MultiheadAttention(4, 1), np.ones((2, 4), "float32")).backward()
        assert torch.overrides._get_current_function_mode_stack() == modes


@pytest.mark.parametrize("backend", WITH_INDUCTOR)
def test_a_nan_gets_its_line_and_the_program_is_unchanged(backend):
    model, x, one = Net(), torch.randn(8, 4), torch.tensor(1.0)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for y, z, cause in [(0, 1, ("nan-forward", "log")), (1, 0, ("nan-gradient", "sqrt"))]:

        def program(y=y, z=z):
            model.zero_grad()
            loss = compiled(x, one * y, one * z)  # the call
            loss.backward()

        before = model.norm.num_batches_tracked.item()
        findings = findings_of(program)
        assert causes(findings) == [cause]
        assert [each.source[-8:] for each in findings[0].cause.stack].count("the call") == 1
        assert model.norm.num_batches_tracked == before + 1


def norm(x):
    if torch.compiler.is_compiling():  # A fused path, which has lost its epsilon.
        return x * x.square().mean(-1, keepdim=True).rsqrt()
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def length(x):
    return (x.square().sum() + (0 if torch.compiler.is_compiling() else 1e-6)).sqrt()


@pytest.mark.parametrize("backend", WITH_INDUCTOR[1:])
@pytest.mark.parametrize(("function", "kind"), [(norm, "nan-forward"), (length, "nan-gradient")])
def test_only_the_compiled_code_is_wrong(backend, function, kind):
    compiled, x = torch.compile(function, backend=backend), torch.zeros(2, 4, requires_grad=True)
    (finding,) = findings_of(lambda: compiled(x).sum().backward())
    assert (finding.kind, "compiled(x)" in finding.cause.source[0]) == (kind, True)
    assert f"compiled {function.__name__} made nan" in finding.message
    assert any("only the compiled code is wrong" in note for note in finding.notes)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (norm, "only the compiled code is wrong: run eagerly, `norm` gives finite values"),
        (length, "only the compiled code is wrong: run eagerly, `length` gives finite values"),
        (lambda x: norm(x * torch.rand(4)), "but it draws random numbers"),
    ],
    ids=["forward", "backward", "random"],
)
def test_a_rewind_names_compiled_code_that_alone_is_wrong(function, words):
    compiled, layer = torch.compile(function, backend="aot_eager"), nn.Linear(4, 4, bias=False)
    optimizer, scales = torch.optim.SGD(layer.parameters(), 0.01), iter([1] * 12 + [0, 1, 1])
    with pytest.raises(AutogradError), watch(rewind=True) as block:
        train(layer, optimizer, lambda x: compiled(layer(x * next(scales))).mean(), 15)  # the call
    (finding,) = block.findings
    assert (finding.step, causes([finding])[0][1]) == (13, "the call")
    assert words in "".join(finding.notes)


def test_the_compiler_is_not_blamed_where_numbers_are_drawn():
    compiled = torch.compile(lambda x: norm(x * torch.rand(4)), backend="aot_eager")
    x = torch.zeros(2, 4, requires_grad=True)
    (finding,) = findings_of(lambda: compiled(x).sum().backward())
    assert "draws random numbers" in "".join(finding.notes)
    assert "only the compiled" not in "".join(finding.notes)


@pytest.mark.parametrize("count", [0, torch.zeros(())], ids=["number", "tensor"])
def test_the_compiler_is_not_blamed_where_the_first_call_has_changed_a_counter(count):
    class Average(nn.Module):
        def forward(self, x):
            average = x / (self.count + 0)
            self.count += 1
            return average

    model, x = Average(), torch.ones(2, requires_grad=True)
    model.count = count
    (finding,) = findings_of(lambda: torch.compile(model, backend="eager")(x).sum().backward())
    assert "it has a state" in "".join(finding.notes)
    assert "only the compiled" not in "".join(finding.notes)


def test_running_statistics_do_not_excuse_the_compiler():
    layer, x = nn.BatchNorm1d(4), torch.zeros(2, 4, requires_grad=True)
    compiled = torch.compile(lambda x: norm(layer(x)), backend="eager")
    (finding,) = findings_of(lambda: compiled(x).sum().backward())
    assert "only the compiled" in "".join(finding.notes)


def test_a_nan_from_outside_runs_nothing_again(reruns):
    def program():
        x = -torch.ones(8, 4).neg().sqrt()  # outside
        torch.compile(Net(), backend="aot_eager")(x).backward()

    assert causes(findings_of(program)) == [("nan-forward", "outside")]
    assert reruns == []


def test_a_mask_that_leaves_compiled_code_is_no_fault(reruns):
    masked = torch.compile(lambda x: x.masked_fill(x > 0, -torch.inf), backend="aot_eager")
    with watch():
        for _ in range(5):
            scores = masked(torch.tensor([1.0, -1.0, -2.0], requires_grad=True))
            scores.backward(torch.ones(3))
    assert len(reruns) == 1


def test_an_overflow_under_autocast():
    def squares(x):
        return x @ x  # overflows

    def program():
        x = torch.full((2, 2), 300.0, requires_grad=True)
        with torch.autocast("cpu", torch.float16):
            y = torch.compile(squares, backend="aot_eager")(x)
        y.float().sum().backward()

    assert causes(findings_of(program, None)) == [("nan-forward", "overflows")]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_nan_inside_a_checkpoint(reentrant):
    def block(x):
        return x.log().exp()  # log

    compiled, x = torch.compile(block, backend="aot_eager"), -torch.ones(2, requires_grad=True)
    program = lambda: checkpoint(compiled, x, use_reentrant=reentrant).sum().backward()  # noqa: E731
    assert causes(findings_of(program)) == [("nan-forward", "log")]


def test_a_loss_scaler_finds_its_scale_without_a_finding():
    model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1))
    compiled = torch.compile(model, backend="aot_eager")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
    with watch(strict=True):
        for _ in range(14):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = compiled(torch.randn(8, 4)).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() < 2.0**20


def test_arguments_are_let_go():
    compiled = torch.compile(lambda x: x * 2, backend="eager")
    compiled(torch.ones(2))
    with watch():
        x = torch.ones(2)
        reference = weakref.ref(x)
        compiled(x)
        del x
        assert reference() is None


def test_each_op_is_traced_where_the_compiler_is_off(reruns):
    def program():
        with torch._dynamo.config.patch(disable=True):
            torch.compile(Net(), backend="eager")(torch.randn(8, 4), 0.0).backward()

    assert (causes(findings_of(program)), reruns) == ([("nan-forward", "log")], [])


def whole_step(model, optimizer):
    def step(*batch):
        loss = model(*batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return torch.compile(step, backend="aot_eager")


@pytest.mark.parametrize(
    ("y", "z", "found"),
    [(1, 1, []), (0, 1, [("nan-forward", "log")]), (1, 0, [("nan-gradient", "sqrt")])],
)
def test_a_whole_step_that_is_compiled(y, z, found, reruns):
    def run(model):
        step, one = whole_step(model, torch.optim.SGD(model.parameters(), 0.1)), torch.tensor(1.0)
        for batch in [(one * 1, one * 1)] * 4 + [(one * y, one * z)]:
            step(x, *batch)

    x, plain = torch.randn(8, 4), Net()
    watched = copy.deepcopy(plain)
    run(plain)
    assert causes(findings_of(lambda: run(watched), AutogradError if found else None)) == found
    torch.testing.assert_close(watched.state_dict(), plain.state_dict(), equal_nan=True)
    assert len(reruns) == len(found)


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_a_compiled_optimizer_step_is_a_step(is_scheduled):
    def program():
        model = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        scheduler = is_scheduled and torch.optim.lr_scheduler.StepLR(optimizer, 10)  # noqa: F841
        step = torch.compile(optimizer.step, backend="eager")
        for _ in range(5):
            model(torch.randn(2, 4)).square().sum().backward()
            step()  # never cleared

    assert causes(findings_of(program, None)) == [("stale-gradient", "never cleared")]


def test_a_step_inside_a_compiled_function_raises_no_false_alarm(capsys):
    model = Net()
    with watch(strict=True):
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        step = torch.compile(lambda: optimizer.step(), backend="eager")
        for _ in range(6):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).backward()
            step()
    assert "compiled code updates the weights" in capsys.readouterr().err


def test_an_update_of_data_inside_raises_no_false_alarm():
    class Descent(torch.optim.Optimizer):
        def step(self):
            for weight in self.param_groups[0]["params"]:
                weight.data.sub_(0.01 * weight.grad)

    model = Net()
    with watch(strict=True):
        optimizer = Descent(model.parameters(), {})
        step = torch.compile(lambda: optimizer.step(), backend="eager")
        for _ in range(6):
            optimizer.zero_grad()
            model(torch.randn(8, 4)).backward()
            step()


def test_a_write_to_a_tensor_that_was_saved_outside():
    def bump(x):
        x.add_(1)  # write
        return x * 2

    def program():
        y = torch.ones(3, requires_grad=True).exp()
        torch.compile(bump, backend="aot_eager")(y).sum().backward()

    assert causes(findings_of(program, RuntimeError)) == [("inplace-conflict", "write")]


def test_a_write_to_a_leaf():
    def bump(x):
        x.add_(1)  # write
        return x

    compiled, x = torch.compile(bump, backend="aot_eager"), torch.ones(3, requires_grad=True)
    assert [line for _, line in causes(findings_of(lambda: compiled(x), RuntimeError))] == ["write"]


class Detaches(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head, self.unused = nn.Linear(4, 4), nn.Linear(4, 1), nn.Linear(1, 1)

    def forward(self, x):
        hidden = self.body(x).detach()  # cut
        return self.head(hidden).square().mean()


def test_a_loss_without_a_graph():
    model = Detaches()
    model.head.requires_grad_(False)
    program = lambda: torch.compile(model, backend="aot_eager")(torch.ones(4)).backward()  # noqa: E731
    assert causes(findings_of(program, RuntimeError)) == [("broken-graph", "cut")]


def test_a_missing_gradient():
    def program():
        model = Detaches()
        torch.compile(model, backend="aot_eager")(torch.ones(4)).backward()
        assert model.body.weight.grad is not None

    assert causes(findings_of(program, AssertionError)) == [("broken-graph", "cut")]


def test_weights_that_a_cut_inside_keeps_from_learning(reruns):
    def program():
        model = Detaches()
        compiled = torch.compile(model, backend="aot_eager")
        train(model, torch.optim.SGD(model.parameters(), 0.1), compiled, steps=8)

    findings = findings_of(program, None)
    assert causes(findings) == [("no-gradient", "cut")]
    assert "2 weights" in findings[0].message
    assert len(reruns) == 1


def test_a_target_and_a_metric_inside_are_no_fault():
    model = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("student", "teacher", "unused")})

    @torch.compile(backend="aot_eager")
    def compared(x):
        prediction = model.student(x)
        return (prediction - model.teacher(x).detach()).square().mean(1), prediction.argmax(1)

    def loss_of(x):
        losses, classes = compared(x)
        return (losses * (classes + 1)).mean()

    with watch(strict=True):
        train(model, torch.optim.SGD(model.parameters(), 0.1), loss_of, steps=8)


def test_a_step_ends_while_another_thread_is_in_compiled_code():
    is_inside, may_leave = threading.Event(), threading.Event()

    @torch.compiler.disable
    def wait():
        is_inside.set()
        may_leave.wait(30)

    def act(x):
        wait()
        return x + 1

    def start_actor(*_):
        actor.start()
        is_inside.wait(30)

    def program():
        weight = nn.Parameter(torch.zeros(2))
        optimizer = torch.optim.SGD([weight], 0.1)
        optimizer.register_step_post_hook(start_actor)
        optimizer.step()
        may_leave.set()
        actor.join()
        (weight.sqrt() * 0).sum().backward()  # root

    actor = threading.Thread(target=torch.compile(act, backend="eager"), args=[torch.ones(1)])
    assert causes(findings_of(program)) == [("nan-gradient", "root")]


@pytest.mark.slow
def test_a_notebook_compiles_too(project):
    source = """
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        shell.run_cell("%load_ext pytest_autograd")
        shell.run_cell("import torch; backend = lambda graph, _: print('compiling') or graph")
        shell.run_cell("total = torch.compile(lambda x: x.sum(), backend=backend)")
        shell.run_cell("total(torch.ones(2, requires_grad=True)).backward()")
    """
    pytest.importorskip("IPython")
    project.write("cells.py", source, "torch")
    out = project.python("cells.py", IPYTHONDIR=str(project.folder)).out
    assert out.count("compiling") == 1 and "compiled code stayed compiled" in out, out
