// Started by tests/e2e/sdk.rs, which gives it a running gate.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

import { NotFoundError, Sandbox, SandboxError } from "portcullis";

import { flagsOf } from "../dist/options.js";

const { ALLOWED_URL } = process.env;
const FETCH = `import urllib.request\nurllib.request.urlopen("${ALLOWED_URL}").status`;

async function open(t, options) {
  const sbx = await Sandbox.create(options);
  t.after(() => sbx.close());
  return sbx;
}

test("variables last through an error, a timeout and an abort", async (t) => {
  const sbx = await open(t);
  assert.equal(sbx.runtime, "gvisor");
  const first = await sbx.runCode("x = 6\nprint('é\\u2028')\n{'snake_case': x}");
  assert.deepEqual([first.stdout, first.results[0].json], ["é\u2028\n", { snake_case: 6 }]);
  assert.equal((await sbx.runCode("1 / 0")).error.name, "ZeroDivisionError");
  const late = await sbx.runCode("while True: pass", { timeout: 0.5 });
  assert.deepEqual([late.timedOut, late.stateLost], [true, false]);

  const stop = new AbortController();
  const endless = "print('begun')\nwhile True: pass";
  const options = { timeout: Infinity, signal: stop.signal, onStdout: () => stop.abort() };
  await assert.rejects(sbx.runCode(endless, options), { name: "AbortError" });
  const onStdout = () => assert.fail("from the callback");
  await assert.rejects(sbx.runCode(endless, { timeout: Infinity, onStdout }), /from the callback/);
  assert.equal((await sbx.runCode("x * 7 # \ud800")).text, "42");
});

test("files, commands and a published server", async (t) => {
  const sbx = await open(t, { runtime: "bwrap", env: { COLOUR: "red" } });
  await sbx.putFile("site/a.bin", Uint8Array.of(0, 255));
  assert.deepEqual([...(await sbx.getFile("site/a.bin"))], [0, 255]);
  const [entry] = await sbx.listFiles("site");
  assert.deepEqual([entry.name, entry.kind, entry.size], ["a.bin", "file", 2]);
  await assert.rejects(sbx.getFile("none"), NotFoundError);
  await assert.rejects(sbx.start(["none"]), NotFoundError);
  const ran = await sbx.run(["sh", "-c", "cat; echo $COLOUR; exit 3"], { stdin: "in " });
  assert.deepEqual([ran.stdout, ran.exitStatus], ["in red\n", 3]);

  let onStdout;
  const listening = new Promise((resolve) => (onStdout = resolve));
  const server = await sbx.start(["python", "-m", "http.server", "8000"], { onStdout });
  await listening;
  const page = await fetch(`http://${await sbx.publish(8000)}/site/a.bin`);
  assert.equal((await page.arrayBuffer()).byteLength, 2);
  assert.equal(server.poll(), null);
  assert.equal((await server.kill()).exitStatus, 137);
  await sbx.start(["sleep", "200"]);
});

test("its session can be widened and quarantined", async (t) => {
  const sbx = await open(t, { sessionId: "ts_1", allowedDomains: ["other.test"] });
  const host = new URL(ALLOWED_URL).host;
  assert.equal(sbx.sessionId, "ts_1");
  const refused = [{ what: host, reason: "host_not_allowed", count: 1 }];
  assert.deepEqual((await sbx.runCode(FETCH)).refused, refused);
  await sbx.allow(host);
  assert.equal((await sbx.runCode(FETCH)).text, "200");
  await sbx.quarantine("a test");
  assert.equal((await sbx.runCode(FETCH)).refused[0].reason, "quarantined");
  await sbx.close();
  assert.ok((await sbx.spend()).bytesReceived > 0);
  await assert.rejects(sbx.runCode("1"), SandboxError);
});

test("a failure to start names its cause", async () => {
  await assert.rejects(Sandbox.create({ memory: "lots" }), /--memory/);
  await assert.rejects(Sandbox.create({ binary: "/none" }), /cannot start \/none/);
  await assert.rejects(Sandbox.create({ allowDomains: [] }), /no option allowDomains/);
});

test("an open sandbox does not keep Node running", () => {
  const script = `import { Sandbox } from "portcullis";
    const sbx = await Sandbox.create({ runtime: "bwrap" });
    console.log((await sbx.runCode("1 + 1")).text);`;
  const args = ["--input-type=module", "--eval", script];
  assert.equal(execFileSync(process.execPath, args, { encoding: "utf8", timeout: 100_000 }), "2\n");
});

test("each flag of run is an option", () => {
  const help = execFileSync("portcullis", ["run", "--help"], { encoding: "utf8" });
  const renamed = {
    allow: "allowedDomains",
    id: "sessionId",
    cpus: "cpu",
    "secret-env": "secretEnv",
  };
  const flags = [...help.matchAll(/^ {2}(?:-., | {4})--([a-z-]+)/gm)].map((it) => it[1]);
  assert.ok(flags.length > 30);
  for (const flag of flags.filter((it) => it !== "help")) {
    const isList = ["preset", "repo", "mount", "label"].includes(flag);
    const key = renamed[flag] ?? (isList ? `${flag}s` : flag);
    assert.deepEqual(flagsOf({ [key]: 1 }), [`--${flag}=1`]);
  }
});
