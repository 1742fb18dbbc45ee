// Someone who wants to know what a training script optimises.

import assert from "node:assert/strict";
import { appendFileSync, mkdirSync, writeFileSync } from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { makeFolder } from "./project";
import { LONG, start, TRUSTING } from "./steps";

const TRAIN = `import autograd_core as torch
import autograd_core.nn.functional as F

torch.manual_seed(0)
model = torch.nn.Linear(8, 16)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

for step in range(40):
    x = torch.randn(32, 8)
    scores = model(x)
    fit = F.cross_entropy(scores, x.argmax(1))
    size = scores.pow(2).mean()
    loss = fit / 4 + 0.001 * size
    loss.backward()
    optimizer.step()
`;

test("VS Code with a training run", LONG, async (context) => {
  const { scratch, project } = makeFolder({ "train.py": TRAIN });
  const { code, step } = await start(context, scratch, TRUSTING);
  const hintOfFit = code.find(".view-line", /cross_entropy.*×\s0\.25,\s[\d.]+\s→\s[\d.]+/);
  const hintOfSize = code.find(".view-line", /mean\(\).*×\s0\.001,\s[\d.]+\s→\s[\d.]+/);
  const run = async () => {
    await code.until(code.find(".quick-input-title", "Arguments for train.py"), () =>
      code.command("Autograd: Run This Script"),
    );
    await code.answer("");
  };

  await step("each loss term has a hint after a run", async () => {
    await code.openFolder(project);
    await code.openFile("train.py");
    await code.status("Autograd: no findings");
    await run();
    await hintOfFit.waitFor();
    await hintOfSize.waitFor();
  });

  await step("a warning does not hide why the script crashed", async () => {
    appendFileSync(path.join(project, "train.py"), "open('absent.pt')\n");
    await run();
    await code.toast(/train\.py failed: FileNotFoundError: .*absent\.pt/).waitFor();
    await code.status("Autograd: 1 warning");
    writeFileSync(path.join(project, "train.py"), TRAIN);
    await code.find(".editor-instance .view-line", "absent.pt").waitFor({ state: "hidden" });
    await code.command("Notifications: Clear All Notifications");
    await code.command("View: Toggle Panel Visibility");
  });

  await step("a command shows the description", async () => {
    const description = code.find(".editor-instance .view-line", /train\.py:\s40\ssteps\sof\sSGD/);
    await code.until(description, () => code.command("Autograd: Show the Description"));
    await code.screenshot("description");
    await code.command("View: Close All Editor Groups");
    await code.openFile("train.py");
  });

  await step("the first fix for stale gradients inserts zero_grad()", async () => {
    await code.goToLine(15);
    const fixes = code.page.locator(".action-widget .monaco-list-row.action");
    await code.until(fixes.first(), () => code.command("Quick Fix..."));
    assert.match((await fixes.first().textContent()) ?? "", /optimizer\.zero_grad\(\)/);
    await code.screenshot("hints");
    await code.until(code.find(".editor-instance .view-line", /zero_grad/), async () => {
      await ((await fixes.count())
        ? code.page.keyboard.press("Enter")
        : code.command("Quick Fix..."));
    });
    await code.status("Autograd: 1 awaits a run");
  });

  await step("a hint goes when its line is edited", async () => {
    await code.goToLine(12);
    await code.page.keyboard.press("End");
    await code.page.keyboard.insertText(" * 2");
    await code.find(".view-line", /mean\(\)\s\*\s2$/).waitFor();
    await hintOfFit.waitFor();
  });

  await step("one setting turns the hints off", async () => {
    mkdirSync(path.join(project, ".vscode"));
    writeFileSync(path.join(project, ".vscode/settings.json"), '{"autograd.inlayHints": false}');
    await hintOfFit.waitFor({ state: "hidden" });
    await code.status("Autograd: 1 awaits a run");
    await code.find(".codelens-decoration", "Awaits a run").waitFor();
    assert.equal(await hintOfFit.count(), 0);
  });
});
