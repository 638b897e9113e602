//! The Prometheus rules and the Grafana dashboard in `deploy/`.

use std::fs;

use super::*;

fn deployed(file: &str) -> String {
    fs::read_to_string(checkout().join("deploy").join(file)).unwrap()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&deployed("grafana/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|it| it["expr"].as_str().unwrap().replace("$__rate_interval", "5m")).collect()
}

#[test]
fn promtool_passes_the_rules_and_parses_the_dashboards_queries() {
    let tests = checkout().join("deploy/prometheus/rules.test.yml");
    unpacked("usr/bin/promtool").args(["test", "rules"]).arg(tests).run().exits(0);

    let queries = dashboard_queries().into_iter().enumerate();
    let rules =
        Vec::from_iter(queries.map(|(n, it)| json!({"record": format!("q{n}"), "expr": it})));
    let setup = Setup::new();
    setup.write("queries.yml", json!({"groups": [{"name": "all", "rules": rules}]}).to_string());
    unpacked("usr/bin/promtool")
        .args(["check", "rules"])
        .arg(setup.path("queries.yml"))
        .run()
        .exits(0);
}

#[test]
fn every_query_names_a_metric_that_is_exported() {
    let soc = Soc::start();
    let vault = Vault::start();
    let gate = vault.ready_gate(TOKEN_FILE).alerts_to(&soc).serve();
    gate.token();
    gate.ask(json!({"credential": "payroll"})).is(400);
    let exported = ["proxy", "mediator"].map(|it| gate.fetch(it, "/metrics").is(200).body).concat();

    let rules = deployed("prometheus/rules.yml");
    // Prometheus itself makes `up`.
    let rules = rules.split("- alert:").skip(1).filter(|rule| !rule.contains("expr: up{"));
    for query in rules.map(String::from).chain(dashboard_queries()) {
        let words = query.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names = Vec::from_iter(words.filter(|word| word.starts_with("portcullis_")));
        assert!(!names.is_empty(), "{query}");
        for name in names {
            assert!(exported.contains(&format!("# TYPE {name} ")), "{name} is not exported");
        }
    }
}
