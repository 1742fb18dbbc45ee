"""The help for warnings about the objective and the loop."""

import textwrap

from tests.pytest_autograd.helps.parts import (
    ALL,
    BACKWARD,
    BATCHED_LOOP,
    CLASSIFIER,
    CLEAR,
    CLIP,
    CLIPPED_LOOP,
    COSINE,
    COSINE_LOOP,
    EVALUATE,
    LOADER,
    RNN,
    STEP,
    WITH_DROPOUT,
    Help,
    loop_of,
    loss_of,
    model,
)

HELPS = {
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
}
