import { Connection, type Fields } from "./connection.js";
import { flagsOf, type SandboxOptions } from "./options.js";
import { type Callbacks, camelCase, Output } from "./output.js";
import { BackgroundProcess } from "./process.js";
import type { Execution, FileEntry, Result, Spend } from "./results.js";

const DEFAULT_TIMEOUT = 30;
const INSTALL_TIMEOUT = 300;
const MAX_FILE = 64 << 20;
/** In those of `run`'s messages that become a `WeakerSandboxWarning`. */
const WEAKNESS = /gVisor cannot be used|cannot enforce/;

export interface CodeOptions extends Callbacks {
  /** In seconds: 30 by default, and none in the background. `Infinity` is none. */
  timeout?: number;
  /** Stops the code, and the call then fails with the signal's reason. */
  signal?: AbortSignal;
}

export interface CommandOptions extends Omit<CodeOptions, "onResult"> {
  stdin?: string | Uint8Array;
}

/** A running sandbox. Code and commands in the foreground run one at a time. */
export class Sandbox implements AsyncDisposable {
  /** As `portcullis session` and the audit log name it. */
  readonly sessionId: string;
  /** The one in use. */
  readonly runtime: NonNullable<SandboxOptions["runtime"]>;
  readonly #connection: Connection;

  private constructor(connection: Connection, ready: Fields) {
    this.#connection = connection;
    this.sessionId = ready.session_id as string;
    this.runtime = ready.runtime as Sandbox["runtime"];
  }

  static async create(options: SandboxOptions = {}): Promise<Sandbox> {
    const connection = new Connection(options.binary, flagsOf(options));
    const ready = await connection.ready();
    for (const line of connection.messages.split("\n")) {
      if (WEAKNESS.test(line)) process.emitWarning(line, "WeakerSandboxWarning");
    }
    return new Sandbox(connection, ready);
  }

  /** What `portcullis run` has said so far. At the end, that is its summary and what it held back. */
  get messages(): string {
    return this.#connection.messages;
  }

  /** Runs Python as a notebook's cell. Variables last between calls, and through a timeout. */
  async runCode(code: string, options: CodeOptions = {}): Promise<Execution> {
    const output = new Output(options);
    const answer = await this.#execute("run_code", { code }, options, output);
    const text = output.results.find((it) => it.isMainResult)?.text ?? null;
    return { ...answer, results: output.results, text } as Execution;
  }

  /** All that the command starts ends with it. */
  async run(command: readonly string[], options: CommandOptions = {}): Promise<Result> {
    const fields = { ...commandOf(command, options), program: "" };
    return (await this.#execute("run", fields, options, new Output(options))) as Result;
  }

  /** Starts a command in the background. */
  async start(
    command: readonly string[],
    options: Omit<CommandOptions, "signal"> = {},
  ): Promise<BackgroundProcess> {
    const fields = {
      ...commandOf(command, options),
      timeout: seconds(options.timeout ?? Infinity),
    };
    const output = new Output(options);
    const stop = new AbortController();
    return new Promise((resolve, reject) => {
      const onEvent = (kind: string, content: unknown) => {
        if (kind === "started") resolve(new BackgroundProcess(output, ended, stop));
        output.onEvent(kind, content);
      };
      const listener = { onEvent, signal: stop.signal, releases: true };
      const answer = this.#connection.call("start", fields, listener);
      const ended = answer.then((it) => output.with(it) as Result);
      ended.catch(reject);
    });
  }

  /** Installs into the sandbox's own environment. A failure is a `SandboxError`. */
  async pipInstall(
    packages: readonly string[],
    options: Omit<CommandOptions, "stdin"> = {},
  ): Promise<Result> {
    const fields = { arguments: packages };
    const timed = { ...options, timeout: options.timeout ?? INSTALL_TIMEOUT };
    return (await this.#execute("pip_install", fields, timed, new Output(options))) as Result;
  }

  /** A relative path starts at the work folder. */
  async putFile(path: string, content: string | Uint8Array): Promise<void> {
    if (content.length > MAX_FILE) throw new RangeError("a file can have at most 64 MiB");
    await this.#connection.call("put_file", { path, content: encoded(content) });
  }

  async getFile(path: string): Promise<Buffer> {
    return Buffer.from((await this.#connection.call("get_file", { path })) as string, "base64");
  }

  /** One folder, by name. */
  async listFiles(path = "."): Promise<FileEntry[]> {
    return (await this.#connection.call("list_files", { path })) as FileEntry[];
  }

  /** Where a server on that port inside is on this host, such as `127.0.0.1:41234`. */
  async publish(port: number, localPort = 0): Promise<string> {
    const fields = { port: [localPort, port].join(":") };
    return (await this.#connection.call("publish", fields)) as string;
  }

  /** Lets it reach one more host, for `ttl` seconds or to its end. */
  async allow(host: string, { ttl }: { ttl?: number } = {}): Promise<void> {
    await this.#connection.call("allow", {
      host,
      ttl: ttl === undefined ? null : Math.ceil(seconds(ttl)),
    });
  }

  /** Cuts its connections, revokes its credentials and alerts. Its files can still be read. */
  async quarantine(reason?: string): Promise<void> {
    await this.#connection.call("quarantine", { reason });
  }

  /** Sets the time that the sandbox has left, in seconds. */
  async extend(time: number): Promise<void> {
    await this.#connection.call("extend", { seconds: Math.ceil(seconds(time)) });
  }

  /** So far, or after the end in all. */
  async spend(): Promise<Spend> {
    const spend = this.#connection.finalSpend ?? (await this.#connection.call("spend"));
    return camelCase(spend) as Spend;
  }

  /** Resolves once every process has died, the session has ended and the files have gone. */
  close(): Promise<void> {
    return this.#connection.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #execute(
    verb: string,
    fields: Fields,
    { timeout = DEFAULT_TIMEOUT, signal }: CodeOptions,
    output: Output,
  ): Promise<object> {
    try {
      const listener = { onEvent: output.onEvent, signal };
      return output.with(
        await this.#connection.call(verb, { ...fields, timeout: seconds(timeout) }, listener),
      );
    } finally {
      signal?.throwIfAborted();
    }
  }
}

/** In JSON, NaN would be null, which is no limit. */
function seconds(time: number): number {
  if (typeof time !== "number" || Number.isNaN(time)) {
    throw new TypeError("a time is a number of seconds");
  }
  return time;
}

function commandOf(command: readonly string[], { stdin = "" }: CommandOptions): Fields {
  if (!Array.isArray(command) || command.length === 0) {
    throw new TypeError('a command is a list of words, like ["ls", "-l"]');
  }
  return { command, stdin: encoded(stdin) };
}

function encoded(content: string | Uint8Array): string {
  return Buffer.from(content).toString("base64");
}
