"""The help for errors."""

from tests.pytest_autograd.helps.parts import (
    BACKWARD,
    CLEAR,
    GAN,
    PLAIN_LOOP,
    RECURRENCE,
    STEP,
    SUM,
    Help,
    loop_of,
    loss_of,
    model,
    with_weight,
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
}
