// Started by tests/e2e/sdk.rs, which gives it a running gate whose tokens live 4 s.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { inspect } from "node:util";

import { TokenClient } from "portcullis";
import { InsufficientScope, InvalidToken, KeysUnavailable, Verifier } from "portcullis/verify";

const { MEDIATOR, ISSUER, AUDIENCE, JWKS, PROXY } = process.env;
const client = new TokenClient(MEDIATOR);
const verifier = new Verifier(ISSUER, AUDIENCE, { jwksUrl: JWKS });
const SCOPE = "invoices:read";

test("a token is kept, then renewed, and refused once it has expired", async () => {
  const [first, same] = await Promise.all([1, 2].map(() => client.get("billing", SCOPE)));
  assert.equal(first, same);
  assert.ok(!inspect(first).includes(first.accessToken.slice(0, 20)));
  const { exp } = await verifier.verify(first.accessToken, SCOPE);
  while ((await client.get("billing", SCOPE)) === first) await setTimeout(20);
  while (Date.now() < exp * 1000) await setTimeout(20);
  await assert.rejects(verifier.verify(first.accessToken), /"exp" claim/);
});

test("the verifier says what is wrong", async () => {
  const { accessToken } = await client.request("billing", SCOPE);
  await assert.rejects(verifier.verify(accessToken, "invoices:write"), InsufficientScope);
  await assert.rejects(verifier.verify(accessToken.slice(0, -8) + "AAAAAAAA"), InvalidToken);
  await assert.rejects(verifier.verify("nonsense"), InvalidToken);
  const other = new Verifier(ISSUER, "https://other.test", { jwksUrl: JWKS });
  await assert.rejects(other.verify(accessToken), /"aud" claim/);
  const keyless = new Verifier(ISSUER, AUDIENCE, { jwksUrl: `${JWKS}/none` });
  await assert.rejects(keyless.verify(accessToken), KeysUnavailable);
  assert.throws(() => new Verifier(ISSUER, undefined), TypeError);
});

test("a bound token is good for its own request alone", async () => {
  const request = { method: "GET", url: `${AUDIENCE}/invoices` };
  const { accessToken } = await client.request("billing", SCOPE, request);
  await verifier.verify(accessToken, SCOPE, { method: "get", url: `${request.url}?page=2` });
  await assert.rejects(verifier.verify(accessToken), /another request/);
  await assert.rejects(verifier.verify(accessToken, [], { ...request, method: "PUT" }), /another/);
});

test("fetch carries the token and the caller's own headers", async (t) => {
  const api = createServer((request, response) => response.end(JSON.stringify(request.headers)));
  await once(api.listen(0, "127.0.0.1"), "listening");
  t.after(() => api.close());
  const url = `http://127.0.0.1:${api.address().port}/`;
  const headers = await (await client.fetch("billing", SCOPE)(url, { headers: { a: "b" } })).json();
  assert.equal(headers.a, "b");
  await verifier.verify(headers.authorization.replace("Bearer ", ""), SCOPE);
});

test("with no socket it asks the proxy, and a refusal names its cause", async () => {
  await assert.rejects(client.get("none"), { name: "TokenError", message: /none/ });
  await assert.rejects(new TokenClient().get("billing"), /neither PORTCULLIS_SOCKET/);
  process.env.http_proxy = PROXY;
  await verifier.verify((await new TokenClient().get("billing", SCOPE)).accessToken, SCOPE);
});
