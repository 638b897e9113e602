//! The SDKs under their own tests: the Python package as an installed wheel, and the TypeScript one as built.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::*;

/// Runs the command that `prepare` makes against a gate, and gives what it printed.
fn against_a_gate(prepare: impl FnOnce(&Gate) -> Command) -> String {
    let origin = Origin::http("allowed.test");
    let setup = Setup::new().config("proxy.internal = { 'allowed.test' = ['127.0.0.0/8'] }");
    let gate = setup.policy(&format!("{BILLING}ttl = '4s'")).serve();
    let binary = Path::new(PORTCULLIS).parent().unwrap().display();
    let mut tests = prepare(&gate);
    tests.env("PATH", format!("{binary}:{}", path_with_tools()));
    tests.env("PORTCULLIS_CONFIG", gate.path("portcullis.toml"));
    tests.env("MEDIATOR", gate.path("mediator.sock")).env("PROXY", gate.proxy_url());
    tests.env("ISSUER", ISSUER).env("AUDIENCE", AUDIENCE).env("ALLOWED_URL", origin.url("/"));
    tests.env("JWKS", gate.url_of("mediator", "/.well-known/jwks.json"));
    tests.start().wait_up_to(Duration::from_secs(400)).exits(0)
}

fn python_passes(tests: &str) {
    let python = || command(installed().join("venv/bin/python"));
    let source = checkout().join("sdk/python");
    let said = against_a_gate(|gate| {
        let pip = |args: &[&str]| {
            let mut pip = python();
            pip.current_dir(gate.path("")).args(["-m", "pip"]).args(args);
            pip.args(["--no-index", "--no-deps"]).run().exits(0)
        };
        pip(&["wheel", "--no-build-isolation", source.to_str().unwrap()]);
        pip(&["install", "--target=site", "--find-links=.", "portcullis"]);
        assert!(gate.path("site/portcullis/py.typed").exists());

        let mut unittest = python();
        unittest.current_dir(source.join("tests")).args(["-B", "-m", "unittest", tests]);
        unittest.env("PYTHONPATH", gate.path("site")).env("WHEELS", installed().join("wheels"));
        unittest.env("PYODIDE", installed().join("node_modules/pyodide"));
        unittest
    });
    assert!(!said.contains("Ran 0 tests"), "{said}");
}

fn typescript_passes(tests: &str) {
    let said = against_a_gate(|gate| {
        // Built apart, so that two tests write no file twice.
        let source = checkout().join("sdk/typescript");
        let package = gate.path("package");
        std::fs::create_dir(&package).unwrap();
        let copied = ["package.json", "tests"].map(|name| source.join(name));
        command("cp").arg("-r").args(copied).arg(&package).run().exits(0);
        let modules = source.join("node_modules");
        std::os::unix::fs::symlink(&modules, package.join("node_modules")).unwrap();
        let mut tsc = command(modules.join(".bin/tsc"));
        tsc.env("PATH", path_with_tools()).current_dir(&source);
        tsc.arg("--noCheck").arg("--outDir").arg(package.join("dist")).run().exits(0);

        let mut node = command("node");
        node.current_dir(&package).args(["--test-reporter=tap", tests]);
        node
    });
    assert_contains(&said, &["ok 1 ", "# fail 0"]);
}

macro_rules! suites {
    ($($name:ident: $passes:ident($tests:literal),)*) => {
        $(#[test]
        fn $name() {
            $passes($tests);
        })*
    };
}

suites! {
    sandboxes: python_passes("test_sandbox.Sandboxes"),
    wasm: python_passes("test_sandbox.SecondWall"),
    tokens: python_passes("test_tokens"),
    interpreter_under_gvisor: python_passes("test_interpreter.Gvisor"),
    interpreter_under_bwrap: python_passes("test_interpreter.Bwrap"),
    sessions: python_passes("test_interpreter.Sessions"),
    hostile_server: python_passes("test_interpreter.HostileServer"),
    typescript_sandboxes: typescript_passes("tests/sandbox.test.js"),
    typescript_tokens: typescript_passes("tests/tokens.test.js"),
}
