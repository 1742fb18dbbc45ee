"""The timeline in Chromium, against what real scripts did."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.project import CONFLICT, ENGINES

LOGGING = """
    import json
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    groups = [{"params": model[0].parameters()}, {"params": model[1].parameters(), "lr": 0.002}]
    optimizer = torch.optim.SGD(groups, 0.01)
    log = []
    for step in range(1, 341):
        x = torch.randn(8, 4)
        y = model(x)
        fit = (y - x[:, :1] + torch.randn(8, 1)).pow(2).mean()
        size = y.abs().mean()
        loss = fit + 0.25 * size
        if step == 333:
            loss = loss * torch.zeros(()).log()
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
        rates = [group["lr"] for group in optimizer.param_groups]
        if step < 333:
            log.append([loss.item(), fit.item(), size.item(), norm, min(norm, 1.0), *rates])
        if step == 332:
            with open("log.json", "w") as file:
                json.dump(log, file)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.99
"""
TERMS = ["(y - x[:, :1] + torch.randn(8, 1)).pow(2)...", "y.abs().mean()"]
LOGGED = ["loss", *TERMS, "norm before clipping", "norm after clipping"]
LOGGED += ["rate of group 0", "rate of group 1"]
BLOCKS = """
    import random
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix = nn.Linear(4, 4)
            self.up = nn.Linear(4, 16)
            self.down = nn.Linear(16, 4)

        def forward(self, x):
            return x + 0.1 * self.mix(x) + 0.1 * self.down(self.up(x).relu())

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Linear(4, 4)
            self.transformer_blocks = nn.ModuleList([Block() for _ in range(12)])
            self.spare = nn.Linear(4, 2)

        def forward(self, x):
            x = self.stem(x)
            for block in self.transformer_blocks:
                x = x if random.random() < DROP else block(x)
            return x

    random.seed(0)
    torch.manual_seed(0)
    model = Model()
    model.stem.requires_grad_(False)
    optimizer = torch.optim.SGD(model.transformer_blocks.parameters(), 0.01)
    for step in range(30):
        if step == 5:
            with torch.no_grad():
                model.transformer_blocks[7].up.bias.fill_(BIAS)
        optimizer.zero_grad()
        model(torch.randn(8, 4)).pow(2).mean().backward()
        optimizer.step()
"""
CONVERGING = """
    import torch

    weight = torch.nn.Parameter(torch.ones(3))
    optimizer = torch.optim.SGD([weight], 0.25)
    for _ in range(60):
        optimizer.zero_grad()
        (weight - 2).pow(2).sum().backward()
        optimizer.step()
    assert weight.grad.abs().sum().item() == 0
"""
RISING_RATE = """
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
    model = nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 1.015)
    for step in range(1000):
        x = torch.randn(32, 8)
        prediction = model(x)
        fit = nn.functional.mse_loss(prediction, x.sum(1, keepdim=True))
        optimizer.zero_grad()
        (fit + 0.01 * prediction.abs().mean()).backward()
        optimizer.step()
        schedule.step()
"""
TAKING_TURNS = """
    import torch

    critic, actor = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
    often, seldom = torch.optim.SGD(critic.parameters(), 0.1), torch.optim.Adam(actor.parameters())
    for step in range(1, 21):
        for model, optimizer in [(critic, often)] * 5 + [(actor, seldom)]:
            loss = model(torch.randn(4, 2)).pow(2).mean()
            if step == 12 and model is actor:
                loss = loss * torch.zeros(()).log()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
"""


def timeline_of(tab, project, program, *options, engine="bundled"):
    project.write("train.py", program, engine)
    run = project.script("--html=page.html", *options, "train.py")
    assert "fault of its own" not in run.out
    tab.goto(f"{(project.folder / 'page.html').as_uri()}#timeline-1")
    return tab.locator("#timeline-1")


def blocks(drop=0, bias=0):
    return BLOCKS.replace("DROP", str(drop)).replace("BIAS", str(bias))


def readings_of(timeline):
    """Move the slider over all columns. Return each one's steps, and its numbers by their names."""
    columns = timeline.locator(".reading").evaluate("""reading => {
        const slider = reading.querySelector("input");
        return Array.from({ length: Number(slider.max) + 1 }, (_, column) => {
            slider.value = column;
            slider.dispatchEvent(new Event("input", { bubbles: true }));
            const shown = [...reading.querySelectorAll("span:not([hidden]) b")];
            return shown.map((b) => [b.previousSibling.textContent.trim(), b.textContent]);
        });
    }""")
    for (_, steps), *values in columns:
        numbers = [int(each) for each in re.findall(r"\d+", steps)]
        yield range(numbers[0], numbers[-1] + 1), dict(values)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("option", ["--keep-going", "--rewind", "--from-step=301"])
def test_the_numbers_are_those_of_the_scripts_own_log(tab, project, option, engine):
    timeline = timeline_of(tab, project, LOGGING, option, engine=engine)
    uncounted = 299 if option == "--from-step=301" else 0
    log = json.loads((project.folder / "log.json").read_text())[uncounted:]
    compared = []
    for steps, shown in readings_of(timeline):
        if steps[-1] > len(log):
            break
        compared += steps
        for position, name in enumerate(LOGGED):
            # Rewind knows a term's value only in the steps that it traces.
            if option == "--rewind" and name in TERMS and (steps[0] > 1 or steps[1:]):
                continue
            if uncounted and steps[0] == 1 and name in ("loss", *TERMS):
                continue  # Its backward pass came before the trace.
            logged = [log[step - 1][position] for step in steps]
            values = [float(each) for each in shown[name].split(" to ")]
            assert [values[0], values[-1]] == pytest.approx([min(logged), max(logged)], rel=6e-3)
    assert compared == list(range(1, len(log) + 1))

    bad_step = timeline.locator(".bad-step")
    expect(bad_step).to_have_text(f"bad step: {333 - uncounted}")
    mark, plot = bad_step.bounding_box(), timeline.locator(".chart .plot").first
    plot.hover(position={"x": mark["x"] + mark["width"] - plot.bounding_box()["x"], "y": 9})
    expect(timeline.locator("output")).to_contain_text(f"Step {333 - uncounted} loss not finite")
    assert timeline.get_by_text("the first after backward pass 300").count() == bool(uncounted)

    expect(timeline.locator(".description")).to_contain_text("to a norm of 1, active in")
    expect(timeline.locator(".term code")).to_have_text(TERMS)
    expect(timeline.locator(".term .value b")).to_have_text(["\u00d7 1", "\u00d7 0.25"])
    expect(timeline.locator(".term .plot")).to_have_count(2)


def test_a_divergence_under_rewind_has_the_steps_that_its_finding_names(tab, project):
    timeline = timeline_of(tab, project, RISING_RATE, "--rewind", engine="torch")
    (finding,) = json.loads((project.folder / "report.json").read_text())["findings"]
    onset = re.search(r"began to grow at step (\d+)", " ".join(finding["notes"]))[1]
    expect(timeline.locator(".onset")).to_have_text(f"onset: step {onset}")
    expect(timeline.locator(".bad-step")).to_have_text(f"bad step: {finding['step']}")
    expect(timeline.locator(".heat > * > summary .verdict")).to_have_text(["exploding"] * 3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_dead_layer_in_twelve_blocks_is_said_at_the_top(tab, project, engine):
    timeline = timeline_of(tab, project, blocks(bias=-100), engine=engine)
    expect(tab.locator(".bar .total")).to_have_text(["2 dead layers"])
    expect(tab.locator("#watched")).to_contain_text("but 2 layers are dead")
    rows = timeline.locator(".heat summary:visible")
    names = [f"transformer_blocks.{number}" for number in range(12)]
    expect(rows.locator("code")).to_have_text(["stem", "transformer_blocks", *names, "spare"])
    expect(rows.first).to_contain_text("frozen")
    expect(rows.last).to_contain_text("in no optimizer")
    worst = rows.filter(has=tab.locator(".verdict:visible"))
    expect(worst).to_have_text(re.compile(r"blocks\.7 (up|down)\.weight\s+0 dead"))
    assert timeline.locator(".heat .weight").count() == timeline.locator("tbody tr").count() == 76

    timeline.get_by_role("link", name="dead: transformer_blocks.7.up has").click()
    layer = timeline.locator("[data-name='transformer_blocks.7.up'] > .about")
    expect(layer).to_be_in_viewport()
    expect(layer.locator(".made")).to_have_text("Made at train.py:9self.up = nn.Linear(4, 16)")
    neighbour = timeline.locator("[data-name='transformer_blocks.7.mix'] > summary")
    expect(neighbour).to_be_visible()
    expect(neighbour.locator(".verdict")).to_have_count(0)
    expect(timeline.get_by_text("was not seen")).to_have_count(0)


def test_a_dead_layer_is_said_above_the_finding_of_another_test(tab, project):
    project.write("test_a.py", CONFLICT)
    project.write("train.py", blocks(bias=-100))
    project.write("test_b.py", "def test_training():\n    import train\n")
    project.pytest("--autograd-html=page.html")
    tab.goto((project.folder / "page.html").as_uri())
    expect(tab.locator(".bar .total")).to_have_text(["1 error", "2 dead layers"])
    tab.get_by_role("link", name="are dead in test_b.py::test_training").click()
    expect(tab.locator("[data-name='transformer_blocks.7.up'] > .about")).to_be_in_viewport()


@pytest.mark.parametrize("program", [blocks(drop=0.5), CONVERGING], ids=["dropped", "converged"])
def test_a_gradient_that_is_rightly_zero_has_no_verdict(tab, project, program):
    timeline = timeline_of(tab, project, program)
    expect(tab.locator(".bar .total")).to_have_text(["No findings"])
    expect(timeline.locator(".heat .value", has_text=re.compile("^0$"))).not_to_have_count(0)
    expect(timeline.locator(".verdict, .onward")).to_have_count(0)


def test_each_optimizer_counts_its_own_steps(tab, project):
    often, seldom = timeline_of(tab, project, TAKING_TURNS).locator(".timeline").all()
    assert [steps[0] for steps, _ in readings_of(often)] == list(range(1, 61))
    assert [steps[0] for steps, _ in readings_of(seldom)] == list(range(1, 13))
    expect(often.locator(".bad-step")).to_have_count(0)
    expect(seldom.locator(".bad-step")).to_have_text("bad step: 12")


def test_a_narrow_window_cuts_no_name_and_needs_no_scrolling_sideways(tab, project):
    tab.set_viewport_size({"width": 380, "height": 700})
    timeline = timeline_of(tab, project, blocks(bias=-100))
    timeline.locator(".onward").first.click()
    assert tab.evaluate("document.documentElement.scrollWidth") == 380
    parts = timeline.locator(":is(.name code, .plot, .value, output):visible")
    boxes = parts.evaluate_all("all => all.map((each) => each.getBoundingClientRect())")
    assert all(box["left"] >= 0 and box["right"] <= 380 for box in boxes)
    assert timeline.locator(".chart .plot").first.bounding_box()["width"] > 250
