// The panel with a finding's graph.

import { test } from "node:test";
import { makeProject } from "./project";
import { LONG, start, TRUSTING } from "./steps";

test("VS Code with the graph", LONG, async (context) => {
  const { scratch, project } = makeProject();
  const { code, step } = await start(context, scratch, TRUSTING);
  const panel = code.page.frameLocator("iframe.webview").frameLocator("#active-frame");
  const tab = code.find(".tab", "Graph: inplace-conflict");
  const clickOp = (name: string, line: number) =>
    code.until(code.find(".statusbar-item", `Ln ${line},`), () =>
      panel.locator(".node", { hasText: name }).last().click({ timeout: 10_000 }),
    );

  await step("a lens opens the graph beside the code", async () => {
    await code.openFolder(project);
    await code.openFile("model.py");
    await code.status("Autograd: no findings");
    await code.command("Autograd: Run All Tests");
    await code.status("Autograd: 1 error");
    const lens = code.find(".codelens-decoration a", "Show the graph");
    await code.until(tab, () => lens.click({ timeout: 5000 }));
    await panel.locator("html[data-theme=dark] .node.cause", { hasText: "masked_fill_" }).waitFor();
  });

  await step("clicking an op goes to its line, also in another file", async () => {
    await clickOp("softmax", 6);
    await code.screenshot("graph");
    await clickOp("backward", 9);
    await code.find(".tab.active", "test_model.py").waitFor();
  });

  await step("the command opens the graph of the nearest finding", async () => {
    await code.command("View: Close All Editor Groups");
    await tab.waitFor({ state: "hidden" });
    await code.openFile("model.py");
    await code.until(tab, () => code.command("Autograd: Show the Graph"));
    await clickOp("masked_fill_", 7);
  });

  await step("a click follows the edits that came after the graph was opened", async () => {
    await code.goToLine(2);
    await code.until(code.find(".view-line", /#\sTwo/), () =>
      code.page.keyboard.insertText("# One\n# Two\n"),
    );
    await clickOp("softmax", 8);
  });
});
