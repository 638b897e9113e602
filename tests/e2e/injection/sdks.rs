//! The vendors' Python SDKs, holding only a placeholder.

use super::*;

fn streams(sdk: &str, base: &str, keys: &str) -> Request<bytes::Bytes> {
    let vault = Vault::start();
    let ca = Ca::new();
    let api = ModelApi::start(HOST, Some(&ca), Some(KEY));
    let mut gate = with_kv(&vault, &ca, keys, &(api.rule() + INJECT + "scan = true")).serve();
    let mut python = gate.client("python");
    python.env("SSL_CERT_FILE", gate.path("ca.pem")).env("ANTHROPIC_AUTH_TOKEN", "placeholder");
    python.arg(checkout().join("tests/e2e/clients/scripts/stream.py"));
    let mut client = python.args([sdk, &api.url(base), "placeholder"]).start();

    let reply = api.reply();
    let blanks = "*".repeat(KEY.len());
    for (number, (said, heard)) in [("Once", "Once"), (KEY, &blanks)].into_iter().enumerate() {
        reply.say(said);
        // The origin sends no more until the client has shown this piece.
        assert_eq!(client.said(&format!("piece {number}:")), heard);
    }
    reply.finish();
    let printed = client.wait().exits(0);
    assert!(printed.contains("call 1 ended") && !printed.contains(KEY), "{printed}");
    assert_kept_secret(&mut gate, KEY);
    let request = api.requests().pop().unwrap();
    assert!(!format!("{request:?}").contains("placeholder"), "{request:?}");
    request
}

#[test]
fn the_openai_sdk_streams_with_a_placeholder() {
    assert_eq!(values(&streams("openai", "/v1", ""), "authorization"), [format!("Bearer {KEY}")]);
}

#[test]
fn the_anthropic_sdk_streams_with_a_placeholder_and_loses_its_bearer() {
    let request = streams("anthropic", "", "header = 'x-api-key'");
    assert_eq!(values(&request, "x-api-key"), [KEY]);
    assert_eq!(values(&request, "authorization"), [""; 0]);
}
