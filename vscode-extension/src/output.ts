// What a run's output tells of how it went.

/** Takes the lines of pytest or of a script, one by one. */
export class Output {
  lastLine = "";
  /** An error's finding is what ends a script. A warning explains no crash. */
  hasError = false;
  /** With xdist, pytest's exit status is then the same as for a test that fails. */
  couldNotCollect = false;
  private exception = "";
  private refusal = "";
  private isInTraceback = false;

  add(line: string): void {
    this.lastLine = line.replace(/^[=\s]+|[=\s]+$/g, "") || this.lastLine;
    this.hasError ||= /^error\[[\w-]+\]: /.test(line);
    this.couldNotCollect ||= /^_+ ERROR collecting /.test(line);
    // pytest starts the lines of an exception with an E.
    this.exception = /^(?:E +)?([\w.]*(?:Error|Exception): .*)/.exec(line)?.[1] ?? this.exception;
    if (this.isInTraceback && /^\S/.test(line)) {
      this.exception = line;
      this.isInTraceback = false;
    }
    this.isInTraceback ||= line === "Traceback (most recent call last):";
    if (/^ERROR\b|: error: /.test(line)) {
      // In pytest's summary, a file's name is followed by a traceback that is cut short.
      this.refusal = /^ERROR \S+\.py(?= - )/.exec(line)?.[0] ?? line;
    }
  }

  get reason(): string {
    return [this.refusal, this.exception].filter(Boolean).join(": ") || this.lastLine;
  }
}
