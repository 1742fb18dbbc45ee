// Shows what the last run optimised, in an editor that cannot be changed.

import * as vscode from "vscode";
import { inform } from "./messages";
import type { Server } from "./server";

const ADDRESS = vscode.Uri.from({ scheme: "autograd", path: "/Description" });

export class Description implements vscode.Disposable {
  private text = "";
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  private readonly registration = vscode.workspace.registerTextDocumentContentProvider(
    ADDRESS.scheme,
    { onDidChange: this.changed.event, provideTextDocumentContent: () => this.text },
  );

  constructor(private readonly server: Server) {}

  async show(): Promise<void> {
    const { activeTextEditor, visibleTextEditors } = vscode.window;
    const editor = [activeTextEditor, ...visibleTextEditors].find(
      (each) => each?.document.languageId === "python",
    );
    const uri = editor?.document.uri.toString() ?? "";
    const text = await this.server.ask<string>("autograd-lsp.description", uri);
    if (text === null) {
      inform("No run has been described yet. Run one from here, or with --describe.", {
        "Run This Script": "autograd.runScript",
        "Run All Tests": "autograd.runAll",
      });
    }
    if (text) {
      this.text = text;
      this.changed.fire(ADDRESS);
      await vscode.window.showTextDocument(ADDRESS);
    }
  }

  dispose(): void {
    vscode.Disposable.from(this.registration, this.changed).dispose();
  }
}
