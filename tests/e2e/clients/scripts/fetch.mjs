// fetch.mjs URL...: prints each body, or why there is none.

if (!process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) {
  throw new Error(`Node ${process.version} is too old for this test: run tests/run`);
}

for (const url of process.argv.slice(2)) {
  try {
    const response = await fetch(url);
    console.log(response.ok ? await response.text() : `failed ${response.status}`);
  } catch (error) {
    let root = error;
    while (root.cause) root = root.cause;
    console.log(`failed ${root.message}`);
  }
}
