import type { Fields } from "./connection.js";
import type { RichResult } from "./results.js";

const MAX_KEPT = 8 << 20;
const MAX_PIECES = 1 << 17;

export interface Callbacks {
  onStdout?: (text: string) => void;
  onStderr?: (text: string) => void;
  onResult?: (result: RichResult) => void;
}

/** The latest text of one of a call's two streams. Only in the background can there be more than fits. */
class Stream {
  hasDropped = false;
  readonly #pieces: string[] = [];
  #length = 0;

  add(text: string): void {
    this.#pieces.push(text);
    this.#length += text.length;
    while (this.#length > MAX_KEPT || this.#pieces.length > MAX_PIECES) {
      this.#length -= this.#pieces.shift()?.length ?? 0;
      this.hasDropped = true;
    }
  }

  text(): string {
    return this.#pieces.join("");
  }
}

/** Gathers what one call gives before its end. */
export class Output {
  readonly stdout = new Stream();
  readonly stderr = new Stream();
  readonly results: RichResult[] = [];

  constructor(private readonly callbacks: Callbacks) {}

  readonly onEvent = (kind: string, content: unknown): void => {
    if (kind === "stdout") {
      this.stdout.add(content as string);
      this.callbacks.onStdout?.(content as string);
    } else if (kind === "stderr") {
      this.stderr.add(content as string);
      this.callbacks.onStderr?.(content as string);
    } else if (kind === "result") {
      const result = richResult(content as Fields);
      this.results.push(result);
      this.callbacks.onResult?.(result);
    }
  };

  /** Both streams, with the fields of the call's answer. */
  with(answer: unknown): object {
    const streams = { stdout: this.stdout.text(), stderr: this.stderr.text() };
    const dropped = (this.stdout.hasDropped || this.stderr.hasDropped) && { truncated: true };
    return { ...streams, ...camelCase(answer), ...dropped };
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
