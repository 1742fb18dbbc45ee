// One language server for all workspace folders.

import * as vscode from "vscode";
import { ExecuteCommandRequest, LanguageClient } from "vscode-languageclient/node";
import { findInterpreter, type Problem, problemWith } from "./interpreter";

export class Server {
  private client: Promise<LanguageClient | undefined> = Promise.resolve(undefined);

  constructor(
    private readonly log: vscode.LogOutputChannel,
    private readonly onStarted: (problem?: Problem) => void,
  ) {}

  /** Restarts wait for each other, so that two servers never run at once. */
  async restart(): Promise<void> {
    this.client = this.stop().then(() => this.start());
    await this.client;
  }

  async stop(): Promise<void> {
    await (await this.client)?.dispose().catch((error) => this.log.warn(String(error)));
  }

  /** Run one of the server's commands. Undefined where no server can be started. */
  async ask<T>(command: string, ...args: unknown[]): Promise<T | null | undefined> {
    if (!(await this.client)?.isRunning()) {
      await this.restart(); // the package may have been installed since
    }
    const client = await this.client;
    return client?.sendRequest(ExecuteCommandRequest.type, { command, arguments: args });
  }

  private async start(): Promise<LanguageClient | undefined> {
    let firstProblem: Problem | undefined;
    const folders = vscode.workspace.workspaceFolders;
    for (const folder of folders?.length ? folders : [undefined]) {
      let python = "";
      try {
        python = await findInterpreter(folder);
        const problem = await problemWith(python, folder?.uri.fsPath, this.log);
        if (!problem) {
          return await this.launch(python, folder?.uri.fsPath);
        }
        firstProblem ??= problem;
      } catch (error) {
        const message = `The language server did not start: ${error}`;
        firstProblem ??= { python, message, paths: [], isOfServer: true };
      }
    }
    this.onStarted(firstProblem);
    return undefined;
  }

  private async launch(python: string, cwd: string | undefined): Promise<LanguageClient> {
    this.log.info(`Starting the language server with ${python}`);
    const inlayHints = vscode.workspace.getConfiguration("autograd").get("inlayHints", true);
    const client = new LanguageClient(
      "autograd",
      "pytest-autograd",
      { command: python, args: ["-P", "-m", "lsp_server"], options: { cwd } },
      {
        documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "python" })),
        outputChannel: this.log,
        initializationOptions: { hoverShowsDiagnostics: true, showsGraphs: true, inlayHints },
      },
    );
    await client.start();
    this.onStarted();
    return client;
  }
}
