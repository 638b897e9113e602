//! Splunk, Slack and PagerDuty cannot run here, so a stand-in records what they would get.

use super::*;

fn body_with(soc: &Soc, text: &str) -> Value {
    wait_for(text, || soc.alerts().into_iter().find(|body| body.to_string().contains(text)))
}

#[test]
fn splunk_gets_the_event_with_its_token_and_its_time_in_seconds() {
    let soc = Soc::start();
    let gate = sink("splunk", &soc.url(""), "token_file = 'token'").serve();
    misbehave(&gate);
    let body = body_with(&soc, "egress.denied");
    let logged = gate.event(json!({"type": "egress.denied"}));
    let time: jiff::Timestamp = logged["timestamp"].as_str().unwrap().parse().unwrap();
    assert_eq!(body["time"].as_f64().unwrap() as i64, time.as_second());
    assert_fields(&body["event"], logged);
    assert_eq!(body["event"]["labels"]["team/name"], "red");
    assert_eq!(body["event"]["owasp_llm"]["id"], "LLM06:2025");
    let request = &soc.requests()[0];
    assert_eq!(request.uri().path(), "/services/collector/event");
    assert_eq!(request.headers()["authorization"], "Splunk s3cret");
}

#[test]
fn slack_gets_no_link_and_no_mention() {
    let soc = Soc::start();
    let gate = sink("slack", &soc.url("/hook"), "").serve();
    misbehave(&gate);
    let denied = body_with(&soc, "egress.denied").to_string();
    assert_contains(&denied, &["job7: attacker[.]example:443", "T1071.001", "team/name=red"]);
    let message = body_with(&soc, "!channel");
    assert_eq!(message["mrkdwn"], false);
    for live in ["<", ">", "://", "@here", ".example"] {
        assert!(!message["text"].as_str().unwrap().contains(live), "{message}");
    }
}

#[test]
fn pagerduty_gets_one_incident_however_many_names_are_tried() {
    let soc = Soc::start();
    soc.answer(202);
    let gate = sink("pagerduty", &soc.url(""), "token_file = 'token'").proxy();
    let [first, second] = ["first", "second"].map(|name| {
        gate.get(&format!("https://{name}.example/")).is(403);
        body_with(&soc, &format!("{name}[.]example"))
    });
    assert_fields(&first, json!({"routing_key": "s3cret", "event_action": "trigger"}));
    assert_fields(&first["payload"], json!({"severity": "error", "class": "egress.denied"}));
    assert_eq!(first["dedup_key"].as_str().unwrap(), second["dedup_key"]);
    assert!(!first.to_string().contains("first.example"));
    assert_eq!(soc.requests()[0].uri().path(), "/v2/enqueue");
    assert!(!soc.requests()[0].headers().contains_key("authorization"));
}
