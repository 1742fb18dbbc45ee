"""Programs, and edits of them. All are model-written and model-labelled.

An edit is a list of replacements. Where it changes the result, `# <-` marks the line to be named.
"""

# ruff: noqa: E501

import textwrap
from dataclasses import dataclass

HEADER = """
import copy
import math

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
"""

TRANSFORMER = """
class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)
        self.out = nn.Linear(16, 16)

    def forward(self, x):
        b, t, d = x.shape
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        q = q.view(b, t, 2, 8).transpose(1, 2)
        k = k.view(b, t, 2, 8).transpose(1, 2)
        v = v.view(b, t, 2, 8).transpose(1, 2)
        scores = q @ k.transpose(-2, -1) / math.sqrt(8)
        mask = torch.ones(t, t, dtype=torch.bool).tril()
        scores = scores.masked_fill(~mask, float("-inf"))
        weights = scores.softmax(-1)
        mixed = weights @ v
        mixed = mixed.transpose(1, 2).reshape(b, t, d)
        return self.out(mixed)

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = Attention()
        self.norm = nn.LayerNorm(16)
        self.gain = nn.Parameter(torch.ones(16))
        self.up = nn.Linear(16, 32)
        self.down = nn.Linear(32, 16)

    def forward(self, x):
        x = x + self.attention(self.norm(x))
        square = x.pow(2).mean(-1, keepdim=True)
        h = x * torch.rsqrt(square + 1e-6) * self.gain
        h = F.gelu(self.up(h))
        return x + self.down(h)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 16)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.head = nn.Linear(16, 20)

    def forward(self, ids):
        x = self.embed(ids)
        for block in self.blocks:
            x = block(x)
        return self.head(x)

model = Model()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.9)
data = torch.randint(1, 20, (4, 8, 7))
data[:, :2, 4:] = 0

def loss_of(batch, reduction="mean"):
    logits = model(batch[:, :-1])
    targets = batch[:, 1:]
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=0, reduction=reduction)

for batch in data:
    optimizer.zero_grad()
    loss_of(batch).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
    scheduler.step()
"""

CONVOLUTIONS = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.second = nn.Conv2d(4, 4, 3, padding=1)
        self.drop = nn.Dropout(0.2)
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        x = F.relu(self.norm(self.first(x)))
        x = F.max_pool2d(x, 2)
        x = x + self.second(x).tanh()
        pooled = x.mean((2, 3))
        return self.head(self.drop(pooled))

images = torch.rand(32, 2, 6, 6)
images = (images - 0.5) / 0.25
labels = torch.randint(3, (32,))
loader = DataLoader(TensorDataset(images, labels), batch_size=8)
net = Net()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
for x, y in loader:
    logits = net(x)
    loss = F.cross_entropy(logits, y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

AUTOENCODER = """
class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        s = x.sigmoid()
        return gradient * (s + x * s * (1 - s))

encoder, decoder = nn.Linear(6, 8), nn.Linear(4, 6)
teacher = copy.deepcopy(encoder)
weights = [*encoder.parameters(), *decoder.parameters()]
for step in range(3):
    x = torch.randn(10, 6)
    h = Swish.apply(encoder(x))
    mean, log_variance = h[:, :4], h[:, 4:]
    deviation = torch.exp(0.5 * log_variance)
    z = mean + deviation * torch.randn(10, 4)
    z = z / z.norm(dim=1, keepdim=True)
    error = F.mse_loss(decoder(z), x)
    divergence = 0.5 * (mean**2 + log_variance.exp() - 1 - log_variance).sum(1).mean()
    target = encoder(x.flip(0)).detach()
    agreement = (h - target).pow(2).mean() + (h - teacher(x).detach()).pow(2).mean()
    loss = error + 0.1 * divergence + agreement
    loss.backward()
    with torch.no_grad():
        for weight in weights:
            weight -= 0.1 * weight.grad
            weight.grad = None
        for old, new in zip(teacher.parameters(), encoder.parameters()):
            old.mul_(0.9).add_(new, alpha=0.1)
"""

RECURRENT = """
cell, head = nn.Linear(9, 12), nn.Linear(6, 1)
optimizer = torch.optim.Adam([*cell.parameters(), *head.parameters()], lr=0.01)
series, targets = torch.randn(3, 8, 5, 3), torch.randn(3, 8)
for xs, y in zip(series, targets):
    h = torch.zeros(8, 6)
    for t in range(5):
        gate, new = cell(torch.cat([xs[:, t], h], 1)).chunk(2, 1)
        gate = gate.sigmoid()
        h = gate * h + (1 - gate) * new.tanh()
    prediction = head(h).squeeze(1)
    loss = ((prediction - y) ** 2).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""

SAME, VALUE, GRADIENT = None, "value-mismatch", "gradient-mismatch"


@dataclass(frozen=True)
class Pair:
    name: str
    kind: str | None
    old: str
    new: str
    words: str = ""  # The finding's text has these.

    def __str__(self):
        return self.name

    @property
    def lines(self):
        return [number for number, line in enumerate(self.new.splitlines(), 1) if "# <-" in line]


def edited(source, replacements):
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in source, old
        source = source.replace(old, new, 1)
    return source


def pair(name, kind, program, *replacements, both=(), words=""):
    """`both` are replacements in the old program and the new."""
    old = edited(HEADER + program, both)
    return Pair(name, kind, old, edited(old, replacements), words)


def block(text, depth):
    return textwrap.indent(textwrap.dedent(text), "    " * depth).strip()


def lines_of(program, first, last):
    start = program.index(first)
    return program[start : program.index(last, start) + len(last)]


T, C, A, R = TRANSFORMER, CONVOLUTIONS, AUTOENCODER, RECURRENT
BY_HAND = lines_of(T, "scores = q", "weights @ v")
FUSED = "mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)"
ONE_BATCH = "loss_of(batch).backward()"
IN_BFLOAT16 = (
    ONE_BATCH,
    block("""
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of(batch)
        loss.backward()""", 1),
)  # fmt: skip
ACCUMULATED = block("""
    for part in batch.chunk(2):
        loss = loss_of(part, "sum")
        loss = loss / (batch[:, 1:] != 0).sum()
        loss.backward()""", 1)  # fmt: skip
SPLIT_PROJECTION = (
    "self.out = nn.Linear(16, 16)",
    block("""
        self.out = nn.Linear(16, 16)
        self.ws = nn.ParameterList([w.detach().clone() for w in self.qkv.weight.chunk(3)])
        self.bs = nn.ParameterList([b.detach().clone() for b in self.qkv.bias.chunk(3)])
        del self.qkv""", 2),
    "self.qkv(x).chunk(3, dim=-1)",
    "[F.linear(x, w, b) for w, b in zip(self.ws, self.bs)]",
)  # fmt: skip
NORM_BY_HAND = (
    "x = x + self.attention(self.norm(x))",
    block("""
        centred = x - x.mean(-1, keepdim=True)
        variance = x.var(-1, keepdim=True, correction=0)
        normed = centred / (variance + 1e-5).sqrt()
        x = x + self.attention(normed * self.norm.weight + self.norm.bias)""", 2),
)  # fmt: skip
LOSS_BY_HAND = (
    lines_of(T, "return F.cross_entropy", "=reduction)"),
    block("""
        picked = logits.log_softmax(-1).gather(2, targets[..., None]).squeeze(2)
        counted = targets != 0
        return -(picked * counted).sum() / counted.sum()""", 1),
)  # fmt: skip
SCALED = block("""
    scaler.scale(loss_of(batch)).backward()
    scaler.unscale_(optimizer)""", 1)  # fmt: skip
WITH_SCALER = (
    *("for batch in", "scaler = torch.amp.GradScaler('cpu')\nfor batch in"),
    *("optimizer.step()", "scaler.step(optimizer)\n    scaler.update()"),
)
STEP_BY_HAND = block("""
    with torch.no_grad():
        for p, v in zip(net.parameters(), velocities):
            v.mul_(0.9).add_(p.grad)
            p.sub_(0.1 * v)""", 1)  # fmt: skip
VELOCITIES = ("for x, y", "velocities = [torch.zeros_like(p) for p in net.parameters()]\nfor x, y")

# fmt: off
PAIRS = [
    pair("nothing", SAME, T),
    pair("fused-attention", SAME, T, BY_HAND, FUSED),
    pair("einsum", SAME, T, "q @ k.transpose(-2, -1) / math.sqrt(8)", 'torch.einsum("bhtd,bhsd->bhts", q * 8**-0.5, k)'),
    pair("added-mask", SAME, T, 'scores.masked_fill(~mask, float("-inf"))', "scores + (~mask) * -1e9"),
    pair("fused-norm", SAME, T, "x * torch.rsqrt(square + 1e-6) * self.gain", "F.rms_norm(x, (16,), self.gain, 1e-6)"),
    pair("checkpoint", SAME, T, "block(x)", "checkpoint(block, x, use_reentrant=False)"),
    pair("reentrant-checkpoint", SAME, T, "block(x)", "checkpoint(block, x, use_reentrant=True)"),
    pair("split-projection", SAME, T, *SPLIT_PROJECTION),
    pair("classes-second", SAME, T, "logits.flatten(0, 1), targets.flatten()", "logits.transpose(1, 2), targets"),
    pair("bfloat16", SAME, T, *IN_BFLOAT16),
    pair("bfloat16-and-fused", SAME, T, *IN_BFLOAT16, BY_HAND, FUSED),
    pair("float64", SAME, T, "Model()\nopt", "Model().double()\nopt"),
    pair("accumulated", SAME, T, ONE_BATCH, ACCUMULATED),
    pair("loss-scaler", SAME, T, ONE_BATCH, SCALED, *WITH_SCALER),
    pair("scale", VALUE, T, "math.sqrt(8)", "math.sqrt(d)  # <-", words="0.707 times"),
    pair("scale-in-bfloat16", VALUE, T, *IN_BFLOAT16, "math.sqrt(8)", "math.sqrt(d)  # <-"),
    pair("scale-both-in-bfloat16", VALUE, T, "math.sqrt(8)", "math.sqrt(d)  # <-", both=IN_BFLOAT16),
    pair("fused-sees-the-future", VALUE, T, BY_HAND, FUSED.replace("True)", "False)  # <-")),
    pair("scale-against-fused", VALUE, T, FUSED, BY_HAND.replace("math.sqrt(8)", "8  # <-"), both=(BY_HAND, FUSED)),
    pair("mask-against-fused", VALUE, T, FUSED, BY_HAND.replace(".tril()", ".tril(1)  # <-"), both=(BY_HAND, FUSED)),
    pair("axis-against-fused", VALUE, T, FUSED, BY_HAND.replace("softmax(-1)", "softmax(-2)  # <-"), both=(BY_HAND, FUSED)),
    pair("fill-against-fused", VALUE, T, FUSED, BY_HAND.replace('float("-inf"))', "0.0)  # <-"), both=(BY_HAND, FUSED)),
    pair("against-fused-in-bfloat16", VALUE, T, *IN_BFLOAT16, FUSED, BY_HAND.replace("math.sqrt(8)", "8  # <-"), both=(BY_HAND, FUSED)),
    pair("norm-by-hand", SAME, T, *NORM_BY_HAND),
    pair("unbiased-variance", VALUE, T, *NORM_BY_HAND, ", correction=0)", ")  # <-"),
    pair("epsilon-outside", VALUE, T, *NORM_BY_HAND, "(variance + 1e-5).sqrt()", "(variance.sqrt() + 1e-3)  # <-"),
    pair("masked-loss-by-hand", SAME, T, *LOSS_BY_HAND),
    pair("mean-over-padding", VALUE, T, *LOSS_BY_HAND, ".sum() / counted.sum()", ".mean()  # <-"),
    pair("mask", VALUE, T, ".tril()", ".tril(1)  # <-"),
    pair("softmax-axis", VALUE, T, "softmax(-1)", "softmax(-2)  # <-"),
    pair("heads-not-moved-back", VALUE, T, "mixed.transpose(1, 2).reshape(b, t, d)", "mixed.reshape(b, t, d)  # <-"),
    pair("heads-by-view", VALUE, T, "k.view(b, t, 2, 8).transpose(1, 2)", "k.reshape(b, 2, t, 8)  # <-"),
    pair("epsilon", VALUE, T, "1e-6) * self.gain", "1e-2) * self.gain  # <-"),
    pair("tanh-gelu", VALUE, T, "F.gelu(self.up(h))", 'F.gelu(self.up(h), approximate="tanh")  # <-'),
    pair("no-residual", VALUE, T, "x + self.down(h)", "self.down(h)  # <-"),
    pair("residual-from-the-norm", VALUE, T, "x = x + self.attention(self.norm(x))", "x = self.norm(x)\n        x = x + self.attention(x)  # <-"),
    pair("rewritten-and-wrong", VALUE, T, BY_HAND, FUSED, *SPLIT_PROJECTION, "F.gelu(self.up(h))", "F.silu(self.up(h))  # <-"),
    pair("unshifted-targets", VALUE, T, "targets = batch[:, 1:]", "targets = batch[:, :-1]  # <-"),
    pair("padding-counted", VALUE, T, "ignore_index=0, reduction=reduction)", "reduction=reduction)  # <-"),
    pair("detached-statistic", GRADIENT, T, "keepdim=True)", "keepdim=True).detach()  # <-"),
    pair("mean-of-means", GRADIENT, T, ONE_BATCH, "for part in batch.chunk(2):\n        (loss_of(part) / 2).backward()  # <-", "reduction=reduction)", "reduction=reduction)  # <-", words="weighs"),
    pair("divided-twice", GRADIENT, T, ONE_BATCH, ACCUMULATED.replace(".sum()", ".sum() / 2  # <-"), "    nn.utils.clip", "    #", both=("0.5)", "50)")),
    pair("clip", GRADIENT, T, "0.5)", "0.25)  # <-"),
    pair("clip-of-scaled-gradients", GRADIENT, T, ONE_BATCH, SCALED.splitlines()[0], *WITH_SCALER, "0.5)", "0.5)  # <-"),
    pair("not-cleared", GRADIENT, T, "    optimizer.zero_grad()\n", "", ONE_BATCH, f"{ONE_BATCH}  # <-", words="step 2"),
    pair("adam-for-adamw", VALUE, T, "AdamW(model.parameters(), lr=1e-2)", "Adam(model.parameters(), lr=1e-2, weight_decay=0.01)  # <-"),
    pair("weight-decay", VALUE, T, "lr=1e-2)", "lr=1e-2, weight_decay=0.1)  # <-", words="weight_decay is 0.1"),
    pair("schedule", VALUE, T, "gamma=0.9)", "gamma=0.5)  # <-", words="lr is 0.005"),
    pair("rate", VALUE, T, "lr=1e-2)", "lr=2e-2)  # <-", words="lr is 0.02"),
    pair("rate-set-by-hand", VALUE, R, "optimizer.step()", "optimizer.param_groups[0]['lr'] = 0.1\n    optimizer.step()  # <-"),
    pair("frozen", GRADIENT, T, "Model()\nopt", "Model()\nmodel.embed.requires_grad_(False)  # <-\nopt"),
    pair("initialisation", VALUE, T, "torch.ones(16))", "torch.ones(16) / 2)  # <-", words="other weights"),

    pair("in-place", SAME, C, "F.relu(self.norm(self.first(x)))", "self.norm(self.first(x)).relu_()"),
    pair("channels-last", SAME, C, "x.mean((2, 3))", "x.permute(0, 2, 3, 1).reshape(len(x), -1, 4).mean(1)"),
    pair("loss-by-hand", SAME, C, "F.cross_entropy(logits, y)", "-logits.log_softmax(1)[torch.arange(8), y].mean()"),
    pair("pool-then-relu", SAME, C, "F.relu(self.norm(self.first(x)))", "self.norm(self.first(x))", "F.max_pool2d(x, 2)", "F.max_pool2d(x, 2).relu()"),
    pair("step-by-hand", SAME, C, *VELOCITIES, "optimizer.step()", STEP_BY_HAND),
    pair("logged", SAME, C, "    loss.backward()", "    loss.backward()\n    right = (logits.argmax(1) == y).float().mean().item()"),
    pair("convolutions-in-bfloat16", SAME, C, "logits = net(x)", 'with torch.autocast("cpu", torch.bfloat16):\n        logits = net(x).float()'),
    pair("momentum-by-hand", VALUE, C, *VELOCITIES, "optimizer.step()", STEP_BY_HAND.replace("0.9).add_(p.grad)", "0.8).add_(p.grad)  # <-").replace("* v)", "* v)  # <-")),
    pair("normalisation", VALUE, C, "/ 0.25", "/ 0.5  # <-"),
    pair("shuffled", VALUE, C, "batch_size=8", "batch_size=8, shuffle=True", "in loader:", "in loader:  # <-", words="other data"),
    pair("other-seed", VALUE, C, "net = Net()", "torch.manual_seed(1)\nnet = Net()", "Conv2d(2, 4, 3, padding=1)", "Conv2d(2, 4, 3, padding=1)  # <-", words="other weights"),
    pair("another-draw", VALUE, C, "logits = net(x)", "torch.rand(1)\n    logits = net(x)", "drop(pooled))", "drop(pooled))  # <-", words="other random numbers"),
    pair("eval-mode", VALUE, C, "net = Net()", "net = Net().eval()", "self.first(x)))", "self.first(x)))  # <-"),
    pair("average-pool", VALUE, C, "F.max_pool2d(x, 2)", "F.avg_pool2d(x, 2)  # <-"),
    pair("softmax-twice", VALUE, C, "logits = net(x)", "logits = net(x).softmax(1)  # <-"),
    pair("no-activation", VALUE, C, ".tanh()", "  # <-"),
    pair("summed-loss", VALUE, C, "(logits, y)", '(logits, y, reduction="sum")  # <-'),
    pair("head-not-in-the-optimizer", VALUE, C, "net.parameters(), lr=0.1, momentum=0.9)", "list(net.parameters())[:-2], lr=0.1, momentum=0.9)  # <-"),
    pair("cleared-too-late", GRADIENT, C, "optimizer.zero_grad()\n    loss.backward()", "loss.backward()\n    optimizer.zero_grad()  # <-"),

    pair("builtin-for-custom", SAME, A, "Swish.apply", "F.silu"),
    pair("terms-reordered", SAME, A, "error + 0.1 * divergence + agreement", "agreement + (error + divergence / 10)"),
    pair("a-pass-for-each-term", SAME, A, "loss = error + 0.1 * divergence + agreement\n    loss.backward()", "error.backward(retain_graph=True)\n    (0.1 * divergence + agreement).backward()"),
    pair("no-grad-for-detach", SAME, A, "target = encoder(x.flip(0)).detach()", "with torch.no_grad():\n        target = encoder(x.flip(0))"),
    pair("lerp", SAME, A, "old.mul_(0.9).add_(new, alpha=0.1)", "old.lerp_(new, 0.1)"),
    pair("data-update", SAME, A, "weight -= 0.1 * weight.grad", "weight.data = weight.data - weight.grad / 10"),
    pair("variance-for-deviation", VALUE, A, "exp(0.5 * log_variance)", "exp(log_variance)  # <-"),
    pair("variance-among-edits", VALUE, A, "exp(0.5 * log_variance)", "exp(log_variance)  # <-", "deviation * torch.randn(10, 4)", "torch.randn(10, 4) * deviation"),
    pair("weight-of-a-term", VALUE, A, "0.1 * divergence + agreement", "0.01 * divergence + agreement  # <-"),
    pair("term-dropped", VALUE, A, "0.1 * divergence + agreement", "0.1 * divergence  # <-"),
    pair("term-as-a-number", GRADIENT, A, "divergence + agreement", "divergence.item() + agreement  # <-"),
    pair("detach-dropped", GRADIENT, A, "flip(0)).detach()", "flip(0))  # <-"),
    pair("detached-norm", GRADIENT, A, "keepdim=True)", "keepdim=True).detach()  # <-"),
    pair("custom-backward", GRADIENT, A, "(s + x * s * (1 - s))", "(s + x * s)  # <-"),
    pair("hook", GRADIENT, A, "    error =", "    z.register_hook(lambda g: g * 2)  # <-\n    error ="),
    pair("rate-by-hand", VALUE, A, "0.1 * weight.grad", "0.2 * weight.grad  # <-"),
    pair("moving-average", VALUE, A, "mul_(0.9).add_(new, alpha=0.1)", "mul_(0.1).add_(new, alpha=0.9)  # <-"),

    pair("time-first", SAME, R, "xs[:, t]", "xs.transpose(0, 1)[t]"),
    pair("gate-rewritten", SAME, R, "gate * h + (1 - gate) * new.tanh()", "new.tanh() + gate * (h - new.tanh())"),
    pair("gate-swapped", VALUE, R, "gate * h + (1 - gate) * new.tanh()", "(1 - gate) * h + gate * new.tanh()  # <-"),
    pair("chunks-swapped", VALUE, R, "gate, new =", "new, gate =", "chunk(2, 1)", "chunk(2, 1)  # <-", "sigmoid()", "sigmoid()  # <-"),
    pair("truncated", GRADIENT, R, "h], 1)).chunk(2, 1)", "h.detach()], 1)).chunk(2, 1)  # <-"),
    pair("broadcast", VALUE, R, ".squeeze(1)", "  # <-", "** 2).mean()", "** 2).mean()  # <-"),
    pair("no-step", VALUE, R, "    optimizer.step()\n", "", "loss.backward()", "loss.backward()  # <-"),
]
# fmt: on
