//! Reading the audit log: `log tail` and `log report`.

mod page;
mod report;
mod tail;

use crate::harness::*;

/// Clears a terminal, sets its title, starts a line of its own, and turns the text around.
const CONTROLS: &str = "a\x1b[2J\x1b]0;title\x07\r\n\u{9b}31m\u{202e}\x7fz";

/// The fields that hold free text, on the events that a report takes them from.
fn events_full_of(text: &str) -> [Value; 4] {
    let event = |kind| {
        json!({"type": kind, "session": text, "caller": text, "user": text, "method": text,
            "host": text, "path": text, "rule": text, "credential": text, "scope": text,
            "detail": text, "labels": {text: text}})
    };
    ["egress.denied", "egress.allowed", "token.denied", "session.quarantined"].map(event)
}

fn lines(events: impl IntoIterator<Item = Value>) -> String {
    let line = |fields: Value| {
        let mut event = json!({"version": 1, "id": "00000000-0000-4000-8000-000000000000",
            "timestamp": "2026-01-01T00:00:00.000Z", "severity": "high", "count": 1});
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        format!("{event}\n")
    };
    events.into_iter().map(line).collect()
}

/// A folder with these events in `log.jsonl`.
fn stored(events: impl IntoIterator<Item = Value>) -> Setup {
    let setup = Setup::new();
    setup.write("log.jsonl", lines(events));
    setup
}

/// A gate that has stopped, after the session `good` worked and the session `rogue` was caught.
fn after_two_sessions() -> Gate {
    let origin = Origin::http("api.test");
    let mut gate = Setup::new()
        .policy(&(origin.rule() + BILLING))
        .config("policies.agent = 'policy.toml'")
        .serve();
    let good = gate.session(json!({"id": "good", "policy": "agent", "labels": {"team": "search"}}));
    good.curl(&origin.url("/")).args(["--data", &"x".repeat(5000)]).send().is(200);
    good.gets(&origin.url("/"), 200);
    good.ask_for_billing().is(200);
    let rogue = gate.session(json!({"id": "rogue", "policy": "agent"}));
    for host in ["drop", "drop", "drop", "paste"] {
        rogue.gets(&format!("http://{host}.test/"), 403);
    }
    let ask = json!({"credential": "billing", "scope": "<b>admin</b>"});
    assert_eq!(rogue.curl("http://portcullis.internal/v1/token").json(&ask).send().status / 100, 4);
    gate.admin("POST", &rogue.route("/quarantine"), Value::Null).is(200);
    gate.stop();
    gate
}

#[track_caller]
fn printed(setup: &Setup, args: &[&str]) -> String {
    let finished = setup.portcullis(&["log"]).args(args).run();
    finished.exits(0);
    finished.stdout
}

#[track_caller]
fn assert_printable(text: &str) {
    assert!(text.chars().all(|it| matches!(it, ' '..='~' | '\n')), "{text:?}");
}
