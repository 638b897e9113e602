//! The shipped JSON Schemas are current, and an independent validator reads them as we do.

use std::path::{Path, PathBuf};

use crate::harness::*;

fn schema(kind: &str) -> PathBuf {
    checkout().join(format!("schemas/{kind}.json"))
}

#[track_caller]
fn validate(kind: &str, file: &Path, code: i32) -> String {
    let document: toml::Table = std::fs::read_to_string(file).unwrap().parse().unwrap();
    python("validate.py").arg(schema(kind)).arg(json!(document).to_string()).run().exits(code)
}

#[test]
fn the_shipped_schemas_are_current() {
    for kind in ["config", "policy"] {
        let shipped: Value = serde_json::from_slice(&std::fs::read(schema(kind)).unwrap()).unwrap();
        let current = command(PORTCULLIS).args(["schema", kind]).run().json();
        assert!(shipped == current, "run: cargo run -q -- schema {kind} > schemas/{kind}.json");
    }
}

#[test]
fn the_schemas_accept_the_examples_and_refuse_a_misspelt_key() {
    for folder in ["policies/examples", "policies/presets"] {
        for file in checkout().join(folder).read_dir().unwrap() {
            validate("policy", &file.unwrap().path(), 0);
        }
    }
    let setup = Setup::new();
    validate("config", &setup.path("portcullis.toml"), 0);
    validate("config", &checkout().join("crates/config/src/built_in.toml"), 0);

    let setup = setup.config("proxy.lisen = []").policy("[[allow]]\nhots = 'a.test'");
    assert_contains(&validate("config", &setup.path("portcullis.toml"), 1), &["'lisen'"]);
    assert_contains(&validate("policy", &setup.path("policy.toml"), 1), &["'hots'"]);
}
