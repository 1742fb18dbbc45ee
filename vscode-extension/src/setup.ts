// First contact: offers a way out where the interpreter will not do, and notices when it does.

import { stat } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import * as vscode from "vscode";
import { install } from "./install";
import {
  findInterpreter,
  folderOf,
  type Problem,
  problemWith,
  pythonEnvironments,
} from "./interpreter";
import { withoutLinks } from "./messages";

const POLL_MILLISECONDS = 2000;
const INSTALL = "Install";
const CHOOSE = "Choose Interpreter";

/** Deals with an interpreter that lacks the package, or is too old for it. */
export class Setup implements vscode.Disposable {
  private watching: AbortController | undefined;
  private offersShown = 0;
  private isInstalling = false;

  constructor(
    private readonly extensionPath: string,
    private readonly log: vscode.LogOutputChannel,
  ) {}

  /** Called after each attempt to start the server. */
  serverStarted(problem?: Problem): void {
    this.watching?.abort();
    if (problem) {
      this.watching = new AbortController();
      if (!problem.isOfServer) {
        this.watch(problem, this.watching.signal).catch(() => {}); // It rejects once aborted.
      }
      void this.offer(problem);
    } else if (this.offersShown) {
      // An extension cannot close its own notification, but it can put it out of sight.
      void vscode.commands.executeCommand("notifications.hideToasts");
      this.offersShown = 0;
    }
  }

  /** The interpreter for a run in `cwd`. Where it will not do, the user is told instead. */
  async workingInterpreter(cwd: string, chosen?: string): Promise<string | undefined> {
    const python = chosen ?? (await findInterpreter(folderOf(cwd)));
    const problem = await problemWith(python, cwd, this.log);
    if (problem) {
      void this.offer(problem);
    }
    return problem ? undefined : python;
  }

  async chooseInterpreter(): Promise<void> {
    const settings = vscode.workspace.getConfiguration("autograd");
    const present = settings.get("interpreter", "");
    if (!present && (await pythonEnvironments())) {
      return vscode.commands.executeCommand("python.setInterpreter");
    }
    const typed = await vscode.window.showInputBox({
      title: "The path of your project's Python, or of its environment's folder",
      placeHolder: ".venv",
      value: present,
      ignoreFocusOut: true,
    });
    if (typed !== undefined) {
      const isGlobal = !vscode.workspace.workspaceFolders?.length;
      await settings.update("interpreter", typed.trim() || undefined, isGlobal || undefined);
    }
  }

  dispose(): void {
    this.watching?.abort();
  }

  /** As a warning, since an error with buttons stays on the screen until it is clicked. */
  private async offer(problem: Problem): Promise<void> {
    const buttons = problem.installable ? [INSTALL, CHOOSE] : [CHOOSE];
    this.offersShown += 1;
    const choice = await vscode.window.showWarningMessage(
      withoutLinks(problem.message),
      ...buttons,
    );
    this.offersShown = Math.max(0, this.offersShown - 1);
    if (choice === CHOOSE) {
      await this.chooseInterpreter();
    } else if (choice === INSTALL && !this.isInstalling) {
      this.isInstalling = true;
      await install(problem.python, this.extensionPath, this.log);
      this.isInstalling = false;
      await vscode.commands.executeCommand("autograd.restart");
    }
  }

  /** Starting Python is costly, so it is only tried again while its folders are changing. */
  private async watch(problem: Problem, signal: AbortSignal): Promise<void> {
    const folder = vscode.workspace.workspaceFolders?.[0];
    let { paths } = problem;
    let before = "";
    let wasChanging = false;
    for (;;) {
      await sleep(POLL_MILLISECONDS, undefined, { signal });
      const python = await findInterpreter(folder);
      const times = await Promise.all([python, ...paths].map(modificationTime));
      const now = JSON.stringify([python, times]);
      const isChanging = now !== before;
      // An installer still fills a folder after it has made it, hence one more look.
      if ((isChanging || wasChanging) && !this.isInstalling) {
        const remaining = await problemWith(python, folder?.uri.fsPath, this.log);
        const isNews = !remaining || python !== problem.python;
        if (isNews && !signal.aborted && !this.isInstalling) {
          return vscode.commands.executeCommand("autograd.restart");
        }
        paths = remaining?.paths ?? paths;
      }
      [before, wasChanging] = [now, isChanging];
    }
  }
}

function modificationTime(file: string): Promise<number> {
  return stat(file).then(
    (status) => status.mtimeMs,
    () => 0,
  );
}
