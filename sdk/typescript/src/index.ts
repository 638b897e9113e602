/**
 * Portcullis for Node: sandboxes for an agent's code, and tokens for the code in them.
 *
 * `portcullis/verify` needs the package jose, so it is imported apart.
 */

export { NotFoundError, PortcullisError, SandboxError, TokenError } from "./errors.js";
export type { SandboxOptions } from "./options.js";
export type { BackgroundProcess } from "./process.js";
export type * from "./results.js";
export { type CodeOptions, type CommandOptions, Sandbox } from "./sandbox.js";
export { type Token, TokenClient, type TokenFields } from "./tokens.js";
