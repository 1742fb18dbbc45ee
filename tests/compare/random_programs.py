"""Random training programs. Each line has a harmless rewrite, and a change that matters."""

import random
from dataclasses import dataclass
from typing import NamedTuple


class Line(NamedTuple):
    """`{a}` and `{b}` are earlier results, and `{w}` and `{c}` a matrix and a vector of its own."""

    plain: str
    rewritten: str
    changed: str


LINES = [
    Line("F.linear({a}, {w}, {c})", "{a} @ {w}.T + {c}", "F.linear({a}, {w}.T, {c})"),
    Line("{a} @ {w}", "torch.einsum('ij,jk->ik', {a}, {w})", "{a} @ {w} + 0.3 * {a}"),
    Line("{a}.tanh()", "2 * (2 * {a}).sigmoid() - 1", "{a}.sigmoid()"),
    Line("F.silu({a})", "{a} / (1 + (-{a}).exp())", "F.gelu({a})"),
    Line("F.leaky_relu({a}, 0.2)", "torch.maximum({a}, {a} / 5)", "F.leaky_relu({a}, 0.02)"),
    Line("F.softplus({a}) - 1", "{a}.exp().log1p() - 1", "F.softplus(-{a}) - 1"),
    Line("{a} + {b} / 2", "({b} + 2 * {a}) * 0.5", "{a} - {b} / 2"),
    Line("{a} * {b}.sigmoid()", "{b}.sigmoid().mul({a})", "{a} * {b}.detach().sigmoid()"),
    Line("{a} * (1 + {c})", "{a} + {a} * {c}", "{a} * (1 + {c}.flip(0))"),
    Line("4 * {a}.softmax(1)", "4 * {a}.log_softmax(1).exp()", "4 * {a}.softmax(0)"),
    Line(
        "F.layer_norm({a}, (8,))",
        "({a} - {a}.mean(1, True)) / ({a}.var(1, False, True) + 1e-5).sqrt()",
        "({a} - {a}.mean(1, True)) / ({a}.var(1, True, True) + 1e-5).sqrt()",
    ),
    Line(
        "3 * F.normalize({a})",
        "3 * {a} / {a}.square().sum(1, True).sqrt()",
        "3 * {a} / {a}.norm(dim=1, keepdim=True).detach()",
    ),
    Line("{a}.roll(1, 1)", "torch.cat([{a}[:, -1:], {a}[:, :-1]], 1)", "{a}.roll(-1, 1)"),
    Line("{a}.cumsum(1) / 3", "{a} @ torch.ones(8, 8).triu() / 3", "{a}.cumsum(0) / 3"),
    Line(
        "F.scaled_dot_product_attention({a}[None], {b}[None], {a}[None])[0] + {a}",
        "({a} @ {b}.T / 8**0.5).softmax(1) @ {a} + {a}",
        "({a} @ {b}.T / 8).softmax(1) @ {a} + {a}",
    ),
]
OPTIMIZERS = ["SGD(weights, 0.02)", "SGD(weights, 0.02, 0.9)", "Adam(weights)", "AdamW(weights)"]

PROGRAM = """\
import torch
from torch.nn import functional as F

torch.manual_seed({seed})
w = [(torch.randn(8, 8) / 3).requires_grad_() for _ in range({count})]
c = [(torch.randn(8) / 3).requires_grad_() for _ in range({count})]
weights = [*w, *c]
optimizer = torch.optim.{optimizer}
for x, y in zip(torch.randn(3, 12, 8), torch.randn(3, 12, 8)):
    with torch.autocast("cpu", torch.bfloat16, enabled={in_bfloat16}):
        h0 = F.linear(x, w[0], c[0])
{body}
    optimizer.zero_grad()
    F.mse_loss(h{last}.float(), y).backward()
    optimizer.step()
"""
FIRST_LINE = PROGRAM.splitlines().index("{body}") + 1


@dataclass
class Program:
    seed: int
    lines: list
    optimizer: str

    @classmethod
    def draw(cls, seed):
        choose = random.Random(seed)
        lines = []
        for number, line in enumerate(choose.sample(LINES, choose.randint(4, 9)), 1):
            names = {"a": f"h{number - 1}", "b": f"h{choose.randrange(number)}"}
            names |= {"w": f"w[{number}]", "c": f"c[{number}]"}
            lines.append(Line(*(f"h{number} = {each.format(**names)}" for each in line)))
        return cls(seed, lines, choose.choice(OPTIMIZERS))

    def source(self, rewritten=(), changed=None, in_bfloat16=False):
        """`rewritten` and `changed` are positions among the lines."""
        body = [
            line.changed if at == changed else line.rewritten if at in rewritten else line.plain
            for at, line in enumerate(self.lines)
        ]
        return PROGRAM.format(
            seed=self.seed,
            count=len(body) + 1,
            optimizer=self.optimizer,
            in_bfloat16=in_bfloat16,
            body="\n".join(" " * 8 + each for each in body),
            last=len(body),
        )
