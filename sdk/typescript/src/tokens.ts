// For code in a sandbox: credentials from the mediator, renewed before they expire.

import { inspect } from "node:util";

import { TokenError } from "./errors.js";
import { type Answer, overSocket, throughProxy } from "./http.js";

/** The part of a token's life after which it is renewed. */
const RENEW_AFTER = 2 / 3;

type Scopes = string | readonly string[];

export interface Token {
  /** Empty for the kinds whose fields are in `data`. */
  accessToken: string;
  data: Record<string, string>;
  scope: string;
  expiresIn: number;
  /** Where it can be renewed: pass it to `request` as `renew`. */
  lease: string | null;
}

/** The route's other fields, under its own names. */
export interface TokenFields {
  ttl?: number;
  method?: string;
  url?: string;
  csr?: string;
  public_key?: string;
  renew?: string;
}

/** Uses `socket`, or else PORTCULLIS_SOCKET, or else the proxy. */
export class TokenClient {
  readonly #socket: string | undefined;
  readonly #held = new Map<string, { token: Promise<Token>; renewAt: number }>();

  constructor(socket?: string) {
    this.#socket = socket ?? process.env.PORTCULLIS_SOCKET;
  }

  /** A token with about a third of its life left, or more. */
  get(credential: string, scopes: Scopes = []): Promise<Token> {
    const key = JSON.stringify([credential, scopeOf(scopes)]);
    const now = performance.now();
    const known = this.#held.get(key);
    if (known && now < known.renewAt) return known.token;

    const held = { token: this.request(credential, scopes), renewAt: Infinity };
    this.#held.set(key, held);
    held.token.then(
      // `exp` is in whole seconds, so the first one may be nearly over.
      (token) => (held.renewAt = now + (token.expiresIn - 1) * RENEW_AFTER * 1000),
      () => this.#held.delete(key),
    );
    return held.token;
  }

  /** Always asks. */
  async request(credential: string, scopes: Scopes = [], fields: TokenFields = {}): Promise<Token> {
    const request = { credential, scope: scopeOf(scopes) || undefined, ...fields };
    let answer: Answer;
    try {
      answer = await (this.#socket
        ? overSocket(this.#socket, "/v1/token", request)
        : throughProxy("/v1/token", request));
    } catch (cause) {
      const why = (cause as Error).message;
      throw new TokenError("temporarily_unavailable", `no mediator answers: ${why}`);
    }
    const { isOk, body } = answer;
    if (!isOk) throw new TokenError(String(body.error), String(body.error_description));
    const shown = { scope: body.scope, expiresIn: body.expires_in };
    const secrets = {
      accessToken: body.access_token ?? "",
      data: body.data ?? {},
      lease: body.lease ?? null,
    };
    // So that `console.log` shows no secret.
    const hidden = { value: () => shown };
    return Object.defineProperty({ ...shown, ...secrets }, inspect.custom, hidden) as Token;
  }

  /** A `fetch` that sends this credential's token as a bearer, to whichever URL it is given. */
  fetch(credential: string, scopes: Scopes = []): typeof fetch {
    return async (input, init) => {
      const token = await this.get(credential, scopes);
      const headers = new Headers(init?.headers ?? (input instanceof Request ? input.headers : {}));
      headers.set("authorization", `Bearer ${token.accessToken}`);
      return fetch(input, { ...init, headers });
    };
  }
}

function scopeOf(scopes: Scopes): string {
  return typeof scopes === "string" ? scopes : scopes.join(" ");
}
