//! Each receiver gets alerts in its own format, and Prometheus and Grafana find their metrics.

mod access;
mod hosted;
mod monitoring;
mod real;

use std::process::Command;

use crate::harness::*;

/// Markup of Slack, HTML and syslog, in a name that a sandbox chooses.
const MARKUP: &str = "<!channel> <https://a.example|x> @here www.b.example\n9 <1>1 \"]";

fn unpacked(program: &str) -> Command {
    command(installed().join("debian").join(program))
}

fn sink(format: &str, url: &str, more: &str) -> Setup {
    let setup = Setup::new();
    setup.write("token", "s3cret\n");
    setup.config(&format!("[[alerts]]\nformat = '{format}'\nurl = '{url}'\n{more}"))
}

/// A labelled session is refused a host, and then a credential with a name full of markup.
fn misbehave(gate: &Gate) {
    let session = gate.session(json!({"id": "job7", "labels": {"team/name": "red"}}));
    session.gets("https://attacker.example/", 403);
    let ask = Curl::new("http://localhost/v1/token").json(&json!({"credential": MARKUP}));
    ask.unix_socket(session.field("mediator_socket").as_ref()).send().is(403);
}
