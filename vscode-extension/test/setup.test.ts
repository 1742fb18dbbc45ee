// First contact: an interpreter that will not do, and each way to one that will.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  existsSync,
  mkdirSync,
  readdirSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import * as path from "node:path";
import { test } from "node:test";
import { makeFolder, PYTHON, VENV } from "./project";
import { eventually, LONG, start, TRUSTING } from "./steps";

// The part of the Python extension's API that is used. Its command selects a working interpreter.
const STAND_IN = `const vscode = require("vscode");
exports.activate = () => {
  const changed = new vscode.EventEmitter();
  let path = BEFORE;
  vscode.commands.registerCommand("python.setInterpreter", () => {
    path = AFTER;
    changed.fire({ id: path, path });
  });
  const environments = {
    getActiveEnvironmentPath: () => ({ id: path, path }),
    resolveEnvironment: async ({ path }) => ({ executable: { uri: vscode.Uri.file(path) } }),
    onDidChangeActiveEnvironmentPath: changed.event,
  };
  return { environments };
};
`;
// This Python, but for the version that it reports to the code after -c.
const OLD_PYTHON = `#!/bin/sh
exec '${PYTHON}' -c 'import sys; sys.version_info = (3, 9, 7); exec(sys.argv[2])' "$@"
`;

process.env.PIP_NO_INDEX = "1"; // Every dependency is there already.

function sitePackages(python: string): string {
  const code = "import sysconfig; print(sysconfig.get_path('purelib'))";
  return execFileSync(python, ["-c", code], { encoding: "utf8" }).trim();
}

/** Make an environment that borrows every package but ours, and return its Python. */
function withoutThePackage(folder: string): string {
  execFileSync(PYTHON, ["-m", "venv", "--without-pip", folder]);
  const python = path.join(folder, "bin/python");
  const [from, to] = [sitePackages(PYTHON), sitePackages(python)];
  for (const name of readdirSync(from)) {
    if (!/autograd|lsp_server|\.pth$|__pycache__/.test(name)) {
      symlinkSync(path.join(from, name), path.join(to, name));
    }
  }
  return python;
}

test("VS Code without the package", LONG, async (context) => {
  const { scratch } = makeFolder({});
  const { code, step } = await start(context, scratch, TRUSTING);
  const folderFor = (name: string) => {
    mkdirSync(path.join(scratch, name, ".venv/bin"), { recursive: true });
    writeFileSync(path.join(scratch, name, `${name}.py`), "");
    return path.join(scratch, name, ".venv");
  };
  const open = async (name: string) => {
    await code.openFolder(path.join(scratch, name));
    await code.openFile(`${name}.py`);
    await code.status("Autograd: off");
  };

  await step("the Install button installs the wheel that the extension carries", async () => {
    const python = withoutThePackage(folderFor("button"));
    await open("button");
    await code.chooseOffer("is not installed for", "Install");
    await code.status("Autograd: no findings");
    assert.ok(existsSync(path.join(sitePackages(python), "lsp_server")));
  });

  await step("an installation by hand is noticed, and the message goes", async () => {
    const python = withoutThePackage(folderFor("hand"));
    await open("hand");
    const wheel = readdirSync("dist").find((name) => name.endsWith(".whl"));
    execFileSync(python, ["-m", "pip", "install", "-q", "--no-deps", `dist/${wheel}`]);
    await code.status("Autograd: no findings");
    await code.toast("is not installed for").waitFor({ state: "hidden" });
  });

  await step("an older package is replaced, though its version number is the same", async () => {
    const packages = sitePackages(path.join(scratch, "hand/.venv/bin/python"));
    writeFileSync(path.join(packages, "lsp_server/__init__.py"), "");
    await code.command("Autograd: Restart Server");
    await code.status("Autograd: off");
    await code.chooseOffer("is older than this extension", "Install");
    await code.status("Autograd: no findings");
  });

  await step("a Python that is too old is named, and an environment can be chosen", async () => {
    writeFileSync(path.join(folderFor("old"), "bin/python"), OLD_PYTHON, { mode: 0o755 });
    await open("old");
    await code.chooseOffer(/needs Python 3\.11 or newer, and .* is 3\.9\.7/, "Choose Interpreter");
    await code.find(".quick-input-title", "The path of your project's Python").waitFor();
    await code.answer(VENV);
    await code.status("Autograd: no findings");
  });
});

test("VS Code takes the interpreter from the Python extension", LONG, async (context) => {
  const { scratch, project } = makeFolder({ "a.py": "" });
  const before = withoutThePackage(path.join(scratch, "chosen"));
  const extension = path.join(scratch, "extensions/ms-python.python-1.0.0");
  const manifest = { publisher: "ms-python", name: "python", version: "1.0.0", main: "main.js" };
  mkdirSync(extension, { recursive: true });
  writeFileSync(
    path.join(extension, "package.json"),
    JSON.stringify({ ...manifest, engines: { vscode: "^1.91.0" }, activationEvents: [] }),
  );
  const paths = `const [BEFORE, AFTER] = ${JSON.stringify([before, PYTHON])};\n`;
  writeFileSync(path.join(extension, "main.js"), paths + STAND_IN);
  const { code, step } = await start(context, scratch, TRUSTING);

  await step("its choice comes before the folder's .venv, and a new one is followed", async () => {
    await code.openFolder(project);
    await code.openFile("a.py");
    await code.status("Autograd: off");
    await code.chooseOffer(`is not installed for ${before}`, "Choose Interpreter");
    await code.status("Autograd: no findings");
  });
});

test("VS Code starts no interpreter until it is trusted", LONG, async (context) => {
  const { scratch, project } = makeFolder({ "model.py": "" });
  const python = path.join(project, ".venv/bin/python");
  const witness = path.join(project, "ran");
  unlinkSync(path.join(project, ".venv"));
  mkdirSync(path.dirname(python), { recursive: true });
  writeFileSync(python, "#!/bin/sh\ntouch ran\nexit 1\n", { mode: 0o755 });
  const { code } = await start(context, scratch);
  await code.openFolder(project);
  await code.openFile("model.py");
  await code.find(".statusbar-item", "Python").waitFor();
  await code.until(code.find(".workspace-trust-editor .monaco-button", /^Trust$/), () =>
    code.find(".statusbar-item", "Restricted Mode").click(),
  );
  assert.ok(!existsSync(witness));
  assert.equal(await code.find(".statusbar-item", "Autograd").count(), 0);
  await code.find(".workspace-trust-editor .monaco-button", /^Trust$/).click();
  await eventually(() => existsSync(witness), context);
});
