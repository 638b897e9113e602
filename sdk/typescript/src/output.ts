import type { Fields } from "./connection.js";
import type { RichResult } from "./results.js";

export interface Callbacks {
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
  onResult?: (result: RichResult) => void;
}

/** Gathers what one call gives before its end. */
export class Output {
  stdout = "";
  stderr = "";
  readonly results: RichResult[] = [];

  constructor(private readonly callbacks: Callbacks) {}

  readonly onEvent = (kind: string, content: unknown): void => {
    if (kind === "stdout") {
      this.stdout += content as string;
      this.callbacks.onStdout?.(content as string);
    } else if (kind === "stderr") {
      this.stderr += content as string;
      this.callbacks.onStderr?.(content as string);
    } else if (kind === "result") {
      const result = richResult(content as Fields);
      this.results.push(result);
      this.callbacks.onResult?.(result);
    }
  };

  /** Both streams, with the fields of the call's answer. */
  with(answer: unknown): object {
    return { stdout: this.stdout, stderr: this.stderr, ...camelCase(answer) };
  }
}

/** Only its own keys, since what lies below them may be the sandbox's data. */
export function camelCase(fields: unknown): object {
  const rename = (key: string) => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase());
  const entries = Object.entries(fields as Fields);
  return Object.fromEntries(entries.map(([key, value]) => [rename(key), value]));
}

function richResult(fields: Fields): RichResult {
  const picture = (encoded: unknown) =>
    typeof encoded === "string" ? Buffer.from(encoded, "base64") : null;
  return {
    ...camelCase(fields),
    png: picture(fields.png),
    jpeg: picture(fields.jpeg),
    table: fields.table && camelCase(fields.table),
  } as RichResult;
}
