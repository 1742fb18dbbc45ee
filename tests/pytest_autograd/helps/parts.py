"""The parts of which the programs that test a help are made."""

from dataclasses import KW_ONLY, dataclass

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
