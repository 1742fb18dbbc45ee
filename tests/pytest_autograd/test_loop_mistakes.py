"""Common mistakes in one loop are found, and also under rewind where they begin late."""

import importlib

import pytest

from pytest_autograd import watch

LATE = 30  # Rewind has stopped tracing ops by this step.
# The kind of each mistake, and the call that is named.
MISTAKES = {
    "softmax before cross-entropy": ("loss-input", "softmax(-1)"),
    "clip without unscale": ("ineffective-clip", "clip(model"),
    "clip after step": ("ineffective-clip", "clip(model"),
    "scheduler never stepped": ("wrong-schedule", "CosineAnnealingLR("),
    "cosine too short": ("wrong-schedule", "schedule.step()"),
    "left in eval": ("wrong-mode", "model.eval()"),
}


def train(torch, mistake, start, steps):
    nn, clip = torch.nn, torch.nn.utils.clip_grad_norm_
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 12), nn.Dropout(0.1), nn.Linear(12, 4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    length = max(start, 4) if mistake == "cosine too short" else steps
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, length)
    scaler = torch.amp.GradScaler("cpu")
    for step in range(steps):
        fault = mistake if step >= start else None
        logits = model(torch.randn(8, 4))
        logits = logits.softmax(-1) if fault == "softmax before cross-entropy" else logits
        scaler.scale(nn.functional.cross_entropy(logits, torch.randint(4, (8,)))).backward()
        if fault != "clip without unscale":
            scaler.unscale_(optimizer)
        if fault != "clip after step":
            clip(model.parameters(), 0.1)
        scaler.step(optimizer)
        scaler.update()
        if fault == "clip after step":
            clip(model.parameters(), 0.1)
        optimizer.zero_grad()
        if mistake != "scheduler never stepped":
            schedule.step()
        if fault == "left in eval" and step == start + 1:
            model.eval()


@pytest.fixture(params=["autograd_core", pytest.param("torch", marks=pytest.mark.slow)])
def found(request, tmp_path, monkeypatch):
    """Train with a mistake, and return each finding's kind and line."""
    monkeypatch.chdir(tmp_path)
    torch = importlib.import_module(request.param)

    def run(mistake, start, **options):
        with watch(**options) as block:
            train(
                torch, mistake, start, 100 if mistake == "scheduler never stepped" else start + 12
            )
        with open(__file__) as file:
            lines = file.readlines()
        return [(each.kind, lines[each.cause.line - 1]) for each in block.findings]

    return run


@pytest.mark.parametrize("mistake", MISTAKES)
def test_from_the_start(found, mistake):
    ((kind, line),) = found(mistake, 0)
    assert kind == MISTAKES[mistake][0] and MISTAKES[mistake][1] in line


@pytest.mark.parametrize("mistake", [x for x in MISTAKES if MISTAKES[x][0] != "loss-input"])
def test_late_under_rewind(found, mistake):
    ((kind, line),) = found(mistake, LATE, rewind=True)
    assert kind == MISTAKES[mistake][0] and MISTAKES[mistake][1] in line


@pytest.mark.parametrize("rewind", [False, True])
def test_no_mistake(found, rewind):
    assert found(None, LATE, rewind=rewind) == []
