// Which Python to use for a folder, and whether it has the package.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { homedir } from "node:os";
import * as path from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";

interface PythonEnvironments {
  getActiveEnvironmentPath(resource?: vscode.Uri): { path: string };
  resolveEnvironment(
    environment: unknown,
  ): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
  onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
}

export interface Problem {
  python: string;
  message: string;
  /** Where the interpreter looks for packages, and so where an installation would show. */
  paths: string[];
  installable?: boolean;
  /** The probe found no fault, but the server failed all the same. */
  isOfServer?: boolean;
}

/** What the probe prints. */
interface Facts {
  version: number[];
  paths: string[];
  commands: number;
  error?: string;
  missing?: string;
}

export const execute = promisify(execFile);

const IS_WINDOWS = process.platform === "win32";
const OLDEST_MINOR = 11;
const COMMANDS_VERSION = 3; // as in lsp_server/__init__.py
const PROBE_MILLISECONDS = 120_000;
// An old Python must run this too, and it has no -P. So the probe itself takes the working folder
// off the path, where a file of the workspace could stand in for one of our modules.
const PROBE = `
import sys
sys.path = [folder for folder in sys.path if folder]
import json, site
facts = {"version": list(sys.version_info[:3]), "paths": sys.path + [site.getusersitepackages()]}
try:
    import pytest_autograd, lsp_server.cli, pygls
    facts["commands"] = getattr(lsp_server, "COMMANDS_VERSION", 1)
except Exception as error:
    facts.update(error=type(error).__name__ + ": " + str(error), missing=getattr(error, "name", ""))
print("\\n" + json.dumps(facts))
`;

/** The Python extension's environments, where it is installed. */
export async function pythonEnvironments(): Promise<PythonEnvironments | undefined> {
  try {
    return (await vscode.extensions.getExtension("ms-python.python")?.activate())?.environments;
  } catch {
    return undefined;
  }
}

/** The workspace folder that a path lies in, else the first. */
export function folderOf(file: string): vscode.WorkspaceFolder | undefined {
  const { getWorkspaceFolder, workspaceFolders } = vscode.workspace;
  return getWorkspaceFolder(vscode.Uri.file(file)) ?? workspaceFolders?.[0];
}

export async function findInterpreter(folder?: vscode.WorkspaceFolder): Promise<string> {
  const root = folder?.uri.fsPath ?? homedir();
  const setting = vscode.workspace.getConfiguration("autograd", folder).get("interpreter", "");
  if (setting.trim()) {
    const expanded = setting
      .trim()
      .replace(/^\$\{workspaceFolder\}/, () => root)
      .replace(/^~(?=[/\\])/, homedir);
    const resolved = path.resolve(root, expanded);
    return pythonIn(resolved) ?? (/[/\\]/.test(expanded) ? resolved : expanded);
  }
  const environments = await pythonEnvironments();
  const active = environments?.getActiveEnvironmentPath(folder?.uri);
  const chosen = (await environments?.resolveEnvironment(active))?.executable.uri;
  if (chosen) {
    return chosen.fsPath;
  }
  return pythonIn(path.join(root, ".venv")) ?? (IS_WINDOWS ? "python" : "python3");
}

/** The interpreter in an environment's folder, or in its folder of programs. */
function pythonIn(folder: string): string | undefined {
  const names = IS_WINDOWS ? ["Scripts/python.exe", "python.exe"] : ["bin/python", "python"];
  return names.map((name) => path.join(folder, name)).find(existsSync);
}

/** Why an interpreter will not do, else undefined. */
export async function problemWith(
  python: string,
  cwd: string | undefined,
  log: vscode.LogOutputChannel,
): Promise<Problem | undefined> {
  let facts: Facts;
  try {
    const { stdout } = await execute(python, ["-c", PROBE], { cwd, timeout: PROBE_MILLISECONDS });
    facts = JSON.parse(stdout.trim().split("\n").at(-1) ?? "");
  } catch (error) {
    log.warn(String(error));
    return { python, message: `Cannot start ${python} as a Python interpreter.`, paths: [] };
  }
  const { version, error, missing, commands, paths } = facts;
  const problem = (message: string, installable = true) => ({
    python,
    message,
    paths,
    installable,
  });
  const [major = 0, minor = 0] = version;
  if (major < 3 || (major === 3 && minor < OLDEST_MINOR)) {
    const needs = `pytest-autograd needs Python 3.${OLDEST_MINOR} or newer`;
    return problem(`${needs}, and ${python} is ${version.join(".")}.`, false);
  }
  if (missing === "pytest_autograd") {
    return problem(`pytest-autograd is not installed for ${python}.`);
  }
  if (error) {
    return problem(`pytest-autograd cannot be imported by ${python}: ${error}.`);
  }
  if (commands < COMMANDS_VERSION) {
    return problem(`The pytest-autograd of ${python} is older than this extension.`);
  }
  return undefined;
}
