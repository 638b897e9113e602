/** Most are flags of `portcullis run`, and have its defaults. Times are in seconds. */
export interface SandboxOptions {
  sessionId?: string;
  /** Left out, the config's default policy applies. `[]` allows no host. */
  allowedDomains?: readonly string[];
  policy?: string;
  presets?: readonly string[];
  registries?: boolean;
  inject?: readonly string[];
  ask?: boolean;
  budget?: number | string;
  repos?: readonly string[];
  push?: readonly string[];
  forward?: readonly string[];
  publish?: readonly (number | string)[];
  network?: "gate" | "none";
  agent?: string;
  work?: string;
  scratch?: boolean;
  home?: string;
  mounts?: readonly string[];
  show?: readonly string[];
  hide?: readonly string[];
  env?: Readonly<Record<string, string>>;
  secretEnv?: readonly string[];
  /** By default gVisor, or with a `WeakerSandboxWarning` the next that can be used. */
  runtime?: "gvisor" | "bwrap" | "podman" | "docker";
  image?: string;
  profile?: "default" | "build";
  /** For the whole sandbox. 300 by default. */
  timeout?: number;
  cpu?: number;
  /** In bytes, or like "1GiB". */
  memory?: number | string;
  pids?: number;
  strict?: boolean;
  labels?: Readonly<Record<string, string>>;
  learn?: string;
  report?: string;
  config?: string;
  /** The Python that runs the code: `python3` by default. */
  python?: string;
  /** `portcullis`, if it neither came with this package nor is on the PATH. */
  binary?: string;
}

const FLAGS: Record<Exclude<keyof SandboxOptions, "binary">, string> = {
  sessionId: "id",
  allowedDomains: "allow",
  policy: "policy",
  presets: "preset",
  registries: "registries",
  inject: "inject",
  ask: "ask",
  budget: "budget",
  repos: "repo",
  push: "push",
  forward: "forward",
  publish: "publish",
  network: "network",
  agent: "agent",
  work: "work",
  scratch: "scratch",
  home: "home",
  mounts: "mount",
  show: "show",
  hide: "hide",
  env: "env",
  secretEnv: "secret-env",
  runtime: "runtime",
  image: "image",
  profile: "profile",
  timeout: "timeout",
  cpu: "cpus",
  memory: "memory",
  pids: "pids",
  strict: "strict",
  labels: "label",
  learn: "learn",
  report: "report",
  config: "config",
  python: "python",
};

/** A misspelt option is an error, since ignoring it could leave the sandbox more than was meant. */
export function flagsOf(options: SandboxOptions): string[] {
  const timeout = options.timeout === undefined ? undefined : Math.ceil(options.timeout);
  const flags = options.allowedDomains?.length === 0 ? ["--no-hosts"] : [];
  for (const [key, value] of Object.entries({ ...options, timeout, binary: undefined })) {
    if (value === undefined) continue;
    if (!Object.hasOwn(FLAGS, key)) throw new TypeError(`a sandbox has no option ${key}`);
    const flag = `--${FLAGS[key as keyof typeof FLAGS]}`;
    if (typeof value === "boolean") {
      if (value) flags.push(flag);
    } else {
      flags.push(...valuesOf(value).map((it) => `${flag}=${String(it)}`));
    }
  }
  return flags;
}

function valuesOf(value: string | number | object): unknown[] {
  if (typeof value !== "object") return [value];
  if (Array.isArray(value)) return value;
  return Object.entries(value).map(([name, content]) => `${name}=${String(content)}`);
}
