//! Heartbeats take each chain's head to the SOC, and `log verify` holds the log to it.

use std::fs;

use super::deny;
use crate::harness::*;

const EVIDENCE: &str = "state/audit/proxy/evidence-00000000000000000000.jsonl";

#[test]
fn a_head_that_the_soc_kept_exposes_a_changed_cut_or_rewritten_log() {
    let soc = Soc::start();
    let origin = Origin::http("allowed.test");
    let sink = format!("[[alerts]]\nurl = '{}'\nmin_severity = 'critical'", soc.url("/"));
    let setup = Setup::new().policy(&origin.rule()).config("audit.heartbeat = '1s'");
    let mut gate = setup.config(&sink).proxy();
    deny(&gate, ["attacker.example".to_owned()]);
    gate.get(&origin.url("/")).is(200);
    let heads: Vec<String> = wait_for("a head of each log", || {
        let heads = soc.alerts().pop()?["heads"].take();
        heads.get(1).is_some().then(|| serde_json::from_value(heads).unwrap())
    });
    assert!(soc.alerts().iter().all(|alert| alert["type"] == "service.heartbeat"));
    let heads = heads.join(",");
    let verify = |gate: &Gate| gate.portcullis(&["log", "verify", "--head", &heads]).run();
    assert_contains(&verify(&gate).exits(0), &["proxy/traffic: intact, 1 record;", "vouches"]);
    gate.stop();

    let log = gate.read(EVIDENCE);
    let line = log.lines().position(|line| line.contains("attacker")).unwrap() + 1;
    gate.write(EVIDENCE, log.replace("attacker", "friendly"));
    let named = [&format!("record {line} was changed"), &format!("{EVIDENCE}:{line}")[..]];
    assert_contains(&verify(&gate).exits(1), &named);
    let report = gate.portcullis(&["log", "verify", "--json"]).run().json();
    assert_fields(&report, json!({"intact": false}));
    assert_fields(&report["logs"][0]["finding"], json!({"problem": "changed", "record": line}));

    gate.write(EVIDENCE, log.split_inclusive('\n').next().unwrap());
    assert_contains(&verify(&gate).exits(1), &["proxy/evidence: the log was cut off"]);
    gate.restart();
    deny(&gate, vec!["other.example".to_owned(); log.lines().count()]);
    gate.stop();
    gate.portcullis(&["log", "verify"]).run().exits(0);
    assert_contains(&verify(&gate).exits(1), &["proxy/evidence: the log was rewritten"]);

    fs::remove_dir_all(gate.path("state/audit/proxy")).unwrap();
    assert_contains(&verify(&gate).exits(1), &["proxy/traffic: the log was cut off"]);
    assert_contains(&gate.portcullis(&["log", "verify"]).run().exits(2), &["no audit log"]);
}

#[test]
fn a_bad_head_or_interval_is_explained() {
    let setup = Setup::new();
    let refusal = setup.portcullis(&["log", "verify", "--head", "abc"]).run().exits(2);
    assert_contains(&refusal, &["heartbeat's `heads`"]);
    let setup = setup.config("audit.heartbeat = '10ms'");
    assert_contains(&setup.portcullis(&["proxy"]).run().exits(2), &["heartbeat", "\"1s\" or more"]);
}
