//! `portcullis mcp`, under a real client.

use crate::harness::*;

fn client_is_served(runtime: Runtime) {
    let setup = Setup::new();
    let run = runtime.run(&setup);
    let mut server = std::process::Command::new(run.get_program());
    server.args(run.get_args().map(|it| if it == "run" { "mcp".as_ref() } else { it }));
    server.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    server.current_dir(setup.path("")).args(["--allow=allowed.test", "--lang=fr"]);
    let mut client = driven_by(&checkout().join("tests/e2e/mcp/client.py"), &server);
    assert_contains(&client.run().exits(0), &["served"]);
}

#[test]
fn every_tool_works_under_bubblewrap() {
    client_is_served(Runtime::Bwrap);
}

#[test]
fn every_tool_works_in_an_image_under_podman() {
    client_is_served(Runtime::Podman);
}

#[test]
fn every_tool_works_in_an_image_under_docker() {
    client_is_served(Runtime::Docker);
}

#[test]
fn a_python_that_is_missing_is_named_at_the_start() {
    let said = Setup::new().portcullis(&["mcp", "--runtime=bwrap", "--python=python0"]).run();
    assert_contains(&said.exits(2), &["cannot run python0", "did not start"]);
    assert_eq!(said.stdout, "");
}
