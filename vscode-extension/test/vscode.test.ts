// What a person does, from a failing test to a fixed one.

import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { makeProject } from "./project";
import { eventually, LONG, linesOf, start, TRUSTING } from "./steps";

const COUNT_SESSIONS = `def pytest_sessionstart():
    with open("sessions", "a") as sessions:
        print("one", file=sessions)
`;
const SLOW_TEST = `import pathlib, time

def test_slow():
    pathlib.Path("started").touch()
    time.sleep(600)
`;
const GATE = `import torch

class Gate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = [torch.nn.Linear(4, 4) for _ in range(2)]

    def forward(self, x):
        y = torch.sigmoid(self.heads[0](x))
        y[:, 0] *= 2
        return y
`;

test("VS Code with tests", LONG, async (context) => {
  const { scratch, project } = makeProject();
  const write = (name: string, text: string) => writeFileSync(path.join(project, name), text);
  const read = (name: string) => readFileSync(path.join(project, name), "utf8");
  write("conftest.py", COUNT_SESSIONS);
  write("slow.py", SLOW_TEST);
  write("gate.py", GATE);
  write("failing.py", "def test_it():\n    assert False\n");
  write("importing.py", "import absent_package\n\ndef test_it(): ...\n");
  const { code, step } = await start(context, scratch, TRUSTING);
  const applyFix = async (title: string, effect: RegExp) => {
    const fix = code.find(".action-widget .monaco-list-row.focused", title);
    await code.until(fix, () => code.command("Quick Fix..."));
    await code.screenshot("fix");
    await code.until(code.find(".view-line", effect), async () => {
      await ((await fix.count())
        ? code.page.keyboard.press("Enter")
        : code.command("Quick Fix..."));
    });
  };

  await step("a run gives a squiggle and a Problems entry", async () => {
    await code.openFolder(project);
    await code.openFile("model.py");
    await code.status("Autograd: no findings");
    await code.command("Autograd: Run All Tests");
    await code.find(".squiggly-error").waitFor();
    await code.status("Autograd: 1 error");
    await code.toast("Running pytest").waitFor({ state: "hidden" });
    await code.find(".statusbar-item", "Autograd: 1 error").click();
    await code.find(".markers-panel .monaco-list-row", /inplace-conflict.*Ln 7, Col 5/).waitFor();
    await code.find(".codelens-decoration", "Run test_padded_attention again").waitFor();
  });

  await step("the hover links to the forward stack, and repeats nothing", async () => {
    await code.goToLine(6);
    const hover = code.find(".monaco-hover", /overwritten after.*Forward stack/s);
    await code.until(hover, async () => {
      await code.page.mouse.move(0, 0);
      await code.find(".view-line span span", "masked_fill_").hover({ timeout: 5000 });
    });
    const text = (await hover.textContent()) ?? "";
    await code.screenshot("hover");
    assert.equal(text.match(/overwritten after/g)?.length, 1);
    assert.equal(text.match(/saved here/g)?.length, 1);
    assert.match(text, /test_model\.py:9/);
    await code.page.keyboard.press("Escape");
  });

  await step("a double click stops once on the forward line, also with xdist", async () => {
    write("pytest.ini", "[pytest]\naddopts = -n 2\n");
    const before = linesOf(path.join(project, "sessions")).length;
    await code.page.mouse.move(0, 0);
    const lens = code.find(".codelens-decoration a", "Debug at the failing node");
    await code.until(code.find(".debug-toolbar"), () => lens.dblclick(), 45_000);
    await code.find(".debug-top-stack-frame-line").waitFor({ state: "attached" });
    await code.find(".debug-call-stack .monaco-list-row", /attend.*model\.py.*6:/).waitFor();
    await code
      .find(".debug-variables .monaco-list-row", /^grad_outputs.*float32\[3, 3\], all finite/)
      .waitFor();
    await code.screenshot("debugger");
    await code.resume();
    assert.equal(linesOf(path.join(project, "sessions")).length, before + 1);
    write("pytest.ini", "[pytest]\n");
  });

  await step("a finding is counted at its stop, and outlives the Stop button", async () => {
    await code.until(code.find(".statusbar-item", "Autograd: no findings"), () =>
      code.command("Autograd: Clear Findings"),
    );
    await code.command("Autograd: Show Log");
    await code.find(".panel .view-line", "[info]").waitFor();
    await code.openFile("test_model.py");
    await code.goToLine(8);
    await code.command("Autograd: Debug at the Failing Node");
    await code.find(".exception-widget", "inplace-conflict").waitFor();
    await code.status("Autograd: debugging, 1 error");
    await code.resume("stop");
    await code.status("Autograd: 1 error");
  });

  await step("after the quick fix the marker awaits a run, which removes it", async () => {
    await code.openFile("model.py");
    await code.goToLine(7);
    await code.until(code.find(".view-line", /0\.0\)\s+#\spadding/), async () => {
      await code.page.keyboard.press("End");
      await code.page.keyboard.insertText("  # padding");
    });
    await applyFix("weights = weights.masked_fill(", /weights\s=\sweights\.masked_fill\(/);
    await code.status("Autograd: 1 awaits a run");
    await code.find(".codelens-decoration", "Awaits a run").waitFor();
    await code.openFile("test_model.py");
    await code.goToLine(8);
    await code.command("Autograd: Run This Test");
    await code.status("Autograd: the last run passed");
    assert.match(read("model.py"), /weights = weights\.masked/);
    assert.deepEqual(readdirSync(path.join(project, ".autograd_cache/findings")), []);
  });

  await step("a failure with no finding is not taken for a success", async () => {
    await code.openFile("failing.py");
    await code.command("Autograd: Run Tests in This File");
    await code.status("Autograd: the last run failed");
  });

  await step("a run can be cancelled", async () => {
    await code.openFile("slow.py");
    await code.command("Autograd: Run Tests in This File");
    await eventually(() => existsSync(path.join(project, "started")), context);
    await code.find(".notification-toast .monaco-button", "Cancel").click();
    await code.status("pytest: cancelled");
  });

  await step("plain faults are warnings with no run, also after a restart", async () => {
    await code.command("Autograd: Restart Server");
    await code.openFile("gate.py");
    await code.find(".squiggly-warning").waitFor();
    await code.status("Autograd: 2 warnings");
    await code.goToLine(6);
    await applyFix("torch.nn.ModuleList(", /ModuleList/);
    await code.status("Autograd: 1 warning");
  });

  await step("an import error gives its reason", async () => {
    await code.openFile("importing.py");
    await code.command("Autograd: Run Tests in This File");
    await code.toast(/could not run the tests: .*No module named 'absent_package'/).waitFor();
  });

  await step("a syntax error gives its reason, also with xdist", async () => {
    write("pytest.ini", "[pytest]\naddopts = -n 1\n");
    write("test_broken.py", "def test_it(:\n");
    await code.command("Autograd: Run All Tests");
    await code.toast(/could not run the tests: ERROR test_broken\.py: SyntaxError: /).waitFor();
  });
});
