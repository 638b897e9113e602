/** The base of the others. */
export class PortcullisError extends Error {
  override name = this.constructor.name;
}

/** A sandbox did not start, has ended, or could not do what was asked. */
export class SandboxError extends PortcullisError {}

/** The sandbox has no such file or program. */
export class NotFoundError extends SandboxError {
  readonly code = "ENOENT";
}

/** The mediator gave no token. `error` is its OAuth name for the cause. */
export class TokenError extends PortcullisError {
  constructor(
    readonly error: string,
    description: string,
  ) {
    super(`${error}: ${description}`);
  }
}
