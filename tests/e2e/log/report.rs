//! The figures of `log report`.

use super::*;

#[track_caller]
fn summary(setup: &Setup, logs: &[&str]) -> Value {
    serde_json::from_str(&printed(setup, &[&["report", "--json"], logs].concat())).unwrap()
}

#[test]
fn the_figures_are_what_the_sandboxes_did() {
    let gate = after_two_sessions();
    let report = summary(&gate, &[]);
    assert_eq!(report["records"], gate.events(json!({})).len());
    assert_fields(
        &report["totals"],
        json!({"allowed": 2, "refused": 4, "tokens_issued": 1, "tokens_refused": 1, "quarantines": 1}),
    );
    assert_fields(&report["refused_hosts"][0], json!({"host": "drop.test", "refused": 3}));
    assert_fields(&report["refused_hosts"][1], json!({"host": "paste.test", "refused": 1}));
    let rogue = &report["sessions"][0];
    let good = &report["sessions"][1];
    assert_eq!(rogue["session"], "rogue");
    assert_eq!(rogue["moments"][1]["type"], "session.quarantined");
    assert_fields(good, json!({"session": "good", "labels": {"team": "search"}}));
    assert_fields(&good["credentials"]["named"][0], json!({"name": "billing", "tokens_issued": 1}));
    let api = &good["hosts"]["named"][0];
    assert_fields(api, json!({"name": "api.test", "allowed": 2}));
    for bytes in ["bytes_sent", "bytes_received"] {
        assert!((5000..6000).contains(&api[bytes].as_u64().unwrap()), "{api}");
    }
    assert_contains(
        &printed(&gate, &["report"]),
        &[
            "2 allowed, 4 refused, 0 reported, 0 failed",
            "1 issued, 1 refused",
            "3  drop.test  host_not_allowed",
            "rogue  0 passed, 5 refused, 0 tokens, 0 B sent, was quarantined",
        ],
    );
}

#[test]
fn counts_are_summed_and_a_long_exchange_counts_once() {
    let at = |time: &str| format!("2026-01-01T{time}:00.000Z");
    let setup = stored([
        json!({"type": "egress.denied", "host": "a.test", "count": 1200, "timestamp": at("09:59")}),
        json!({"type": "egress.allowed", "host": "b.test", "timestamp": at("00:00")}),
        json!({"type": "egress.closed", "host": "b.test", "bytes_sent": 7, "timestamp": at("00:06")}),
        json!({"type": "egress.reported", "host": "a.test", "count": 2, "timestamp": at("00:04")}),
    ]);
    let report = summary(&setup, &["log.jsonl"]);
    let totals = json!({"allowed": 1, "refused": 1200, "reported": 2, "bytes_sent": 7});
    assert_fields(&report["totals"], totals);
    let steps = report["timeline"]["steps"].as_array().unwrap();
    assert_eq!((&report["timeline"]["step_seconds"], steps.len()), (&json!(300), 120));
    assert_fields(&steps[0], json!({"allowed": 1, "reported": 2, "bytes_sent": 0}));
    assert_fields(&steps[1], json!({"allowed": 0, "bytes_sent": 7}));
    assert_fields(&steps[119], json!({"start": "2026-01-01T09:55:00Z", "refused": 1200}));
}

#[test]
fn a_flood_hides_neither_the_worst_host_nor_a_quarantine() {
    let denied = |host: &str| json!({"type": "egress.denied", "host": host, "session": host});
    let first = [json!({"type": "session.quarantined", "session": "caught"})];
    let flood = (0..21_000).map(|it| denied(&format!("n{it}.test")));
    let setup = stored(first.into_iter().chain(vec![denied("worst.test"); 5]).chain(flood));
    let report = summary(&setup, &["log.jsonl"]);
    assert_eq!(report["totals"]["refused"], 21_005);
    let worst = json!({"host": "worst.test", "refused": 5, "partial": false});
    assert_fields(&report["refused_hosts"][0], worst);
    assert_eq!(report["sessions"][0]["session"], "caught");
    assert_contains(&report["left_out"].to_string(), &["20,000 refused hosts", "2,000 sessions"]);
}

#[test]
fn control_characters_reach_no_form_of_the_report() {
    let setup = stored(events_full_of(CONTROLS));
    for form in [&[][..], &["--json"]] {
        let text = printed(&setup, &[&["report", "log.jsonl"], form].concat());
        assert_printable(&text);
        assert_contains(&text, &["a?[2J?]0;title"]);
    }
    let page = printed(&setup, &["report", "log.jsonl", "--html"]);
    assert!(!page.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']));
}

#[test]
fn damage_is_owned_up_to_and_a_missing_log_is_an_error() {
    let setup = Setup::new();
    for command in [&["log", "report"][..], &["log", "tail", "--no-follow"]] {
        assert_contains(&setup.portcullis(command).run().exits(2), &["no audit log in"]);
    }
    setup.write("log.jsonl", format!("junk\n{}", lines([json!({"type": "audit.lost"})])));
    assert_contains(
        &setup.portcullis(&["log", "report", "log.jsonl"]).run().exits(0),
        &["line 1 of log.jsonl", "Skipped 1 damaged line", "The log has gaps"],
    );
}

#[test]
fn a_file_that_is_no_log_is_an_error() {
    let setup = Setup::new();
    setup.write("notes.txt", "not an event\n");
    let said = setup.portcullis(&["log", "report", "notes.txt"]).run().exits(2);
    assert_contains(&said, &["holds no event", "line 1 of notes.txt"]);
}

#[test]
fn a_page_replaces_a_page_but_never_a_log() {
    let setup = stored([json!({"type": "policy.loaded"})]);
    let log = setup.read("log.jsonl");
    let slip = setup.portcullis(&["log", "report", "--html", "log.jsonl"]).run().exits(2);
    assert_contains(&slip, &["log report log.jsonl --html"]);
    assert_eq!(setup.read("log.jsonl"), log);
    setup.write("page.html", "<!DOCTYPE html>old");
    printed(&setup, &["report", "log.jsonl", "--html", "page.html"]);
    assert_contains(&setup.read("page.html"), &["Audit report"]);
}
