//! The vendors' Python SDKs, streaming.

use super::*;

fn streams(sdk: &str, base: &str) {
    with_and_without_tls(|ca| {
        let api = ModelApi::start(ALLOWED, ca, Some("right-key"));
        let gate = Setup::new().policy(&api.rule()).proxy();
        let url = api.url(base);
        let mut python = gate.client("python");
        python.envs(ca.map(|ca| ("SSL_CERT_FILE", ca.file()))).arg(script("stream.py")).arg(sdk);
        python.args([&denied(&url), "right-key", &url, "wrong-key", &url, "right-key"]);
        let mut client = python.start();

        assert_contains(&client.said("call 1 failed:"), &["403"]);
        assert_contains(&client.said("call 2 failed:"), &["401"]);
        let reply = api.reply();
        for (number, piece) in ["Once", "upon", "a time"].into_iter().enumerate() {
            reply.say(piece);
            // The origin sends no more until the client has shown this piece.
            assert_eq!(client.said(&format!("piece {number}:")), piece);
        }
        reply.finish();
        assert_contains(&client.wait().exits(0), &["call 3 ended"]);
        assert_eq!(api.requests().len(), 2);
        assert_audited(&gate, api.port());
    });
}

#[test]
fn the_openai_sdk_gets_each_piece_at_once() {
    streams("openai", "/v1");
}

#[test]
fn the_anthropic_sdk_gets_each_piece_at_once() {
    streams("anthropic", "");
}
