import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { existsSync } from "node:fs";
import type { Socket } from "node:net";
import { machine, type } from "node:os";
import { fileURLToPath } from "node:url";

import { NotFoundError, SandboxError } from "./errors.js";

const PROTOCOL = 1;
/** The id of the replies that answer no call: one when it is ready, and one when it has closed. */
const OWN = 0;

export type Fields = Record<string, unknown>;

export interface Listener {
  /** For each reply before the last. If it throws, the call is interrupted and fails with that. */
  onEvent?: (kind: string, content: unknown) => void;
  signal?: AbortSignal;
  /** Whether each piece of output makes room for more, once `onEvent` has had it. */
  releases?: boolean;
}

interface Reply {
  id: number;
  done?: unknown;
  closed?: Fields;
  failed?: { message: string; is_missing: boolean };
}

interface OpenCall {
  take: (reply: Omit<Reply, "id">) => void;
  reject: (cause: unknown) => void;
}

/**
 * The `portcullis` process behind one sandbox, which checks and bounds all that comes from inside.
 * The sandbox ends with its input, and so with this process, however that ends.
 */
export class Connection {
  /** What `portcullis run` has said. */
  messages = "";
  finalSpend: Fields | undefined;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #calls = new Map<number, OpenCall>();
  readonly #ended: Promise<void>;
  #lastId = OWN;
  #isClosed = false;
  #partialLine = "";

  constructor(binary: string | undefined, flags: string[]) {
    const program = binary ?? ownBinary();
    this.#child = spawn(program, ["sandbox-interpreter", ...flags], { detached: true });
    this.#child.on("error", (cause) => {
      this.messages = `cannot start ${program} (${cause.message}); install it, or pass binary`;
    });
    // If it has gone, its end fails each call.
    this.#child.stdin.on("error", () => undefined);
    this.#child.stderr.setEncoding("utf8").on("data", (text: string) => (this.messages += text));
    this.#child.stdout.setEncoding("utf8").on("data", (text: string) => {
      this.#read(text);
    });
    this.#ended = new Promise((resolve) => this.#child.on("close", resolve)).then(() => {
      this.#isClosed = true;
      for (const [id, call] of this.#calls) {
        call.reject(new SandboxError(id === OWN ? this.messages.trim() : "the sandbox has ended"));
      }
    });
  }

  async ready(): Promise<Fields> {
    const ready = (await this.#answer(OWN, {})) as Fields;
    if (ready.protocol !== PROTOCOL) {
      await this.close();
      throw new SandboxError("portcullis and the npm package are of different releases");
    }
    // The messages of the start were written first, but come by another pipe.
    await new Promise((resolve) => setImmediate(resolve));
    return ready;
  }

  async call(verb: string, fields: Fields = {}, listener: Listener = {}): Promise<unknown> {
    listener.signal?.throwIfAborted();
    if (this.#isClosed) throw new SandboxError("the sandbox has ended: it was closed");
    const id = ++this.#lastId;
    this.#send({ id, verb, ...fields });
    return this.#answer(id, listener);
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#keepNodeAlive(true);
    this.#child.stdin.end();
    await this.#ended;
  }

  async #answer(id: number, { onEvent, signal, releases }: Listener): Promise<unknown> {
    const interrupt = () => {
      this.#send({ id, verb: "interrupt" });
    };
    signal?.addEventListener("abort", interrupt);
    this.#keepNodeAlive(true);
    try {
      return await new Promise((resolve, reject) => {
        const take: OpenCall["take"] = (reply) => {
          if (reply.failed) {
            const { message, is_missing } = reply.failed;
            reject(is_missing ? new NotFoundError(message) : new SandboxError(message));
          } else if ("done" in reply) {
            resolve(reply.done);
          } else {
            for (const [kind, content] of Object.entries(reply)) {
              onEvent?.(kind, content);
              if (releases && typeof content === "string") {
                const length = Buffer.byteLength(content);
                this.#send({ id, verb: "release", stream: kind, length });
              }
            }
          }
        };
        this.#calls.set(id, { take, reject });
      });
    } finally {
      signal?.removeEventListener("abort", interrupt);
      this.#calls.delete(id);
      this.#keepNodeAlive(this.#calls.size > 0 || this.#isClosed);
    }
  }

  /** Not `readline`, which also splits at U+2028, a character that the sandbox can print. */
  #read(text: string): void {
    const pieces = text.split("\n");
    const rest = pieces.pop() ?? "";
    for (const piece of pieces) {
      this.#route(JSON.parse(this.#partialLine + piece) as Reply);
      this.#partialLine = "";
    }
    this.#partialLine += rest;
  }

  #route({ id, ...reply }: Reply): void {
    this.finalSpend ??= reply.closed;
    const call = this.#calls.get(id);
    try {
      call?.take(reply);
    } catch (cause) {
      this.#calls.delete(id);
      this.#send({ id, verb: "interrupt" });
      call?.reject(cause);
    }
  }

  #send(request: Fields): void {
    // Through UTF-8, a lone surrogate becomes U+FFFD. As an escape it would be no valid request.
    const wellFormed = (_: string, value: unknown) =>
      typeof value === "string" ? Buffer.from(value).toString() : value;
    this.#child.stdin.write(JSON.stringify(request, wellFormed) + "\n");
  }

  /** A sandbox that is idle does not keep the program from ending. */
  #keepNodeAlive(isNeeded: boolean): void {
    // Its pipes are sockets.
    const pipes = this.#child.stdio.slice(0, 3) as Socket[];
    for (const handle of [this.#child, ...pipes]) {
      if (isNeeded) handle.ref();
      else handle.unref();
    }
  }
}

function ownBinary(): string {
  const own = new URL(`../native/${type()}-${machine()}/portcullis`, import.meta.url);
  return existsSync(own) ? fileURLToPath(own) : "portcullis";
}
