"""Each kind of help, followed to the letter, ends its fault and trains as a right program does."""

import re
import runpy
import textwrap
from dataclasses import KW_ONLY, dataclass

import pytest

from pytest_autograd import watch
from tests.case_files import on_engine

TOLERANCE = 1e-5
# A program defines `weights`, and `loss()` or its own `train()`.
HEAD = """\
import math
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
layer, x = nn.Linear(3, 3), torch.randn(4, 3)
weights = lambda: list(layer.parameters())
def train():
    optimizer = torch.optim.SGD(held(), lr=0.01)
    for _ in range(6):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
held = lambda: weights()
"""
TAIL = """
def values():
    tensors = [*weights(), *globals().get("net", layer).parameters()]
    return [value for tensor in tensors for value in tensor.flatten().tolist()]
untrained = values()
train()
trained = values()
"""


@dataclass
class Help:
    kind: str
    program: str
    words: str = "write `"  # The help says this.
    edit: tuple = ()  # The old and the new text. Without one, the help's own code is put in.
    _: KW_ONLY
    twin: str  # The program as it was meant, written without the help.
    torch_only: bool = False


def model(body, forward="self.w * x", learned="[net.w]"):
    return f"""
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.out = nn.Linear(3, 3)
            {body}
        def forward(self, x):
            return self.out({forward})
    net = Net()
    held, weights = net.parameters, lambda: {learned}
    loss = lambda: net(x).float().square().mean()
    """


def with_weight(value, loss):
    return f"w = nn.Parameter({value})\nweights, loss = lambda: [w], lambda: {loss}"


def loss_of(*lines):
    return "def loss():\n" + "".join(f"    {line}\n" for line in lines)


def loop_of(*lines, before="pass"):
    start = f"def train():\n    optimizer = torch.optim.SGD(held(), lr=0.01)\n    {before}\n"
    return start + "    for step in range(8):\n" + "".join(f"        {line}\n" for line in lines)


def long_loop_of(*lines, before="pass"):
    return loop_of(*lines, before=before).replace("range(8)", "range(22)")


CLEAR, BACKWARD, STEP = (
    "optimizer.zero_grad()",
    "layer(x).square().mean().backward()",
    "optimizer.step()",
)
CLIP = "nn.utils.clip_grad_norm_(weights(), 0.1)"
COSINE = "torch.optim.lr_scheduler.CosineAnnealingLR"
LOADER = "torch.utils.data.DataLoader(torch.randn(32, 3), 4)"
WITH_DROPOUT = "net = nn.Sequential(layer, nn.Dropout(0.1))\n"
EVALUATE = "with torch.no_grad(): F.mse_loss(net(x), x)"
RATE = "optimizer.param_groups[0]['lr']"
ALL = "list(net.parameters())"
RNN = """\
embed, rnn = nn.Embedding(3, 3), nn.RNN(3, 3, batch_first=True)
held = nn.ModuleList([embed, rnn, layer]).parameters
"""
GAN = """\
net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
judge = torch.optim.SGD(net.parameters(), lr=0.1)
def losses():
    fake = layer(x)
    return -net(fake).mean(), net(fake.detach()).mean() - net(x).mean()
"""
SCALE = "w = torch.ones(3, requires_grad=True)\nheld = weights = lambda w=w: [w, layer.weight]\n"
CODEBOOK = """\
book, head = nn.Parameter(torch.randn(4, 3)), nn.Linear(3, 3)
weights = lambda: [book, *layer.parameters(), *head.parameters()]
"""

# Right programs that are the twins of several faults.
SUM = loss_of("return layer(x).sum()")
CLASSIFIER = loss_of("return F.cross_entropy(layer(x), x.argmax(1))")
RECURRENCE = loss_of(
    "h = [torch.ones(1, 3)]",
    "for row in x[:3]:",
    "    h.append(torch.tanh(layer(h[-1]) + row))",
    "return torch.stack(h).sum()",
)
TWO_LAYERS = model(
    "self.a, self.b = nn.Linear(3, 3), nn.Linear(3, 3)", "self.a(self.b(x))", f"{ALL}[2:]"
)
PLAIN_LOOP = loop_of(CLEAR, BACKWARD, STEP)
CLIPPED_LOOP = loop_of(CLEAR, BACKWARD, CLIP, STEP)
COSINE_LOOP = loop_of(f"{RATE} = 0.005 * (1 + math.cos(math.pi * step / 8))", CLEAR, BACKWARD, STEP)
BATCHED_LOOP = loop_of(
    "x = batches[step]", CLEAR, BACKWARD, STEP, before="batches = torch.randn(32, 3).split(4)"
)

HELPS = {
    "augmented assignment": Help(
        "inplace-conflict",
        loss_of("y = layer(x).exp()", "y += 1", "return y.sum()"),
        twin=loss_of("return (layer(x).exp() + 1).sum()"),
    ),
    "a column from itself": Help(
        "inplace-conflict",
        loss_of("box = layer(x)", "box[:, 1] = box[:, 1] * box[:, 2]", "return box.sum()"),
        twin=loss_of("a, b, c = layer(x).unbind(1)", "return (a + b * c + c).sum()"),
    ),
    "states in one buffer": Help(
        "inplace-conflict",
        loss_of(
            "h = torch.ones(4, 1, 3)",
            "for t in range(3):",
            "    h[t + 1] = torch.tanh(layer(h[t]) + x[t])",
            "return h.sum()",
        ),
        twin=RECURRENCE,
    ),
    "a copy first": Help(
        "inplace-conflict",
        loss_of("y = layer(x).exp()", "y[0] = 0", "return y.sum()"),
        "`y = y.clone()` first",
        ("y[0] = 0", "y = y.clone(); y[0] = 0"),
        twin=loss_of("return layer(x[1:]).exp().sum()"),
    ),
    "a layer in place": Help(
        "inplace-conflict",
        loss_of("return nn.Sequential(layer, nn.Sigmoid(), nn.ReLU(inplace=True))(x).sum()"),
        "pass `inplace=False` to the ReLU",
        ("inplace=True", "inplace=False"),
        twin=loss_of("return layer(x).sigmoid().sum()"),
    ),
    "a step between two passes": Help(
        "inplace-conflict",
        loop_of(
            CLEAR,
            "y = layer(layer(x)).sum()",
            "y.backward(retain_graph=True)",
            STEP,
            "y.backward()",
        ),
        "step after both backward calls",
        (f"{STEP}\n        y.backward()", f"y.backward()\n        {STEP}"),
        twin=loop_of(CLEAR, "(2 * layer(layer(x)).sum()).backward()", STEP),
    ),
    "a write through data": Help(
        "silent-write",
        loss_of("y = layer(x).exp()", "total = (y * y).sum()", "y.data.mul_(2)", "return total"),
        "a copy (`.clone()`)",
        ("(y * y).sum()\n    y.data.mul_(2)", "(y * y).sum()\n    y.clone().data.mul_(2)"),
        twin=loss_of("return (2 * layer(x)).exp().sum()"),
    ),
    "a carried state": Help(
        "freed-graph",
        loop_of(
            CLEAR,
            "for row in x:",
            "    state = torch.tanh(layer(state) + row)",
            "state.sum().backward()",
            STEP,
            before="state = torch.ones(3)",
        ),
        "after the backward at program.py:23, write `state = state.detach()`",
        ("state.sum().backward()", "state.sum().backward(); state = state.detach()"),
        twin=loop_of(
            "state = torch.tensor(state.tolist())",
            "for row in x:",
            "    state = torch.tanh(layer(state) + row)",
            *(CLEAR, "state.sum().backward()", STEP),
            before="state = torch.ones(3)",
        ),
    ),
    "a stored state": Help(
        "freed-graph",
        """
        class Cell(nn.Module):
            state = torch.ones(3)
            def forward(self, x):
                state = torch.tanh(layer(self.state) + x)
                self.state = state
                return state
        cell = Cell()
        loss = lambda: cell(x).sum()
        """,
        twin="states = [torch.ones(3)]\n"
        + loss_of(
            "states.append((layer(states[-1].detach()) + x).tanh())", "return states[-1].sum()"
        ),
    ),
    "a scaled parameter": Help(
        "freed-graph",
        model("self.w = nn.Parameter(torch.ones(3)) * 0.5"),
        twin=model("self.w = nn.Parameter(torch.full((3,), 0.5))"),
    ),
    "a cache of a trained weight": Help(
        "freed-graph",
        "cached = layer.weight.exp()\nloss = lambda: (x @ cached + layer.bias).sum()",
        "compute it anew in each step",
        ("x @ cached", "x @ layer.weight.exp()"),
        twin=loss_of("return F.linear(x, layer.weight.exp().T, layer.bias).sum()"),
    ),
    "two passes": Help(
        "freed-graph",
        loop_of(CLEAR, "y = layer(x).exp()", "y.sum().backward()", "y.mean().backward()", STEP),
        "add the losses and call backward once",
        ("y.sum().backward()\n        y.mean().backward()", "(y.sum() + y.mean()).backward()"),
        twin=loop_of(CLEAR, "(layer(x).exp().sum() * 13 / 12).backward()", STEP),
    ),
    "a leaf that is converted": Help(
        "broken-graph",
        "w = torch.ones(3, requires_grad=True).double()\nweights = lambda: [w]\n"
        "loss = lambda: (w * x).sum()",
        twin=with_weight("torch.ones(3, dtype=torch.float64)", "(w * x).sum()"),
    ),
    "a rebuilt tensor": Help(
        "broken-graph",
        loss_of("return torch.tensor([row.sum() for row in layer(x)]).sum()"),
        "`torch.stack`",
        ("torch.tensor([", "torch.stack(["),
        twin=SUM,
    ),
    "a result in a parameter": Help(
        "broken-graph",
        loop_of(
            CLEAR,
            "nn.Parameter(layer(x)).sum().backward()",
            "assert layer.weight.grad is not None",
            STEP,
        ),
        "without `nn.Parameter`",
        ("nn.Parameter(layer(x))", "layer(x)"),
        twin=loop_of(CLEAR, "layer(x).sum().backward()", STEP),
    ),
    "adapters under a checkpoint": Help(
        "broken-graph",
        "base = nn.Linear(3, 3).requires_grad_(False)\n"
        "loss = lambda: base(checkpoint(layer, base(x), use_reentrant=True)).sum()",
        "pass `use_reentrant=False`",
        ("use_reentrant=True", "use_reentrant=False"),
        twin="base = nn.Linear(3, 3)\nloss = lambda: base(layer(base(x))).sum()",
    ),
    "a gradient without its graph": Help(
        "broken-graph",
        loss_of(
            "z = x.clone().requires_grad_()",
            "(slope,) = torch.autograd.grad(layer(z).tanh().sum(), z)",
            "return slope.square().sum()",
        ),
        "pass `create_graph=True`",
        ("sum(), z)", "sum(), z, create_graph=True)"),
        twin=loss_of("return ((1 - layer(x).tanh() ** 2) @ layer.weight).square().sum()"),
    ),
    "a switch that stays off": Help(
        "broken-graph",
        "def evaluate():\n    torch.set_grad_enabled(False)\n    layer(x)\nevaluate()\n"
        "loss = lambda: layer(x).sum()",
        "`with torch.no_grad():`",
        ("torch.set_grad_enabled(False)\n    layer(x)", "with torch.no_grad(): layer(x)"),
        twin=SUM,
    ),
    "a log of a softmax": Help(
        "nan-forward",
        loss_of("return (layer(x) * 1e3).softmax(-1).log().square().mean() * 1e-6"),
        "use `log_softmax`",
        ("softmax(-1).log()", "log_softmax(-1)"),
        twin=loss_of(
            "y = layer(x) * 1e3",
            "return (y - y.logsumexp(-1, keepdim=True)).square().mean() * 1e-6",
        ),
    ),
    "a root of a negative number": Help(
        "nan-forward",
        loss_of("return layer(x).sqrt().sum()"),
        "`x.clamp_min(1e-12)`",
        (".sqrt()", ".clamp_min(1e-12).sqrt()"),
        twin=loss_of("y = layer(x)", "return y[y > 0].sqrt().sum()"),
    ),
    "an eps that underflows": Help(
        "nan-forward",
        loss_of(
            "zero = torch.zeros(3).half()",
            "return (layer(x) + zero / (zero + 1e-12)).square().sum()",
        ),
        "compute this in float32, with `.float()` on its input",
        ("zero / (zero + 1e-12)", "zero.float() / (zero.float() + 1e-12)"),
        twin=loss_of("return layer(x).square().sum()"),
    ),
    "a blank vector in float16": Help(
        "nan-forward",
        loss_of("return layer(F.normalize((x * (x[:, :1] > 0)).half()).float()).sum()"),
        "compute this in float32, with `.float()` on its input",
        (".half())", ".half().float())"),
        twin=loss_of("return layer(F.normalize(x.half().float()) * (x[:, :1] > 0)).sum()"),
    ),
    "nan_to_num over a bad divisor": Help(
        "nan-gradient",
        loss_of("d = torch.tensor([0.0, 1, 2])", "return (layer(x) / d).nan_to_num(0, 0, 0).sum()"),
        "mask the input of this op, and its output with that mask",
        ("/ d)", "/ d.masked_fill(d == 0, 1)).masked_fill(d == 0, 0)"),
        twin=loss_of("return (layer(x)[:, 1:] / torch.tensor([1.0, 2])).sum()"),
    ),
    "a slope at zero": Help(
        "nan-gradient",
        loss_of("y = layer(x).tanh()", "return (y[:, None] - y).square().sum(-1).sqrt().sum()"),
        "`(x + 1e-12).sqrt()`",
        (".sum(-1).sqrt()", ".sum(-1).add(1e-12).sqrt()"),
        twin=loss_of(
            "y = layer(x).tanh()",
            "return 2 * sum((y[i] - y[j]).norm() for i in range(4) for j in range(i))",
        ),
    ),
    "empty before a normalisation": Help(
        "nan-forward",
        """
        torch.use_deterministic_algorithms(True)
        w = nn.Parameter(torch.empty(3))
        torch.use_deterministic_algorithms(False)
        weights, loss = lambda: [w], lambda: (x @ (w / w.norm())).square().sum()
        """,
        "start a weight from `torch.randn`",
        ("torch.empty(3)", "torch.randn(3)"),
        torch_only=True,
        twin=with_weight("torch.randn(3)", "(x @ F.normalize(w, dim=0)).square().sum()"),
    ),
    "a batch without labels": Help(
        "nan-forward",
        loop_of(
            "y = torch.full((4,), -100 if step == 2 else 1)",
            CLEAR,
            "(F.cross_entropy(layer(x), y, reduction='sum') / (y != -100).sum()).backward()",
            STEP,
        ),
        "skip such batches",
        (
            f"else 1)\n        {CLEAR}",
            f"else 1)\n        if (y == -100).all(): continue\n        {CLEAR}",
        ),
        twin=loop_of(
            CLEAR, "layer(x).log_softmax(1)[:, 1].mean().neg().backward()", f"if step: {STEP}"
        ),
    ),
    "a target in float64": Help(
        "backward-error",
        loss_of("return F.huber_loss(layer(x), x.double())"),
        "convert the float64 operand with `.to(torch.float32)`",
        ("x.double()", "x.double().to(torch.float32)"),
        torch_only=True,
        twin=loss_of("return F.huber_loss(layer(x), x)"),
    ),
    "a penalty through attention": Help(
        "backward-error",
        loss_of(
            "q = layer(x)[None, None]",
            "y = F.scaled_dot_product_attention(q, q, q)",
            "return torch.autograd.grad(y.square().sum(), q, create_graph=True)[0].square().sum()",
        ),
        "`torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)`",
        (
            "y = F.",
            "with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH): y = F.",
        ),
        torch_only=True,
        twin=loss_of(
            "q = layer(x)",
            "y = (q @ q.T / 3**0.5).softmax(1) @ q",
            "return torch.autograd.grad(y.square().sum(), q, create_graph=True)[0].square().sum()",
        ),
    ),
    "an update by hand": Help(
        "refused-write",
        loop_of(CLEAR, BACKWARD, "layer.bias.sub_(0.1 * layer.bias.grad)", STEP),
        "under `with torch.no_grad():`",
        ("layer.bias.sub_", "with torch.no_grad(): layer.bias.sub_"),
        twin=loop_of(CLEAR, BACKWARD, "layer.bias.grad *= 11", STEP),
    ),
    "a write to a chunk": Help(
        "refused-write",
        loss_of("a, b = layer(x).chunk(2)", "a += 1", "return (a * b).sum()"),
        twin=loss_of("return ((layer(x[:2]) + 1) * layer(x[2:])).sum()"),
    ),
    "rows from iteration": Help(
        "refused-write",
        loss_of(
            "canvas = torch.zeros(4, 3)",
            "for i, row in enumerate(canvas):",
            "    row[:] = layer(x[i])",
            "return canvas.sum()",
        ),
        "take the view by indexing",
        (
            "for i, row in enumerate(canvas):\n        row[:]",
            "for i in range(4):\n        canvas[i][:]",
        ),
        twin=SUM,
    ),
    "a table from inference mode": Help(
        "inference-tensor",
        "with torch.inference_mode():\n    table = x.cos()\nloss = lambda: layer(table).sum()",
        "use `torch.no_grad()` in place of this `inference_mode`",
        ("inference_mode", "no_grad"),
        twin=loss_of("return layer(x.cos()).sum()"),
    ),
    "layers in a list": Help(
        "untrained-parameter",
        model(
            "self.w = [nn.Linear(3, 3), nn.Linear(3, 3)]",
            "self.w[0](self.w[1](x))",
            "[p for p in net.parameters()][2:]",
        ),
        twin=TWO_LAYERS,
    ),
    "a parameter that is cast": Help(
        "untrained-parameter",
        model("self.w = nn.Parameter(torch.ones(3).double()).float()", "self.w + x"),
        twin=model("self.w = nn.Parameter(torch.ones(3))", "self.w + x"),
    ),
    "a plain tensor": Help(
        "untrained-parameter",
        model("self.w = torch.ones(3, requires_grad=True)"),
        twin=model("self.w = nn.Parameter(torch.ones(3))"),
    ),
    "a head after the optimizer": Help(
        "untrained-parameter",
        "net = nn.Sequential(layer, nn.Linear(3, 3))\nheld = weights = net.parameters\n"
        + loop_of(
            CLEAR, "net(x).square().mean().backward()", STEP, before="net[1] = nn.Linear(3, 2)"
        ),
        "build the optimizer (program.py:19) after this line",
        ("nn.Linear(3, 2)", "nn.Linear(3, 2); optimizer = torch.optim.SGD(held(), lr=0.01)"),
        twin="net = nn.Sequential(layer, nn.Linear(3, 3))\nnet[1] = nn.Linear(3, 2)\n"
        "held = weights = net.parameters\n"
        + loop_of(CLEAR, "net(x).square().mean().backward()", STEP),
    ),
    "a detached feature": Help(
        "no-gradient",
        model("self.w = nn.Linear(3, 3)", "self.w(x).detach()", ALL),
        "use the tensor itself",
        (".detach()", ""),
        twin=model("self.w = nn.Linear(3, 3)", "F.linear(x, *self.w.parameters())", ALL),
    ),
    "a rounded activation": Help(
        "no-gradient",
        model("self.w = nn.Linear(3, 3)", "torch.round(self.w(x))", ALL),
        "`x + (round(x) - x).detach()`",
        ("torch.round(self.w(x))", "(y := self.w(x)) + (torch.round(y) - y).detach()"),
        twin=model("self.w = nn.Linear(3, 3)", "(y := self.w(x)) - y.data + y.data.round()", ALL),
    ),
    "a term as a number": Help(
        "no-gradient",
        loss_of("y = layer(x)", "return y.square().mean() + 0.1 * y.abs().mean().item()"),
        "keep computing with tensors",
        (".item()", ""),
        twin=loss_of("y = layer(x)", "return (y.square() + y.abs() / 10).mean()"),
    ),
    "no clearing": Help(
        "stale-gradient",
        loop_of(BACKWARD, STEP),
        "call `optimizer.zero_grad()` after each step",
        (f"{BACKWARD}\n        {STEP}", f"{BACKWARD}\n        {STEP}; {CLEAR}"),
        twin=PLAIN_LOOP,
    ),
    "clearing too early": Help(
        "lost-gradient",
        loop_of(BACKWARD, CLEAR, STEP),
        "take this call out, and clear the gradients right after the step",
        (f"{CLEAR}\n        {STEP}", f"{STEP}\n        {CLEAR}"),
        twin=PLAIN_LOOP,
    ),
    "no step": Help(
        "lost-gradient",
        loop_of(CLEAR, BACKWARD),
        "call the optimizer's `step()` after the backward",
        ("mean().backward()", f"mean().backward(); {STEP}"),
        twin=PLAIN_LOOP,
    ),
    "a reset in the loop": Help(
        "lost-update",
        "start = {name: value.clone() for name, value in layer.state_dict().items()}\n"
        + loop_of("layer.load_state_dict(start)", CLEAR, BACKWARD, STEP),
        "once, before the loop",
        ("layer.load_state_dict(start)", "pass"),
        twin=PLAIN_LOOP,
    ),
    "updates below float16's gap": Help(
        "lost-update",
        "w = nn.Parameter(torch.full((3,), 64.0).half())\nweights = lambda: [w]\n"
        "loss = lambda: (w.float() * x).mean()",
        "keep the trained weights in float32",
        (".half()", ""),
        twin=with_weight("torch.full((3,), 64.0)", "(w * x).mean()"),
    ),
    "a column and a vector": Help(
        "loss-broadcast",
        loss_of("return (layer(x)[:, :1] - x[:, 0]).square().mean()"),
        twin=loss_of("return F.mse_loss(layer(x)[:, 0], x[:, 0])"),
    ),
    "a history of losses": Help(
        "graph-growth",
        loop_of(
            CLEAR, "y = layer(x).sum()", "y.backward()", STEP, "log.append(y)", before="log = []"
        ),
        twin=loop_of(CLEAR, "layer(x).sum().backward()", STEP),
    ),
    "a running total": Help(
        "graph-growth",
        loop_of(
            CLEAR, "y = layer(x).sum()", "y.backward()", STEP, "total += y", before="total = 0"
        ),
        twin=loop_of(CLEAR, "layer(x).sum().backward()", STEP),
    ),
    "a flag on a module": Help(
        "failed-freeze",
        model(
            "self.w = nn.Linear(3, 3); self.w.requires_grad = False", "self.w(x)", "[net.out.bias]"
        ),
        twin=model("self.w = nn.Linear(3, 3)", "self.w(x).detach()", "[net.out.bias]"),
    ),
    "a flag on data": Help(
        "failed-freeze",
        "layer.weight.data.requires_grad = False\nweights, held = lambda: [layer.bias], "
        "layer.parameters\nloss = lambda: layer(x).sum()",
        twin="weights = lambda: [layer.bias]\n" + SUM,
    ),
    "a wrong slope": Help(
        "wrong-gradient",
        """
        class Cube(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x**3
            @staticmethod
            def backward(ctx, grad):
                return grad * 2 * ctx.saved_tensors[0] ** 2
        loss = lambda: Cube.apply(layer(x)).sum()
        """,
        "let autograd differentiate the ops of its forward",
        ("Cube.apply(layer(x))", "(layer(x) ** 3)"),
        twin=loss_of("y = layer(x)", "return (y * y * y).sum()"),
    ),
    "a rate at which the loss diverges": Help(
        "divergence",
        long_loop_of(CLEAR, BACKWARD, STEP, before="optimizer.param_groups[0]['lr'] = 4"),
        "lower the learning rate",
        ("= 4", "= 0.1"),
        twin=long_loop_of(CLEAR, "(10 * layer(x).square().mean()).backward()", STEP),
    ),
    "a schedule that rises too far": Help(
        "divergence",
        long_loop_of(
            *(CLEAR, BACKWARD, STEP, "scheduler.step()"),
            before="scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 12, gamma=500)",
        ),
        "lower the learning rate that the schedule rises to",
        ("gamma=500", "gamma=5"),
        twin=long_loop_of(f"{RATE} = 0.01 if step < 12 else 0.05", CLEAR, BACKWARD, STEP),
    ),
    "an outlier that is never recovered from": Help(
        "divergence",
        long_loop_of(
            "batch = torch.randn(8, 3)",
            "batch[2] *= 1e4 if step == 14 else 1",
            *(CLEAR, "layer(batch).square().mean().backward()", STEP),
        ),
        "clip the gradients",
        (STEP, f"nn.utils.clip_grad_norm_(held(), 1); {STEP}"),
        twin=long_loop_of(
            "batch = torch.randn(8, 3)",
            "batch[2] *= 1e4 if step == 14 else 1",
            *(CLEAR, "layer(batch).square().mean().backward()"),
            "norm = sum(w.grad.square().sum().item() for w in held()) ** 0.5",
            *(f"{RATE} = 0.01 / max(norm, 1)", STEP),
        ),
    ),
    "a penalty of the wrong sign": Help(
        "divergence",
        long_loop_of(
            CLEAR, "(layer(x).square().mean() - 30 * layer.weight.square().sum()).backward()", STEP
        ),
        "check its sign",
        ("- 30", "+ 30"),
        twin=long_loop_of(CLEAR, BACKWARD, "layer.weight.grad += 60 * layer.weight.data", STEP),
    ),
    "means of unequal passes": Help(
        "uneven-accumulation",
        loop_of(
            CLEAR,
            "for count in (1 + step % 2, 4):",
            "    (layer(x[:count]).square().mean() / 2).backward()",
            STEP,
        ),
        "`count / total`",
        ("/ 2)", "* count / (5 + step % 2))"),
        twin=loop_of(
            CLEAR, "layer(torch.cat([x[: 1 + step % 2], x])).square().mean().backward()", STEP
        ),
    ),
    "windows that are off by one": Help(
        "uneven-accumulation",
        loop_of(
            "for index in range(6):",
            "    (layer(x).square().mean() / 3).backward()",
            f"    if index % 3 == 0 or index == 5: {STEP}; {CLEAR}",
        ),
        "`if (index + 1) % 3 == 0`",
        ("index % 3", "(index + 1) % 3"),
        twin=loop_of(*(CLEAR, BACKWARD, STEP) * 2),
    ),
    "a total that is replaced": Help(
        "unused-loss",
        loss_of("y, t = layer(x), 0", "t += y.abs().mean()", "t = y.square().mean()", "return t"),
        twin=loss_of("y = layer(x)", "return (y.abs() + y.square()).mean()"),
    ),
    "an integer weight": Help(
        "unused-loss",
        loss_of("y = layer(x)", "return y.abs().mean() + torch.tensor(0.1).long() * y.var()"),
        "a Python float",
        ("torch.tensor(0.1).long()", "0.1"),
        twin=loss_of("y = layer(x)", "return y.abs().mean() + y.var() / 10"),
    ),
    "a total that is only logged": Help(
        "unused-loss",
        loss_of(
            "a = layer(x).var()", "total = a + layer(x).mean()", "total.item()", "return a * 1"
        ),
        "call backward on this sum",
        ("return a * 1", "return total"),
        twin=loss_of("y = layer(x)", "return y.var() + y.mean()"),
    ),
    "probabilities as logits": Help(
        "loss-input",
        loss_of("return F.cross_entropy(F.softmax(layer(x), 1), x.argmax(1))"),
        twin=CLASSIFIER,
    ),
    "scores as log-probabilities": Help(
        "loss-input",
        loss_of("return F.nll_loss(layer(x), x.argmax(1))"),
        twin=CLASSIFIER,
    ),
    "classes on the last axis": Help(
        "loss-input",
        loss_of("return F.cross_entropy(layer(x[None, :3]), x[None, :3].argmax(2))"),
        twin=loss_of("return F.cross_entropy(layer(x[:3]), x[:3].argmax(1))"),
    ),
    "a reshape in place of a transposition": Help(
        "loss-input",
        loss_of("return F.cross_entropy(layer(x[None]).reshape(1, 3, 4), x[None].argmax(2))"),
        "`.movedim(2, 1)`",
        (".reshape(1, 3, 4)", ".movedim(2, 1)"),
        twin=CLASSIFIER,
    ),
    "log_softmax over the batch": Help(
        "loss-input",
        loss_of("return F.nll_loss(layer(x).log_softmax(dim=0), x.argmax(1))"),
        "pass `dim=1`",
        ("dim=0", "dim=1"),
        twin=CLASSIFIER,
    ),
    "targets that are not shifted": Help(
        "loss-input",
        RNN
        + loss_of(
            "tokens = torch.randint(3, (4, 8))",
            "logits = layer(rnn(embed(tokens))[0])",
            "return F.cross_entropy(logits.transpose(1, 2), tokens)",
        ),
        "compare `logits[:, :-1]` with `tokens[:, 1:]`",
        ("logits.transpose(1, 2), tokens", "logits[:, :-1].transpose(1, 2), tokens[:, 1:]"),
        twin=RNN
        + loss_of(
            "tokens = torch.randint(3, (4, 8))",
            "logits = layer(rnn(embed(tokens[:, :-1]))[0])",
            "return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())",
        ),
    ),
    "padding in a regression": Help(
        "padding-in-loss",
        loss_of(
            "real = torch.arange(8) < torch.tensor([[8], [2], [4]])",
            "h, y = layer(torch.randn(3, 8, 3)), torch.randn(3, 8, 3) * real[..., None]",
            "h = F.scaled_dot_product_attention(h, h, h, real[:, None])",
            "return F.mse_loss(h, y)",
        ),
        'pass `reduction="none"`',
        ("(h, y)", '(h, y, reduction="none")[real].mean()'),
        twin=loss_of(
            "h, y = layer(torch.randn(3, 8, 3)), torch.randn(3, 8, 3)",
            "rows = [(h[i, None, :n], y[i, None, :n]) for i, n in enumerate([8, 2, 4])]",
            "errors = [F.scaled_dot_product_attention(h, h, h) - y for h, y in rows]",
            "return torch.cat(errors, 1).square().mean()",
        ),
    ),
    "a divisor that still grows": Help(
        "uneven-accumulation",
        loop_of(
            CLEAR,
            "for seen in (1, 2, 3):",
            "    (layer(x).square().mean() / seen).backward()",
            STEP,
        ),
        "`count / total`",
        ("/ seen)", "* 4 / 12)"),
        twin=loop_of(CLEAR, BACKWARD, STEP),
    ),
    "a scheduler that is given a metric": Help(
        "wrong-schedule",
        loop_of(
            *(CLEAR, BACKWARD, STEP, "rates.step(1 / (2 + step))"),
            before="rates = torch.optim.lr_scheduler.StepLR(optimizer, 2)",
        ),
        "call `step()` without an argument",
        ("1 / (2 + step)", ""),
        twin=loop_of(
            "optimizer.param_groups[0]['lr'] = 0.01 * 0.1 ** (step // 2)", CLEAR, BACKWARD, STEP
        ),
    ),
    "an epoch's rest joins the next": Help(
        "uneven-accumulation",
        loop_of(
            "for index in range(7):",
            "    (layer(x).square().mean() / 3).backward()",
            f"    if (index + 1) % 3 == 0: {STEP}; {CLEAR}",
        ),
        "and also after an epoch's last batch",
        ("% 3 == 0", "% 3 == 0 or index == 6"),
        twin=loop_of(
            *(CLEAR, BACKWARD, STEP) * 2, CLEAR, "(layer(x).square().mean() / 3).backward()", STEP
        ),
    ),
    "an eval that lasts": Help(
        "wrong-mode",
        WITH_DROPOUT + loop_of(CLEAR, "net(x).sum().backward()", STEP, "net.eval()"),
        "call the model's `train()` before the next training step",
        ("net.eval()", "net.eval(); net.train()"),
        twin=WITH_DROPOUT + loop_of(CLEAR, "net(x).sum().backward()", STEP),
    ),
    "an evaluation with dropout": Help(
        "wrong-mode",
        WITH_DROPOUT + loop_of(CLEAR, "net(x).sum().backward()", STEP, EVALUATE),
        "call the model's `eval()` before the evaluation, and `train()` after it",
        ("F.mse_loss(net(x), x)", "net.eval(); F.mse_loss(net(x), x); net.train()"),
        twin=WITH_DROPOUT + loop_of(CLEAR, "net(x).sum().backward()", STEP),
    ),
    "a dropout that ignores the mode": Help(
        "wrong-mode",
        textwrap.dedent(model("pass", "F.dropout(x, 0.2)", ALL))
        + loop_of(CLEAR, "loss().backward()", STEP, "net.eval()", EVALUATE, "net.train()"),
        twin=textwrap.dedent(model("self.drop = nn.Dropout(0.2)", "self.drop(x)", ALL))
        + loop_of(CLEAR, "loss().backward()", STEP),
    ),
    "a clip before backward": Help(
        "ineffective-clip",
        loop_of(CLEAR, CLIP, BACKWARD, STEP),
        "move this call between `backward()` and the optimizer's `step()`",
        (f"{CLIP}\n        {BACKWARD}", f"{BACKWARD}\n        {CLIP}"),
        twin=CLIPPED_LOOP,
    ),
    "a clip of a used generator": Help(
        "ineffective-clip",
        "used = layer.parameters()\nheld = lambda: used\n"
        + loop_of(CLEAR, BACKWARD, "nn.utils.clip_grad_norm_(used, 0.1)", STEP),
        "pass a new `model.parameters()` each time",
        ("(used, ", "(layer.parameters(), "),
        twin=CLIPPED_LOOP,
    ),
    "a clip of scaled gradients": Help(
        "ineffective-clip",
        loop_of(
            CLEAR,
            "scaler.scale(layer(x).square().mean()).backward()",
            CLIP,
            "scaler.step(optimizer)",
            "scaler.update()",
            before="scaler = torch.amp.GradScaler('cpu')",
        ),
        "call `scaler.unscale_(optimizer)`",
        twin=CLIPPED_LOOP,
    ),
    "a cosine that is too short": Help(
        "wrong-schedule",
        loop_of(CLEAR, BACKWARD, STEP, "rates.step()", before=f"rates = {COSINE}(optimizer, 3)"),
        "size the schedule for the number of these calls",
        ("(optimizer, 3)", "(optimizer, 8)"),
        twin=COSINE_LOOP,
    ),
    "a scheduler that is never stepped": Help(
        "wrong-schedule",
        loop_of(CLEAR, BACKWARD, STEP, before=f"rates = {COSINE}(optimizer, 8)"),
        "call the scheduler's `step()`",
        (STEP, f"{STEP}; rates.step()"),
        twin=COSINE_LOOP,
    ),
    "a scheduler in the loop": Help(
        "wrong-schedule",
        loop_of(f"rates = {COSINE}(optimizer, 8)", CLEAR, BACKWARD, STEP, "rates.step()"),
        "make the scheduler once, before the loop",
        (
            f"pass\n    for step in range(8):\n        rates = {COSINE}(optimizer, 8)",
            f"rates = {COSINE}(optimizer, 8)\n    for step in range(8):",
        ),
        twin=COSINE_LOOP,
    ),
    "a scheduler of another optimizer": Help(
        "wrong-schedule",
        loop_of(
            *(CLEAR, BACKWARD, STEP, "rates.step()"),
            before=f"rates = {COSINE}(torch.optim.SGD(held(), lr=0.01), 8)",
        ),
        "make the scheduler from the optimizer that steps",
        ("(torch.optim.SGD(held(), lr=0.01), 8)", "(optimizer, 8)"),
        twin=COSINE_LOOP,
    ),
    "a rate that is also set by hand": Help(
        "wrong-schedule",
        loop_of(
            *("optimizer.param_groups[0]['lr'] = 0.01", CLEAR, BACKWARD, STEP, "rates.step()"),
            before=f"rates = {COSINE}(optimizer, 8)",
        ),
        'take out the other scheduler, or the line that assigns `group["lr"]`',
        ("optimizer.param_groups[0]['lr'] = 0.01", "pass"),
        twin=COSINE_LOOP,
    ),
    "a leftover batch": Help(
        "repeated-batch",
        loop_of("batch = next(batches)", CLEAR, BACKWARD, STEP, before=f"batches = iter({LOADER})"),
        "pass it the batch that is fetched at program.py:20",
        ("layer(x)", "layer(batch)"),
        twin=BATCHED_LOOP,
    ),
    "a loader that starts again": Help(
        "repeated-batch",
        loop_of("x = next(iter(loader))", CLEAR, BACKWARD, STEP, before=f"loader = {LOADER}"),
        "call `iter` on it once, before the loop",
        (
            "\n    for step in range(8):\n        x = next(iter(loader))",
            "; batches = iter(loader)\n    for step in range(8):\n        x = next(batches)",
        ),
        twin=BATCHED_LOOP,
    ),
    "a seed in the loop": Help(
        "repeated-batch",
        loop_of("torch.manual_seed(1)", "x = torch.randn(4, 3)", CLEAR, BACKWARD, STEP),
        "seed once, before the loop",
        ("torch.manual_seed(1)", "pass"),
        twin=loop_of("x = torch.randn(4, 3)", CLEAR, BACKWARD, STEP),
    ),
    "a memory of one list": Help(
        "repeated-batch",
        loop_of(
            "for _ in range(4):",
            "    sample[:] = torch.randn(3).tolist()",
            "    memory.append(sample)",
            *("x = torch.tensor(memory[-4:])", CLEAR, BACKWARD, STEP),
            before="memory, sample = [], []",
        ),
        "store a copy of each sample",
        ("append(sample)", "append(sample.copy())"),
        twin=loop_of("x = torch.stack([torch.randn(3) for _ in range(4)])", CLEAR, BACKWARD, STEP),
    ),
    "a write to a saved tensor that reads it": Help(
        "inplace-conflict",
        loss_of("z = layer(x).relu()", "z[0] = z[1].sin()", "return z.sum()"),
        "write `z = z.clone()`, and then `z[0] = z[1].clone().sin()`",
        twin=loss_of("z = layer(x).relu()", "return z[1].sin().sum() + z[1:].sum()"),
    ),
    "a swap of rows": Help(
        "inplace-conflict",
        loss_of("z = layer(x)", "z[0], z[1] = z[1] ** 2, z[0] ** 2", "return (z * x).sum()"),
        twin=loss_of(
            "a, b, c, d = layer(x)", "return (torch.stack([b * b, a * a, c, d]) * x).sum()"
        ),
    ),
    "a read through another name": Help(
        "inplace-conflict",
        loss_of(
            "h = torch.ones(4, 1, 3)",
            "for t in range(3):",
            "    previous = h[t]",
            "    h[t + 1] = torch.tanh(layer(previous) + x[t])",
            "return h.sum()",
        ),
        "`h = h.clone()` first",
        ("h[t + 1] =", "h = h.clone(); h[t + 1] ="),
        twin=RECURRENCE,
    ),
    "a critic that steps too early": Help(
        "inplace-conflict",
        GAN
        + loop_of(
            "own, critics = losses()",
            CLEAR,
            "judge.zero_grad()",
            "critics.backward()",
            "judge.step()",
            "own.backward()",
            STEP,
        ),
        "and give that call the other optimizer's weights as `inputs=`",
        ("judge.step()\n        own.backward()", "own.backward(inputs=held()); judge.step()"),
        twin=GAN
        + loop_of(
            "own, critics = losses()",
            CLEAR,
            "own.backward()",
            "judge.zero_grad()",
            "critics.backward()",
            "judge.step()",
            STEP,
        ),
    ),
    "a turn of a frozen model": Help(
        "broken-graph",
        "veteran = nn.Linear(3, 3).requires_grad_(False)\n"
        + loop_of(
            CLEAR,
            "y = (veteran if step == 3 else layer)(x).square().mean()",
            f"y.backward(); {STEP}",
        ),
        "run the backward pass and the step only `if loss.requires_grad`",
        ("y.backward()", "if y.requires_grad: y.backward()"),
        twin=loop_of(CLEAR, BACKWARD, f"if step: {STEP}"),
    ),
    "a result that is no scalar": Help(
        "backward-error",
        loss_of("return layer(x).square()"),
        "with `.mean()`",
        (".square()", ".square().mean()"),
        twin=loss_of("return F.mse_loss(layer(x), 0 * x)"),
    ),
    "a gradient for a scalar": Help(
        "backward-error",
        loop_of(CLEAR, "layer(x).square().mean().backward(x)", STEP),
        "leave the gradient out",
        ("backward(x)", "backward()"),
        twin=PLAIN_LOOP,
    ),
    "too few gradients": Help(
        "backward-error",
        """
        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor):
                return x * factor
            @staticmethod
            def backward(ctx, grad):
                return grad * 2
        loss = lambda: Scale.apply(layer(x), 2).sum()
        """,
        "one gradient for each argument",
        ("grad * 2", "grad * 2, None"),
        twin=loss_of("return 2 * layer(x).sum()"),
    ),
    "layers in pairs": Help(
        "untrained-parameter",
        model(
            "self.w = [(nn.Linear(3, 3), nn.Linear(3, 3))]",
            "self.w[0][0](self.w[0][1](x))",
            "[p for p in net.parameters()][2:]",
        ),
        "keep them in an `nn.ModuleList`, and make each container inside it an `nn.ModuleList`",
        (
            "[(nn.Linear(3, 3), nn.Linear(3, 3))]",
            "nn.ModuleList([nn.ModuleList((nn.Linear(3, 3), nn.Linear(3, 3)))])",
        ),
        twin=TWO_LAYERS,
    ),
    "a broadcast that meets a vector": Help(
        "loss-broadcast",
        loss_of(
            "y = layer(x)",
            "advantage = x[:, 0] - y[:, :1].detach()",
            "return (y[:, 1] * advantage).mean() + y.square().mean()",
        ),
        twin=loss_of(
            "y = layer(x)", "return y[:, 1] @ (x - y.detach())[:, 0] / 4 + y.square().mean()"
        ),
    ),
    "a target that is made a column": Help(
        "loss-broadcast",
        loss_of(
            "target = x[:, 0].unsqueeze(1)", "return (target - layer(x)[:, 0]).square().mean()"
        ),
        "take out what adds its second dimension",
        (".unsqueeze(1)", ""),
        twin=loss_of("return F.mse_loss(layer(x)[:, 0], x[:, 0])"),
    ),
    "an optimizer of the frozen teacher": Help(
        "no-gradient",
        "teacher = nn.Linear(3, 2).requires_grad_(False)\nheld = teacher.parameters\n" + SUM,
        "give the optimizer the weights that are to learn",
        ("teacher.parameters", "layer.parameters"),
        twin=SUM,
    ),
    "a loss of another model": Help(
        "no-gradient",
        "other = nn.Linear(3, 2)\nloss = lambda: other(x).sum()",
        "compute the loss with these weights",
        ("other(x)", "layer(x)"),
        twin=SUM,
    ),
    "a tensor that is bound anew": Help(
        "no-gradient",
        SCALE
        + loop_of(
            CLEAR,
            "(w * layer(x)).square().sum().backward()",
            STEP,
            "with torch.no_grad(): w = w.clamp(0.9, 2)",
            before="global w",
        ),
        "`w.copy_(...)` under `torch.no_grad()`",
        ("w = w.clamp(0.9, 2)", "w.copy_(w.clamp(0.9, 2))"),
        twin=SCALE
        + loop_of(CLEAR, "(w * layer(x)).square().sum().backward()", STEP, "w.data.clamp_(0.9, 2)"),
    ),
    "a reference that is not detached": Help(
        "no-gradient",
        loss_of("new = old = layer(x)", "return ((new - old).exp() * x).mean()"),
        "`.detach()` the one that is the reference",
        ("- old", "- old.detach()"),
        twin=loss_of("return (layer(x) * x).mean()"),
    ),
    "a codebook without a term": Help(
        "no-gradient",
        CODEBOOK + loss_of("z = layer(x)", "return head(z + (book - z).detach()).square().mean()"),
        "the distance from the forward value to the `.detach()` of the estimator's input",
        (".mean()", ".mean() + F.mse_loss(book, z.detach())"),
        twin=CODEBOOK
        + loss_of(
            "z = layer(x)",
            "return (head(book.data + z - z.data) ** 2 + (book - z.data) ** 2).mean()",
        ),
    ),
    "neither a step nor a clearing": Help(
        "lost-gradient",
        long_loop_of(BACKWARD),
        "`step()` after the backward at program.py:20, and then its `zero_grad()`",
        (BACKWARD, f"{BACKWARD}; {STEP}; {CLEAR}"),
        twin=long_loop_of(CLEAR, BACKWARD, STEP),
    ),
    "a loop inside autocast": Help(
        "lost-update",
        "@torch.autocast('cpu', torch.bfloat16)\n" + PLAIN_LOOP,
        "put only the forward pass and the loss under `autocast`",
        (
            "@torch.autocast('cpu', torch.bfloat16)",
            "layer.forward = torch.autocast('cpu', torch.bfloat16)(layer.forward)",
        ),
        twin=loop_of(
            CLEAR,
            "F.linear(*(t.bfloat16() for t in [x, *held()])).square().mean().backward()",
            STEP,
        ),
    ),
    "weights that are joined once": Help(
        "lost-update",
        "whole = torch.cat([layer.weight, layer.weight])\n"
        "loss = lambda: (x @ whole.T + layer.bias[0]).square().mean()",
        "compute this anew in each step",
        ("whole.T", "torch.cat([layer.weight, layer.weight]).T"),
        twin=loss_of("return (x @ layer.weight.T + layer.bias[0]).square().mean()"),
    ),
    "an input that is updated by hand": Help(
        "stale-gradient",
        loop_of(CLEAR, BACKWARD, STEP, "x.data += 0.5 * x.grad", before="x.requires_grad_()"),
        "set `x.grad = None`",
        ("0.5 * x.grad", "0.5 * x.grad; x.grad = None"),
        twin=loop_of(
            CLEAR,
            "z = x.clone().requires_grad_()",
            "layer(z).square().mean().backward()",
            STEP,
            "x.add_(0.5 * z.grad)",
        ),
    ),
}


def run(file, source):
    """Return the findings, and what the program has left."""
    file.write_text(source)
    names = {}
    block = watch(keep_going=True, gradcheck=True)
    try:
        with block:
            names = runpy.run_path(str(file))
    except Exception:
        assert block.findings, source
    return block.findings, names


def follow(finding, source):
    """Put the help's own code in place of the cause, or of the statement that holds it."""
    lines, cause = source.splitlines(), finding.cause
    line = lines[cause.line - 1]
    # A fix of several lines is not quoted in the help.
    code = finding.fix if "\n" in finding.fix else re.search("write `(.*?)`", finding.help)[1]
    if finding.fix:
        assert code == finding.fix
        lines[cause.line - 1] = line[: cause.column - 1] + code + line[cause.end_column - 1 :]
    else:
        lines[cause.line - 1] = line[: len(line) - len(line.lstrip())] + code
    return "\n".join(lines)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("engine", "name"),
    [
        (engine, name)
        for engine in ("bundled", "torch")
        for name, help in HELPS.items()
        if engine == "torch" or not help.torch_only
    ],
)
def test_the_help_works(engine, name, tmp_path, monkeypatch, request):
    help = HELPS[name]
    api = __import__("autograd_core" if engine == "bundled" else "torch")
    request.addfinalizer(lambda: api.set_grad_enabled(True))
    monkeypatch.chdir(tmp_path)
    program = textwrap.dedent(help.program)
    (finding,), _ = run(tmp_path / "program.py", source := on_engine(HEAD + program + TAIL, engine))
    assert (finding.kind, help.words in finding.help) == (help.kind, True), finding.help

    api.set_grad_enabled(True)
    if help.edit:
        assert help.edit[0] in program
        source = on_engine(HEAD + program.replace(*help.edit) + TAIL, engine)
    else:
        source = follow(finding, source)
    findings, names = run(tmp_path / "fixed.py", source)
    assert not findings

    twin = {}
    exec(on_engine(HEAD + textwrap.dedent(help.twin) + TAIL, engine), twin)
    assert twin["trained"] != pytest.approx(twin["untrained"], abs=100 * TOLERANCE)
    assert names["trained"] == pytest.approx(twin["trained"], abs=TOLERANCE)
