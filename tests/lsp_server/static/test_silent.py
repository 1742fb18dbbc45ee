"""Faults that raise nothing. Each faulty module also runs, before and after its fix."""

import textwrap

import pytest
import torch

from autograd_diagnosis.model.kinds import Kind, Severity
from lsp_server.static.check import check_source

MODULE = """\
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

class Merge(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.branches = list(branches)

    def forward(self, x):
        return sum(branch(x) for branch in self.branches)

class Net(nn.Module):
    def __init__(self, dtype=torch.float64):
        super().__init__()
{}

    def forward(self, x):
        return apply(self.parts, x)
"""
# One body of `__init__` to a paragraph.
UNREGISTERED = """
self.parts = [nn.Linear(4, 4) for _ in range(2)]

self.parts = [nn.Linear(4, 4), nn.ReLU()]

self.parts = Block(), Block().to(dtype)

self.parts = list(nn.Sequential(nn.Linear(4, 4)) for _ in range(2))

self.parts = {"a": nn.Linear(4, 4), "b": nn.LayerNorm(4)}

self.parts = {}
for i in range(2):
    self.parts[f"head{i}"] = Block()

self.parts = []
for _ in range(2):
    layer = nn.Linear(4, 4)
    nn.init.zeros_(layer.bias)
    self.parts.append(layer)
self.depth = len(self.parts)

layers = [nn.Linear(4, 4)]
layers += [nn.Tanh(), nn.Linear(4, 4)]
self.parts = layers

self.parts = [nn.Parameter(torch.ones(4)) for _ in range(2)]

branches = [nn.Linear(4, 4) for _ in range(2)]
self.parts = Merge(branches)

self.parts = nn.Parameter(torch.ones(4) + 1, requires_grad=True).to(dtype)

self.parts = 0.1 * nn.Parameter(torch.ones(4)).unsqueeze(0)
"""
NOT_FROZEN = """
self.parts = nn.Linear(4, 4)
self.parts.requires_grad = False

self.parts = Block()
self.parts.fc.requires_grad_ = False

self.parts = nn.Sequential(nn.Linear(4, 4))
for index, layer in enumerate(self.parts):
    layer.requires_grad = False

self.parts = Block()
for child in self.parts.children():
    child.requires_grad = False

self.parts = Block()
for name, p in self.parts.named_parameters():
    p.require_grad = False

self.parts = Block()
for p in self.parameters():
    p.data.requires_grad = False

self.parts = nn.Linear(4, 4, bias=False)
self.parts.weight.detach().requires_grad_(False)

self.parts = nn.Parameter(torch.ones(4))
self.parts.requires_gradient = False
"""
WITHOUT_A_FIX = """
self.parts = {size: nn.Linear(size, 4) for size in (2, 4)}

self.parts = {"train": nn.Linear(4, 4), "test": nn.Linear(4, 4)}

self.parts = [nn.Linear(4, 4), torch.relu]
"""
CORRECT = """
self.parts = [Block()]

self.parts = []
self.parts.append(Block())

self.parts = [nn.ReLU(), nn.Dropout(), nn.LayerNorm(4, elementwise_affine=False)]

self.a, self.b = Block(), Block()
self.parts = [self.a, self.b]

self.parts = [Block(), Block()]
self.registered = nn.ModuleList(self.parts)

self.parts = [Block(), Block()]
for i, part in enumerate(self.parts):
    self.add_module(str(i), part)

self.parts = []
for i in range(2):
    layer = Block()
    setattr(self, f"layer{i}", layer)
    self.parts.append(layer)

layers = [Block(), Block()]
self.parts = layers
self.trunk = nn.Sequential(*layers)

self.parts = [Block(), Block()]
def weights(net):
    return [p for part in net.parts for p in part.parameters()]

self.parts = [Block().requires_grad_(False) for _ in range(2)]

self.unused = [Block(), Block()]

branches = [nn.Linear(4, 4) for _ in range(2)]
self.all = nn.ModuleList(branches)
self.parts = Merge(branches)

self.parts = Merge([torch.sin, torch.cos])

self.parts = nn.Parameter(torch.ones(4).to(dtype))

self.parts = nn.Parameter(torch.ones(4)).float()

self.parts = nn.Parameter(torch.ones(4)).to(torch.float32)

self.parts = nn.Parameter(torch.ones(4), requires_grad=False).to(dtype)

self.parts = nn.Parameter(torch.ones(4)).to(dtype)
self.parts = nn.Parameter(self.parts)

self.parts = nn.Parameter(torch.ones(4))
self.parts.requires_grad = False

self.parts = nn.Linear(4, 4)
self.parts.weight.requires_grad = False

self.parts = Block()
self.parts.requires_grad = False
for p in self.parts.parameters():
    p.requires_grad = False

self.parts = Block()
self.parts.requires_grad = False
self.is_frozen = not self.parts.requires_grad

self.requires_grad = False

self.parts = Block()
self.parts.requires_grad_sync = False

self.parts = make()
self.parts.requires_grad = False

options.require_grad = False
batch.data.requires_grad = False

self.parts = nn.ParameterList([torch.ones(4)])
for part in self.parts:
    part.requires_grad = False

for part in self.children():
    part = part.weight
    part.requires_grad = False
"""


def programs(bodies):
    return [
        pytest.param(MODULE.format(textwrap.indent(body, " " * 8)), id=" ".join(body.split()))
        for body in bodies.strip().split("\n\n")
    ]


def trainable(source):
    names = {}
    exec(source, names)
    return [weight for weight in names["Net"]().parameters() if weight.requires_grad]


def fixed(source, kind):
    (finding,) = check_source(source, "model.py")
    assert (finding.kind, finding.severity) == (kind, Severity.WARNING)
    lines, cause = source.splitlines(), finding.cause
    line = lines[cause.line - 1]
    lines[cause.line - 1] = line[: cause.column - 1] + finding.fix + line[cause.end_column - 1 :]
    result = "\n".join(lines)
    assert not check_source(result, "model.py")
    return result


@pytest.mark.parametrize("source", programs(UNREGISTERED))
def test_weights_that_are_not_registered(source):
    assert not trainable(source)
    assert trainable(fixed(source, Kind.UNTRAINED_PARAMETER))


@pytest.mark.parametrize("source", programs(NOT_FROZEN))
def test_a_freeze_that_freezes_nothing(source):
    assert trainable(source)
    assert not trainable(fixed(source, Kind.FAILED_FREEZE))


@pytest.mark.parametrize("source", programs(WITHOUT_A_FIX))
def test_no_fix_where_the_wrapper_would_refuse_the_contents(source):
    (finding,) = check_source(source, "model.py")
    assert not finding.fix


@pytest.mark.parametrize("source", programs(CORRECT))
def test_correct_code_that_looks_alike(source):
    assert check_source(source, "model.py") == []


def test_layers_that_only_run_without_gradients_may_be_hidden():
    source = MODULE.format("        self.parts = [Block(), Block()]")
    decorated = source.replace("\n    def forward", "\n    @torch.no_grad()\n    def forward")
    assert check_source(source, "model.py") and not check_source(decorated, "model.py")


def test_the_cast_moves_inside_with_its_value():
    body = "        self.parts = nn.Parameter(torch.ones(1) + 1).to(dtype) * 2"
    (weight,) = trainable(fixed(MODULE.format(body), Kind.UNTRAINED_PARAMETER))
    assert (weight.item(), weight.dtype) == (4, torch.float64)


@pytest.mark.parametrize(
    ("imports", "prefix"),
    [
        ("import torch", "torch.nn."),
        ("import autograd_core.nn as layers", "layers."),
        ("from torch.nn import Linear, Module, ModuleList", ""),
    ],
)
def test_the_fix_is_spelled_as_the_file_imports(imports, prefix):
    source = (
        f"{imports}\nclass Net({prefix}Module):\n    def __init__(self):\n"
        f"        self.parts = [{prefix}Linear(n, n) for n in sizes]\n"
        "    def forward(self, x):\n        return self.parts[0](x)\n"
    )
    (finding,) = check_source(source, "model.py")
    assert finding.fix.startswith(f"{prefix}ModuleList([")
    assert not check_source(source.replace(f"({prefix}Module)", ""), "model.py")


@pytest.mark.parametrize(
    ("body", "is_marked"),
    [
        ("self.optimizer.zero_grad\nself.optimizer.step()", True),
        ("opt.zero_grad  # autograd: ignore[stale-gradient]", False),
        ("clear = opt.zero_grad", False),
        ("opt.zero_grad\nmodel.zero_grad()", False),
        ("try:\n    opt.zero_grad\nexcept AttributeError:\n    pass", False),
    ],
)
def test_zero_grad_without_its_call(body, is_marked):
    assert bool(check_source(f"import torch\n{body}\n", "train.py")) == is_marked
