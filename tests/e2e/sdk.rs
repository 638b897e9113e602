//! The Python package, built and installed as a wheel, under its own tests.

use std::path::Path;
use std::time::Duration;

use crate::harness::*;

fn passes(tests: &str) {
    let origin = Origin::http("allowed.test");
    let setup = Setup::new().config("proxy.internal = { 'allowed.test' = ['127.0.0.0/8'] }");
    let gate = setup.policy(&format!("{BILLING}ttl = '4s'")).serve();
    let python = || command(installed().join("venv/bin/python"));
    let pip = |args: &[&str]| {
        python()
            .current_dir(gate.path(""))
            .args(["-m", "pip"])
            .args(args)
            .args(["--no-index", "--no-deps"])
            .run()
            .exits(0)
    };
    let source = checkout().join("sdk/python");
    pip(&["wheel", "--no-build-isolation", source.to_str().unwrap()]);
    pip(&["install", "--target=site", "--find-links=.", "portcullis"]);
    assert!(gate.path("site/portcullis/py.typed").exists());

    let mut unittest = python();
    let binary = Path::new(PORTCULLIS).parent().unwrap().display();
    unittest
        .current_dir(source.join("tests"))
        .env("PATH", format!("{binary}:{}", path_with_tools()));
    unittest
        .env("PYTHONPATH", gate.path("site"))
        .env("PORTCULLIS_CONFIG", gate.path("portcullis.toml"));
    unittest
        .env("MEDIATOR", gate.path("mediator.sock"))
        .env("PYODIDE", installed().join("node_modules/pyodide"));
    unittest.env("ISSUER", ISSUER).env("AUDIENCE", AUDIENCE).env("ALLOWED_URL", origin.url("/"));
    unittest
        .env("JWKS", gate.url_of("mediator", "/.well-known/jwks.json"))
        .env("PROXY", gate.proxy_url());
    let said = unittest
        .args(["-B", "-m", "unittest", tests])
        .start()
        .wait_up_to(Duration::from_secs(400))
        .exits(0);
    assert!(!said.contains("Ran 0 tests"), "{said}");
}

#[test]
fn sandboxes() {
    passes("test_sandbox.Sandboxes");
}

#[test]
fn wasm() {
    passes("test_sandbox.SecondWall");
}

#[test]
fn tokens() {
    passes("test_tokens");
}
