// For APIs: checks the mediator's JWTs, with no leeway unless it is asked for.

import { createRemoteJWKSet, errors, type JWTPayload, jwtVerify, type JWTVerifyGetKey } from "jose";

import { PortcullisError } from "./errors.js";

const ALGORITHMS = ["ES256", "EdDSA", "RS256"];
const REQUIRED = ["iss", "sub", "aud", "exp", "iat", "jti"];
/** An unknown key is looked for again after the cooldown, so a rotated one is soon found. */
const KEY_SET = { cacheMaxAge: 60_000, cooldownDuration: 1000, timeoutDuration: 5000 };

/** Answer 401. */
export class InvalidToken extends PortcullisError {}

/** Answer 403. */
export class InsufficientScope extends InvalidToken {}

/** The mediator's keys could not be fetched. Answer 503. */
export class KeysUnavailable extends PortcullisError {}

export interface VerifierOptions {
  /** If the keys are not under the issuer. */
  jwksUrl?: string;
  /** In seconds, for clocks that differ. It lengthens every token's life. */
  leeway?: number;
}

export class Verifier {
  readonly #issuer: string;
  readonly #audience: string;
  readonly #leeway: number;
  readonly #keys: JWTVerifyGetKey;

  constructor(issuer: string, audience: string, { jwksUrl, leeway = 0 }: VerifierOptions = {}) {
    // jose skips the check of a claim for which it is given no value.
    if (!issuer || !audience) throw new TypeError("a verifier needs an issuer and an audience");
    this.#issuer = issuer;
    this.#audience = audience;
    this.#leeway = leeway;
    const url = jwksUrl ?? `${issuer.replace(/\/+$/, "")}/.well-known/jwks.json`;
    this.#keys = createRemoteJWKSet(new URL(url), KEY_SET);
  }

  /** The token's claims. One that is bound to a request needs that request's `method` and `url`. */
  async verify(
    token: string,
    scopes: string | readonly string[] = [],
    { method, url }: { method?: string; url?: string } = {},
  ): Promise<JWTPayload> {
    const claims = await this.#decode(token);
    const isBound = "htm" in claims || "htu" in claims;
    if (isBound && (claims.htm !== method?.toUpperCase() || claims.htu !== url?.split("?")[0])) {
      throw new InvalidToken("the token is bound to another request");
    }
    const held = typeof claims.scope === "string" ? claims.scope.split(" ") : [];
    const needed = typeof scopes === "string" ? scopes.split(/\s+/).filter(Boolean) : scopes;
    const missing = needed.filter((scope) => !held.includes(scope));
    if (missing.length > 0) throw new InsufficientScope(`the token lacks ${missing.join(" ")}`);
    return claims;
  }

  async #decode(token: string): Promise<JWTPayload> {
    try {
      const verified = await jwtVerify(token, this.#key, {
        algorithms: ALGORITHMS,
        typ: "at+jwt",
        issuer: this.#issuer,
        audience: this.#audience,
        clockTolerance: this.#leeway,
        requiredClaims: REQUIRED,
      });
      return verified.payload;
    } catch (cause) {
      throw cause instanceof KeysUnavailable ? cause : new InvalidToken((cause as Error).message);
    }
  }

  readonly #key: JWTVerifyGetKey = async (header, token) => {
    try {
      return await this.#keys(header, token);
    } catch (cause) {
      const isTokensFault =
        cause instanceof errors.JWKSNoMatchingKey ||
        cause instanceof errors.JWKSMultipleMatchingKeys;
      throw isTokensFault ? cause : new KeysUnavailable((cause as Error).message);
    }
  };
}
