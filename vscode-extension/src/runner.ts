// Runs pytest or a script with detection. No argument passes through a shell.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import * as vscode from "vscode";
import { complain, inform, withoutLinks } from "./messages";
import { Output } from "./output";
import type { Setup } from "./setup";
import type { Status } from "./status";
import { isScript, nameOf, pytestArguments, scriptArguments, type Target } from "./targets";

type Progress = vscode.Progress<{ increment: number; message: string }>;

const GRACE_MILLISECONDS = 3000;
const TESTS_FAILED = 1;
const NO_TESTS = 5;

/** Starts runs, follows them, and tells the status item how they ended. */
export class Runner implements vscode.Disposable {
  private readonly running = new Map<string, vscode.CancellationTokenSource>();

  constructor(
    private readonly log: vscode.LogOutputChannel,
    private readonly setup: Setup,
    private readonly status: Status,
  ) {}

  /** A run takes the place of one of the same program, so tests never end a training run. */
  async run(target: Target): Promise<void> {
    const name = nameOf(target);
    const cancellation = new vscode.CancellationTokenSource();
    this.running.get(name)?.cancel();
    this.running.set(name, cancellation);
    const location = vscode.ProgressLocation.Notification;
    const options = { location, title: withoutLinks(`Running ${name}`), cancellable: true };
    const activity = this.status.begin("running");
    try {
      await vscode.window.withProgress(options, async (progress, button) => {
        button.onCancellationRequested(() => cancellation.cancel());
        await vscode.workspace.saveAll();
        const python = await this.setup.workingInterpreter(target.cwd);
        if (python && !cancellation.token.isCancellationRequested) {
          await this.follow(python, target, progress, cancellation.token);
        }
      });
    } finally {
      activity.dispose();
    }
  }

  dispose(): void {
    for (const cancellation of this.running.values()) {
      cancellation.cancel();
    }
  }

  private async follow(
    python: string,
    target: Target,
    progress: Progress,
    token: vscode.CancellationToken,
  ): Promise<void> {
    const args = argumentsFor(target);
    this.log.info(`Running ${JSON.stringify([python, ...args])} in ${target.cwd}`);
    if (isScript(target)) {
      this.log.show(true);
    }
    const child = spawn(python, args, {
      cwd: target.cwd,
      env: { ...process.env, PYTHONUNBUFFERED: "1", PYTHONIOENCODING: "utf-8" },
      stdio: ["ignore", "pipe", "pipe"],
      detached: process.platform !== "win32", // a group of its own, to be stopped as one
    });
    const listener = token.onCancellationRequested(() => interrupt(child));
    const output = new Output();
    let done = 0;
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        this.log.info(line);
        output.add(line);
        const percent = Number(/\[ *(\d+)%\]$/.exec(line)?.[1]);
        if (percent > done) {
          progress.report({ increment: percent - done, message: `${percent}%` });
          done = percent;
        }
      });
    }
    const [exitCode] = await once(child, "close");
    listener.dispose();
    if (token.isCancellationRequested) {
      vscode.window.setStatusBarMessage(`${nameOf(target)}: cancelled`, 10_000);
    } else {
      this.report(target, exitCode, output);
    }
  }

  private report(target: Target, exitCode: number | null, output: Output): void {
    if (!isScript(target) && exitCode === NO_TESTS) {
      inform("pytest found no tests.", { "Run This Script": "autograd.runScript" });
      return;
    }
    this.status.runEnded(exitCode === 0, output.reason);
    if (isScript(target)) {
      if (exitCode !== 0 && !output.hasError) {
        complain(`${nameOf(target)} failed: ${output.reason}`);
      }
    } else if (exitCode === 0 || (exitCode === TESTS_FAILED && !output.couldNotCollect)) {
      vscode.window.setStatusBarMessage(`pytest: ${output.lastLine}`, 10_000);
    } else {
      complain(`pytest could not run the tests: ${output.reason}`);
    }
  }
}

/** A run is described, for Show the Description, unless that would turn the user's replay off. */
function argumentsFor(target: Target): string[] {
  if (isScript(target)) {
    return ["-m", "pytest_autograd", "--describe", ...scriptArguments(target)];
  }
  const given = pytestArguments(target);
  const describe = given.includes("--autograd-replay") ? [] : ["--autograd-describe"];
  return ["-m", "pytest", "--color=no", "--autograd-anomaly", ...describe, ...given];
}

/** As Ctrl-C does, so that fixtures are torn down; by force if that takes too long. */
function interrupt(child: ChildProcess): void {
  const send = (signal: NodeJS.Signals) => {
    try {
      process.kill(-Number(child.pid), signal);
    } catch {
      child.kill(signal); // Windows has no process groups
    }
  };
  send("SIGINT");
  const timer = setTimeout(send, GRACE_MILLISECONDS, "SIGKILL");
  child.once("close", () => clearTimeout(timer));
}
