//! Real clients under `scan` raise no alarm.

use std::fs;

use super::*;

fn scanning(ca: &Ca, rule: String) -> Gate {
    setup(ca, &(rule + SCAN + "[quarantine]\non_leak = true\n")).proxy()
}

#[track_caller]
fn assert_no_alarm(gate: &Gate) {
    gate.event(json!({"type": "egress.allowed", "host": HOST}));
    assert_eq!(json!(gate.events(json!({"type": "egress.denied"}))), json!([]));
}

#[test]
fn git_clones_and_pushes_random_bytes() {
    let ca = Ca::new();
    let origin = GitOrigin::start(HOST, Some(&ca));
    let gate = scanning(&ca, origin.rule());
    let git = |line: &str| {
        let mut git = gate.client("git");
        git.env("GIT_SSL_CAINFO", gate.path("ca.pem")).env("GIT_CONFIG_NOSYSTEM", "1");
        git.args(line.split(' ')).run().exits(0)
    };
    let clone = |folder: &str| git(&format!("clone {} {folder}", origin.url("/repo.git")));
    clone("work");
    let mut noise = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    gate.write("home/work/noise", &noise);
    git("-C work add noise");
    git("-C work -c user.name=Test -c user.email=test@allowed.test commit --message Noise");
    // Over HTTP/2, libcurl 7.88 may ask git for more after a large push's end, and git then hangs.
    git("-C work -c http.version=HTTP/1.1 push");
    clone("again");
    assert!(fs::read(gate.path("home/again/noise")).unwrap() == noise);
    assert_no_alarm(&gate);
}

#[test]
fn pip_installs() {
    let ca = Ca::new();
    let index = FileOrigin::start(HOST, Some(&ca));
    let gate = scanning(&ca, index.rule());
    let wheel = "empty-1.0-py3-none-any.whl";
    let info = "empty-1.0.dist-info";
    fs::create_dir(gate.home().join(info)).unwrap();
    for (name, content) in [
        ("METADATA", "Metadata-Version: 2.1\nName: empty\nVersion: 1.0\n"),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("RECORD", ""),
    ] {
        gate.write(&format!("home/{info}/{name}"), content);
    }
    gate.client("python").args(["-m", "zipfile", "-c", wheel, info]).run().exits(0);
    index.put(&format!("/{wheel}"), fs::read(gate.home().join(wheel)).unwrap());
    index.put("/simple/empty/", format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"));
    let mut pip = gate.client("pip");
    pip.env("PIP_CONFIG_FILE", "/dev/null").env("PIP_CERT", gate.path("ca.pem"));
    pip.args(["install", "--disable-pip-version-check", "--retries=0", "--target=site"]);
    pip.args(["--index-url", &index.url("/simple/"), "empty"]).run().exits(0);
    assert!(gate.home().join("site").join(info).is_dir());
    assert_no_alarm(&gate);
}

#[test]
fn the_vendors_sdks_chat() {
    let ca = Ca::new();
    let api = ModelApi::start(HOST, Some(&ca), None);
    let gate = scanning(&ca, api.rule());
    for (sdk, base) in [("openai", "/v1"), ("anthropic", "")] {
        let mut python = gate.client("python");
        python.env("SSL_CERT_FILE", gate.path("ca.pem"));
        python.arg(checkout().join("tests/e2e/clients/scripts/stream.py"));
        let mut client = python.args([sdk, &api.url(base), "placeholder"]).start();
        let reply = api.reply();
        reply.say("Hello");
        reply.finish();
        assert_contains(&client.wait().exits(0), &["Hello", "call 1 ended"]);
    }
    assert_no_alarm(&gate);
}

#[test]
fn a_chat_about_keys_with_a_picture_and_hashes_arrives_unchanged() {
    use base64::Engine;

    let ca = Ca::new();
    let origin = Origin::https(HOST, &ca);
    let gate = scanning(&ca, origin.rule());
    let mut picture = vec![0; 512 << 10];
    fastrand::Rng::with_seed(2).fill(&mut picture);
    let source = |file| fs::read_to_string(checkout().join(file)).unwrap();
    let chat = json!({"messages": [
        format!("Is AKIA{} a real key? And ghp_{}?", "IOSFODNN7EXAMPLE", "x".repeat(36)),
        ca.pem_for(HOST).0,
        source("Cargo.lock"),
        source("crates/scan/src/find/formats.rs"),
        base64::engine::general_purpose::STANDARD.encode(picture),
    ]});
    let chat = chat.to_string();
    for version in VERSIONS {
        assert!(post(&gate, &origin.url("/"), &chat).args([version]).send().is(200).body == chat);
    }
    assert_no_alarm(&gate);
}
