//! Credentials that the proxy sets on a request, and that the sandbox never sees.

mod config;
mod echoes;
mod kinds;
mod requests;
mod sdks;

use std::fs;
use std::path::Path;

use hyper::Request;

use crate::harness::*;
use crate::intercepted::{HOST, VERSIONS, curl, download, origin, tls};

const KEY: &str = "real-key/7Hq2+Vx91mZt4Lw8";
const NEXT_KEY: &str = "next-key-Pd03kYb6Rn5s";
const INJECT: &str = "inject = 'api'\n";

/// `setup`, trusting `ca` for origins, with its own CA in `ca.pem` and these keys for `api`.
fn with_credential(setup: Setup, ca: &Ca, keys: &str, policy: &str) -> Setup {
    let config = format!("proxy.upstream_ca = {:?}\n[credentials.api]\n{keys}", ca.file());
    let setup = setup.config(&config).policy(policy);
    setup.write("ca.pem", setup.portcullis(&["ca"]).run().exits(0));
    setup
}

/// `api` is `KEY`, from the file `key`.
fn with_file(ca: &Ca, keys: &str, policy: &str) -> Setup {
    let keys = format!("kind = 'file'\npath = 'key'\n{keys}");
    let setup = with_credential(Setup::new(), ca, &keys, policy);
    setup.write("key", format!("{KEY}\n"));
    setup
}

/// `api` is `KEY`, from `secret/api` in Vault.
fn with_kv(vault: &Vault, ca: &Ca, keys: &str, policy: &str) -> Setup {
    vault.write("sys/mounts/secret", json!({"type": "kv", "options": {"version": "2"}}));
    wait_until("the engine", || vault.shell("vault kv put secret/api a=b").run().code == Some(0));
    vault.write("secret/data/api", json!({"data": {"api_key": KEY}}));
    let keys = format!("kind = 'kv'\npath = 'secret/api'\nfield = 'api_key'\n{keys}");
    let setup = with_credential(vault.gate(TOKEN_FILE), ca, &keys, policy);
    vault.setup_command(&setup).run().exits(0);
    setup
}

fn values<B>(request: &Request<B>, name: &str) -> Vec<String> {
    request.headers().get_all(name).iter().map(|value| value.to_str().unwrap().into()).collect()
}

/// The header's values on the origin's last request.
fn last(origin: &LiveOrigin, name: &str) -> Vec<String> {
    values(&origin.requests().pop().unwrap(), name)
}

/// Stops the gate, so that all is written, and looks in its state, its output and its metrics.
#[track_caller]
fn assert_kept_secret(gate: &mut Gate, secret: &str) {
    let mut texts =
        Vec::from(["proxy", "mediator"].map(|it| gate.fetch(it, "/metrics").is(200).body));
    gate.stop();
    texts.push(gate.process.wait().exits(0));
    read_all(&gate.path("state"), &mut texts);
    assert!(texts.iter().any(|text| text.contains("token.issued")), "the logs were not read");
    for text in texts {
        assert!(!text.contains(secret), "the secret is in:\n{text}");
    }
}

fn read_all(path: &Path, texts: &mut Vec<String>) {
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| read_all(&entry.unwrap().path(), texts));
    } else if path.is_file() {
        texts.push(String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned());
    }
}
