//! `schemas/admin.openapi.yaml` is true of every route, its role included.

use std::thread::scope;

use super::*;

#[test]
fn every_route_answers_as_it_is_described() {
    let (ca, origin) = (Ca::new(), Origin::http("api.test"));
    let setup = Setup::new().policy(&format!("mode = 'ask'\n{}", origin.rule()));
    let gate = listening(setup, "east", &ca).serve();
    let mut exchanges = Vec::new();
    let mut call = |method: &str, route: &str, id: &str, body: Value| {
        let path = route.replace("{id}", id).replace("{peer}", id);
        let send = |role| {
            let curl =
                Curl::new(&(admin_url(&gate) + &path)).trust(&ca).args(["-X", method, "--cert"]);
            let curl = curl.args([gate.path(&format!("{role}.pem"))]);
            (role, if body.is_null() { curl.send() } else { curl.json(&body).send() })
        };
        let (role, response) =
            ROLES.into_iter().map(send).find(|(_, it)| it.status != 403).unwrap();
        let (status, answer) = (response.status, response.json());
        exchanges.push(json!({"method": method, "route": route, "role": role, "body": body, "status": status, "answer": answer}));
        answer
    };
    let new = json!({"id": "job", "summary": true, "ttl": 600, "budget": 9, "labels": {"tenant": "acme"}});
    let session = Session(call("POST", "/v1/sessions", "", new.clone()));
    call("POST", "/v1/sessions", "", new);
    session.gets(&origin.url("/"), 200);
    session.ask_for_billing().is(403);
    for verb in ["approve", "reject"] {
        scope(|scope| {
            scope.spawn(|| session.curl(&format!("http://{verb}.test/")).send());
            let waiting =
                || call("GET", "/v1/approvals", "", Value::Null)["approvals"].get(0).cloned();
            let id = wait_for("a question", waiting)["id"].take();
            call(
                "POST",
                &format!("/v1/approvals/{{id}}/{verb}"),
                id.as_str().unwrap(),
                json!({"ttl": 60}),
            );
        });
    }
    gate.session(json!({"id": "other"}));
    let (reason, label) = (json!({"reason": "a test"}), json!({"label": "tenant=acme"}));
    for (method, route, id, body) in [
        ("POST", "/v1/sessions/{id}/allow", "job", json!({"host": "more.test", "ttl": 60})),
        ("POST", "/v1/sessions/{id}/extend", "job", json!({"ttl": 60})),
        ("POST", "/v1/sessions/{id}/quarantine", "job", reason.clone()),
        ("GET", "/v1/sessions/{id}", "job", Value::Null),
        ("POST", "/v1/sessions/{id}/release", "job", Value::Null),
        ("POST", "/v1/callers/{peer}/quarantine", "192.0.2.1", reason),
        ("GET", "/v1/callers", "", Value::Null),
        ("POST", "/v1/callers/{peer}/release", "192.0.2.1", Value::Null),
        ("POST", "/v1/labels/quarantine", "", label.clone()),
        ("GET", "/v1/labels", "", Value::Null),
        ("POST", "/v1/labels/release", "", label),
        ("GET", "/v1/sessions", "", Value::Null),
        ("GET", "/v1/sessions/{id}/summary", "job", Value::Null),
        ("GET", "/v1/activity", "", Value::Null),
        ("POST", "/v1/sessions/{id}/finish", "job", Value::Null),
        ("DELETE", "/v1/sessions/{id}", "other", Value::Null),
        ("DELETE", "/v1/sessions/{id}", "other", Value::Null),
    ] {
        call(method, route, id, body);
    }
    gate.write("exchanges.json", json!(exchanges).to_string());
    let description = checkout().join("schemas/admin.openapi.yaml");
    python("openapi.py").arg(&description).arg(gate.path("exchanges.json")).run().exits(0);

    let router = std::fs::read_to_string(checkout().join("mediator/src/admin/mod.rs")).unwrap();
    let routes = router.split(".route(\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    for route in routes.filter(|it| !it.ends_with('/')) {
        assert!(exchanges.iter().any(|it| it["route"] == route), "{route} is not described");
    }
}
