// The panel that shows the page of one finding.

import * as vscode from "vscode";
import { inform } from "./messages";
import type { Server } from "./server";

interface Page {
  title: string;
  html: string;
}

type Destinations = Record<string, { uri: string; line: number }>;

/** One panel, which each finding takes over in turn. */
export class GraphPanel implements vscode.Disposable {
  private panel: vscode.WebviewPanel | undefined;
  private codeColumn = vscode.ViewColumn.One;

  constructor(private readonly server: Server) {}

  /** A lens names its finding. Without one, the finding nearest to the cursor is shown. */
  async show(uri?: string, line?: number, character?: number, kind?: string): Promise<void> {
    const editor = vscode.window.activeTextEditor;
    const cursor = editor?.selection.active;
    const page = await this.server.ask<Page>(
      "autograd-lsp.page",
      uri ?? editor?.document.uri.toString() ?? "",
      line ?? cursor?.line ?? 0,
      character ?? cursor?.character ?? 0,
      kind ?? "",
    );
    if (page === null) {
      inform("Open a file in which a run has found something.");
    }
    if (!page) {
      return;
    }
    this.codeColumn = editor?.viewColumn ?? this.codeColumn;
    this.panel ??= this.create();
    this.panel.title = page.title;
    this.panel.webview.html = page.html;
    this.panel.reveal(undefined, true);
  }

  dispose(): void {
    this.panel?.dispose();
  }

  private create(): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel(
      "autograd.graph",
      "Graph",
      { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true },
      { enableScripts: true, localResourceRoots: [] },
    );
    panel.webview.onDidReceiveMessage(({ path, line }) => this.goTo(`${path}:${line}`));
    panel.onDidDispose(() => {
      this.panel = undefined;
    });
    return panel;
  }

  /** The page can only pick among the lines that the server lists, which follow each edit. */
  private async goTo(place: string): Promise<void> {
    const destinations = await this.server.ask<Destinations>("autograd-lsp.destinations");
    if (!destinations) {
      inform("The server has restarted. Show the graph again to go to its lines.");
      return;
    }
    const destination = destinations[place];
    if (!destination) {
      inform(`${place} has been edited or removed since the run.`);
      return;
    }
    const document = await vscode.workspace.openTextDocument(vscode.Uri.parse(destination.uri));
    const line = document.lineAt(Math.min(destination.line, document.lineCount - 1));
    const start = line.range.start.with({ character: line.firstNonWhitespaceCharacterIndex });
    const selection = new vscode.Range(start, start);
    await vscode.window.showTextDocument(document, { viewColumn: this.codeColumn, selection });
  }
}
