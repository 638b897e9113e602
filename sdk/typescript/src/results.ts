// What a sandbox's calls give. Only `Refusal` and `Spend` come from the gate; the rest is untrusted.

export interface Refusal {
  /** `host:port`, or a credential's name. */
  what: string;
  /** As in the audit log. */
  reason: string;
  count: number;
}

/** The tokens are those of the model APIs that the gate reads. */
export interface Spend {
  inputTokens: number;
  outputTokens: number;
  bytesSent: number;
  bytesReceived: number;
}

interface Output {
  stdout: string;
  stderr: string;
  refused: Refusal[];
  timedOut: boolean;
  /** Each stream keeps its first 8 MiB. */
  truncated: boolean;
}

/** Of a command. */
export interface Result extends Output {
  /** 124 after a timeout, and 128 + N after signal N. */
  exitStatus: number;
}

/** Of `runCode`. */
export interface Execution extends Output {
  /** The `repr` of the last expression's value, unless that is `None`. */
  text: string | null;
  results: RichResult[];
  error: ExecutionError | null;
  /** The interpreter has died or had to be killed, so earlier variables have gone. */
  stateLost: boolean;
}

/** An exception in the sandbox: its class's name, its message and its traceback. */
export interface ExecutionError {
  name: string;
  value: string;
  traceback: string;
}

/** A value or a figure, in each format that it has. */
export interface RichResult {
  text: string;
  /** Whether it is the last expression's value. */
  isMainResult: boolean;
  html: string | null;
  markdown: string | null;
  latex: string | null;
  svg: string | null;
  png: Buffer | null;
  jpeg: Buffer | null;
  json: unknown;
  table: Table | null;
}

/** The first rows of a DataFrame or a Series. */
export interface Table {
  columns: string[];
  rows: unknown[][];
  totalRows: number;
}

export interface FileEntry {
  /** It never has a slash, and is never `..`. */
  name: string;
  kind: "file" | "directory" | "symlink" | "other";
  size: number;
  /** Seconds since 1970. */
  modified: number;
}
