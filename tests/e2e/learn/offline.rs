//! `learn --registries --offline`, and tools that have no settings.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::registries::{host_with, learn, mirror, rules};
use super::*;

#[test]
fn offline_no_index_is_contacted() {
    let index = mirror("index.test", None, "/", String::new(), String::new());
    let setup = host_with("variables", &format!("PIP_INDEX_URL={}", index.url("/simple")));
    let (text, found) = learn(&setup, &["pip", "--offline"]);
    assert_eq!(found, rules(&[("index.test", &index)]));
    assert_contains(&text, &["download hosts and private addresses may be missing"]);
    assert!(index.requests().is_empty());
}

/// The real tools' defaults are public registries, so scripts stand in for them.
#[test]
fn a_tool_with_no_settings_names_its_own_default() {
    let pip =
        "[ $1 = config ] || echo '-i, --index-url <url>  Base URL (default https://a.test/x).'";
    let cargo = "[ $1 = --version ] || exec curl --proxy $CARGO_HTTP_PROXY https://a.test/";
    for (tool, script) in [("pip", pip), ("cargo", cargo)] {
        let setup = host_with(&format!("bin/{tool}"), &format!("#!/bin/sh\n{script}\n"));
        let program = setup.path("home/bin").join(tool);
        fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
        let rule = json!({"host": "a.test", "ports": [443], "addresses": ["127.0.0.1"]});
        assert_eq!(learn(&setup, &[tool, "--offline"]).1, json!([rule]));
    }
}

#[test]
fn cargo_settings_in_latin_1_are_named_with_their_line() {
    let setup = host_with(".cargo/config.toml", "");
    setup.write("home/.cargo/config.toml", b"\ntoken = 'hunter2\xe9'\n");
    // The real cargo would stop at this file before it is read here.
    fs::create_dir(setup.path("home/bin")).unwrap();
    setup.write("home/bin/cargo", "#!/bin/sh\n");
    fs::set_permissions(setup.path("home/bin/cargo"), Permissions::from_mode(0o755)).unwrap();
    let mut learn = setup.portcullis(&["learn", "--registries", "cargo", "--offline"]);
    learn.env("PATH", setup.path("home/bin")).env("CARGO_HOME", setup.path("home/.cargo"));
    let printed = learn.run().exits(2);
    assert_contains(&printed, &["config.toml:2", "save the file as UTF-8"]);
    assert!(!printed.contains("hunter2"), "{printed}");
}
