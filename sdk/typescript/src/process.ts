import type { Output } from "./output.js";
import type { Result } from "./results.js";

/** A command in the background. It lasts until it ends, is killed, or the sandbox ends. */
export class BackgroundProcess {
  readonly #output: Output;
  readonly #ended: Promise<Result>;
  readonly #stop: AbortController;
  #result: Result | null = null;

  constructor(output: Output, ended: Promise<Result>, stop: AbortController) {
    this.#output = output;
    this.#ended = ended;
    this.#stop = stop;
    // A failure is for `wait` to report, if anyone waits.
    ended.then(
      (result) => (this.#result = result),
      () => undefined,
    );
  }

  /** The last 8 MiB so far. */
  get stdout(): string {
    return this.#output.stdout.text();
  }

  get stderr(): string {
    return this.#output.stderr.text();
  }

  /** `null` while it runs. */
  poll(): Result | null {
    return this.#result;
  }

  wait(): Promise<Result> {
    return this.#ended;
  }

  /** Kills all that it started too. */
  kill(): Promise<Result> {
    this.#stop.abort();
    return this.#ended;
  }
}
