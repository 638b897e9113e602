//! On generated policies, the index finds what trying every rule finds, and the lints tell the truth.

#![allow(clippy::unwrap_used)]

use portcullis_files::Source;
use portcullis_policies::{Policy, Reason, Target};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use regex::bytes::Regex;

const LABELS: &[&str] = &["a", "b", "ab", "a-b", "b1"];
const PIECES: &[&str] = &[
    "a",
    "B",
    "ab",
    r"\.",
    r"\.a",
    ".",
    ".*",
    ".+",
    "[ab]",
    "[^.]+",
    r"\d",
    "-?",
    "(a|b1)",
    r"(\w+\.)*",
    "(ab)?",
    "|",
    r"\b",
    "a{1,2}",
];
const PORTS: &[(&str, &[u16])] = &[("[443]", &[443]), ("[22, 80]", &[22, 80]), ("'any'", ANY)];
const ANY: &[u16] = &[22, 80, 443];

#[derive(Clone, Debug)]
struct Rule {
    deny: bool,
    key: String,
    matcher: Regex,
    ports: Option<(&'static str, &'static [u16])>,
}

fn name() -> impl Strategy<Value = String> {
    vec(select(LABELS), 1..4).prop_map(|labels| labels.join("."))
}

fn rule() -> impl Strategy<Value = Rule> {
    let hosts = prop_oneof![
        1 => name().prop_map(|it| (format!("host = '{it}'"), regex::escape(&it))),
        1 => name().prop_map(|it| (format!("host = '*.{it}'"), format!(r".+\.{}", regex::escape(&it)))),
        3 => vec(select(PIECES), 1..5).prop_map(|it| (format!("host_regex = '{}'", it.concat()), it.concat())),
    ];
    let parts = (prop::bool::weighted(0.25), hosts, prop::option::of(select(PORTS)));
    parts.prop_map(|(deny, (key, regex), ports)| {
        let matcher = Regex::new(&format!("(?i-u)^(?:{regex})$")).unwrap();
        // A deny that can match no host does not load.
        let deny = deny && Policy::parse(&Source::new("p", &format!("[[deny]]\n{key}"))).is_ok();
        Rule { deny, key, matcher, ports }
    })
}

/// Rule `n` has its host on line `3n + 2`.
fn source(rules: &[Rule]) -> Source {
    let tables = rules.iter().map(|rule| {
        let ports = rule.ports.map(|(ports, _)| format!("ports = {ports}")).unwrap_or_default();
        format!("[[{}]]\n{}\n{ports}\n", if rule.deny { "deny" } else { "allow" }, rule.key)
    });
    Source::new("p", &tables.collect::<String>())
}

/// The reason, if it is a denial, and the line of the deciding rule.
fn naive(rules: &[Rule], host: &str, port: u16) -> (Option<Reason>, Option<usize>) {
    let first = |deny: bool, on_any_port: bool| {
        let found = rules.iter().position(|rule| {
            let ports = rule.ports.map_or(if deny { ANY } else { &[80, 443] }, |(_, ports)| ports);
            rule.deny == deny
                && rule.matcher.is_match(host.as_bytes())
                && (on_any_port || ports.contains(&port))
        });
        found.map(|position| 3 * position + 2)
    };
    match (first(true, false), first(false, false), first(false, true)) {
        (line @ Some(_), ..) => (Some(Reason::HostDenied), line),
        (_, line @ Some(_), _) => (None, line),
        (.., line @ Some(_)) => (Some(Reason::PortNotAllowed), line),
        _ => (Some(Reason::HostNotAllowed), None),
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_index_decides_as_trying_every_rule_does(
        rules in vec(rule(), 0..16),
        asked in vec((name(), select(ANY)), 60),
    ) {
        let policy = Policy::parse(&source(&rules)).unwrap();
        for (host, port) in asked {
            let verdict = match policy.decide(&Target::parse(&host, Some(port)).unwrap()) {
                Ok(permit) => (None, permit.rule().map(|rule| rule.location().line)),
                Err(denial) => (Some(denial.reason), denial.rule.map(|rule| rule.location().line)),
            };
            prop_assert_eq!(verdict, naive(&rules, &host, port), "{}:{}", host, port);
        }
    }

    #[test]
    fn removing_every_rule_called_pointless_changes_no_verdict(
        rules in vec(rule(), 2..8),
        asked in vec((name(), select(ANY)), 100),
    ) {
        let source = source(&rules);
        let mut warnings = Policy::parse(&source).unwrap().lint(&source);
        warnings.retain(|warning| warning.message.starts_with("this rule"));
        let is_kept = |n: &usize| warnings.iter().all(|it| it.line != Some(3 * *n as u32 + 2));
        let kept: Vec<_> = (0..rules.len()).filter(is_kept).map(|n| rules[n].clone()).collect();
        for (host, port) in asked {
            let allows = |rules| naive(rules, &host, port).0.is_none();
            prop_assert_eq!(allows(&kept), allows(&rules), "{}:{}", host, port);
        }
    }
}
