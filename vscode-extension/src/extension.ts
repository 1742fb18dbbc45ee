import * as vscode from "vscode";
import { Cursor } from "./cursor";
import { Debugger } from "./debugger";
import { Description } from "./description";
import { GraphPanel } from "./graph";
import { pythonEnvironments } from "./interpreter";
import { Runner } from "./runner";
import { Scripts } from "./scripts";
import { Server } from "./server";
import { Setup } from "./setup";
import { Status } from "./status";
import type { Target } from "./targets";

const SETTINGS_OF_SERVER = ["autograd.interpreter", "autograd.inlayHints"];

let server: Server;

// The manifest keeps the extension from being activated in a workspace that is not trusted.
export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel("pytest-autograd", { log: true });
  const status = new Status();
  const setup = new Setup(context.extensionPath, log);
  const runner = new Runner(log, setup, status);
  const debugging = new Debugger(setup, status);
  server = new Server(log, (problem) => {
    status.serverStarted(problem?.message);
    setup.serverStarted(problem);
  });
  const scripts = new Scripts(context.workspaceState);
  const cursor = new Cursor(server, scripts);
  const graph = new GraphPanel(server);
  const description = new Description(server);

  const run = (target: Target | undefined) => target && runner.run(target);
  const debug = (target: Target | undefined) => target && debugging.debug(target);
  const runStored = (target: Target) => scripts.confirmed(target).then(run);
  const debugStored = (target: Target) => scripts.confirmed(target).then(debug);
  const commands = {
    "autograd.runAll": () => cursor.project().then(run),
    "autograd.runFile": () => cursor.tests("file").then(run),
    "autograd.runTest": () => cursor.tests("test").then(run),
    "autograd.runScript": () => cursor.script().then(run),
    "autograd.debug": () => cursor.tests("test", true).then(debug),
    "autograd.debugScript": () => cursor.script().then(debug),
    "autograd.showGraph": graph.show.bind(graph),
    "autograd.showDescription": () => description.show(),
    "autograd.clear": () => server.ask("autograd-lsp.clear").then(() => status.forgetRun()),
    "autograd.chooseInterpreter": () => setup.chooseInterpreter(),
    "autograd.restart": () => server.restart(),
    "autograd.showLog": () => log.show(),
    // The code lenses call these four.
    "autograd.runTarget": runStored,
    "autograd.debugTarget": debugStored,
    "autograd.runScriptTarget": runStored,
    "autograd.debugScriptTarget": debugStored,
  };
  context.subscriptions.push(
    log,
    status,
    setup,
    runner,
    debugging,
    graph,
    description,
    ...Object.entries(commands).map(([id, handler]) =>
      vscode.commands.registerCommand(id, handler),
    ),
    vscode.workspace.onDidChangeConfiguration(
      (event) => SETTINGS_OF_SERVER.some((x) => event.affectsConfiguration(x)) && server.restart(),
    ),
  );
  void server.restart();
  (await pythonEnvironments())?.onDidChangeActiveEnvironmentPath(
    () => server.restart(),
    undefined,
    context.subscriptions,
  );
}

export function deactivate(): Promise<void> {
  return server.stop();
}
