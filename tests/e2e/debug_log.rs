//! `PORTCULLIS_LOG`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::*;
use crate::intercepted;

const KEY: &str = "sk-test-4f9Qz7Lm2Xv9Tb4Hs6";

#[test]
fn the_debug_log_follows_a_request_and_holds_no_secret() {
    let ca = Ca::new();
    let origin = Origin::https(intercepted::HOST, &ca);
    let setup = intercepted::setup(&ca, &format!("{}inject = 'key'\n{BILLING}", origin.rule()));
    setup.write("key", KEY);
    let setup = setup.config("credentials.key = { kind = 'file', path = 'key' }");
    let process = setup.portcullis(&["serve"]).env("PORTCULLIS_LOG", "trace").start();
    let mut gate = Gate::adopt(setup, process, "serve");

    let session = gate.session(json!({}));
    let token = session.ask_for_billing().is(200).json()["access_token"].take();
    for version in intercepted::VERSIONS {
        let curl = session.curl(&origin.url("/hidden-path?q=hidden-query"));
        let curl =
            curl.args([version, "--header", "X-Own: hidden-header", "--data", "hidden-body"]);
        curl.args(["--cacert"]).args([gate.path("ca.pem")]).send().is(200);
    }
    session.curl("http://denied.test/hidden-path?q=hidden-query").send().is(403);
    gate.stop();

    let log = gate.process.stderr();
    assert_contains(
        &log,
        &["connection{id=", "authorized", "asking DNS", "connected", "status=200", "refused"],
    );
    let password = session.field("proxy_url").split([':', '@']).nth(2).unwrap();
    for secret in [KEY, password, token.as_str().unwrap(), "hidden-"] {
        assert!(!log.contains(secret), "{secret} is in\n{log}");
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_no_request() {
    let origin = Origin::http("allowed.test");
    let setup = Setup::new().policy(&origin.rule()).config("limits.drain = '1s'");
    let mut proxy = setup.portcullis(&["proxy"]);
    let mut proxy = proxy.env("PORTCULLIS_LOG", "debug").stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(proxy.stderr.take().unwrap()).lines().map(Result::unwrap);
    let address =
        lines.find_map(|line| Some(line.split_once("listening on ")?.1.to_owned())).unwrap();

    // Far more lines than the pipe and the queue hold.
    let mut client = std::net::TcpStream::connect(address).unwrap();
    for _ in 0..1500 {
        client.say(format!("GET {} HTTP/1.1\r\n\r\n", origin.url("/"))).answer(200);
    }
    assert!(lines.any(|line| line.contains("lines were dropped")));
    proxy.kill().unwrap();
    proxy.wait().unwrap();
}

#[test]
fn without_the_variable_there_is_no_debug_line_and_a_wrong_value_is_refused() {
    let mut gate = Setup::new().proxy();
    gate.get("http://denied.test/").is(403);
    gate.stop();
    assert!(!gate.process.stderr().contains("DEBUG"));
    let refused = gate.portcullis(&["proxy"]).env("PORTCULLIS_LOG", "loud").run().exits(2);
    assert_contains(&refused, &["PORTCULLIS_LOG", "debug"]);
}
