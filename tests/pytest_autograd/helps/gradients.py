"""The help for warnings about gradients and updates."""

from tests.pytest_autograd.helps.parts import (
    ALL,
    BACKWARD,
    CLEAR,
    CODEBOOK,
    PLAIN_LOOP,
    RATE,
    SCALE,
    STEP,
    SUM,
    TWO_LAYERS,
    Help,
    long_loop_of,
    loop_of,
    loss_of,
    model,
    with_weight,
)

HELPS = {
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
    "no clearing": Help(
        "stale-gradient",
        loop_of(BACKWARD, STEP),
        "call `optimizer.zero_grad()` after each step",
        (f"{BACKWARD}\n        {STEP}", f"{BACKWARD}\n        {STEP}; {CLEAR}"),
        twin=PLAIN_LOOP,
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
    "neither a step nor a clearing": Help(
        "lost-gradient",
        long_loop_of(BACKWARD),
        "`step()` after the backward at program.py:20, and then its `zero_grad()`",
        (BACKWARD, f"{BACKWARD}; {STEP}; {CLEAR}"),
        twin=long_loop_of(CLEAR, BACKWARD, STEP),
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
    "a column and a vector": Help(
        "loss-broadcast",
        loss_of("return (layer(x)[:, :1] - x[:, 0]).square().mean()"),
        twin=loss_of("return F.mse_loss(layer(x)[:, 0], x[:, 0])"),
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
}
