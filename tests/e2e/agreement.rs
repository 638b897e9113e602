//! On generated policies and names, `explain`, the running proxy and a naive matcher agree.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};

use fastrand::Rng;

use crate::harness::*;

const POLICIES: u64 = 12;
const NAMES: usize = 25;

type Matcher = Box<dyn Fn(&str) -> bool>;

struct Rule {
    deny: bool,
    key: String,
    /// What `key` means, said with no regex and no code of the product.
    matches: Matcher,
    ports: Ports,
    opens_loopback: bool,
}

enum Ports {
    Default,
    Any,
    One(u16),
}

#[test]
fn explain_the_proxy_and_a_naive_matcher_agree() {
    let origins = [Origin::http("a.test"), Origin::http("a.test")];
    let ports = [origins[0].port(), origins[1].port()];
    let mut seen = BTreeSet::new();
    for seed in 0..POLICIES {
        let rng = &mut Rng::with_seed(seed);
        let rules: Vec<_> = (0..rng.usize(3..12)).map(|_| Rule::generate(rng, ports)).collect();
        let policy: String = rules.iter().map(Rule::table).collect();
        let setup = Setup::new().config("dns.hosts = { '*.test' = ['127.0.0.1'] }");
        let gate = setup.policy(&policy).proxy();
        for _ in 0..NAMES {
            let host = name(rng);
            let port = ports[rng.usize(..2)];
            let authority = format!("{}:{port}", respell(rng, &host));
            let case = format!("seed {seed}, {authority}, under\n{policy}");
            let (reason, line) = naive(&rules, &host, port);
            seen.insert(reason);

            let explain = gate.portcullis(&["explain", "--json", &authority]).run();
            explain.exits(reason.is_some().into());
            let explained = explain.json();
            assert_eq!(explained["reason"].as_str(), reason, "{case}");
            let rule = explained["rule"].as_str().and_then(|rule| rule.rsplit(':').next());
            assert_eq!(rule.map(|line| line.parse().unwrap()), line, "{case}");

            for head in [connect(&mut gate.dial(), &authority), get(&gate, &authority)] {
                let status = if reason.is_some() { "HTTP/1.1 403 " } else { "HTTP/1.1 200 " };
                let agrees = head.starts_with(status) && reason.is_none_or(|it| head.contains(it));
                assert!(agrees, "expected {reason:?}, got {head}\n{case}");
            }
        }
    }
    assert_eq!(seen.len(), 5, "the seeds must reach every verdict, not only {seen:?}");
}

/// The reason, if it is a denial, and the line of the deciding rule.
fn naive(rules: &[Rule], host: &str, port: u16) -> (Option<&'static str>, Option<usize>) {
    let first = |test: &dyn Fn(&Rule) -> bool| {
        rules.iter().position(|rule| (rule.matches)(host) && test(rule)).map(|at| 4 * at + 2)
    };
    let allows = |rule: &Rule| !rule.deny && rule.has_port(port);
    if let line @ Some(_) = first(&|rule| rule.deny && rule.has_port(port)) {
        (Some("host_denied"), line)
    } else if let line @ Some(_) = first(&allows) {
        let closed = first(&|rule| allows(rule) && rule.opens_loopback).is_none();
        (closed.then_some("address_not_allowed"), line)
    } else if let line @ Some(_) = first(&|rule| !rule.deny) {
        (Some("port_not_allowed"), line)
    } else {
        (Some("host_not_allowed"), None)
    }
}

impl Rule {
    fn generate(rng: &mut Rng, ports: [u16; 2]) -> Self {
        let a = name(rng);
        let b = name(rng);
        let x = a.replace('.', r"\.");
        let y = b.replace('.', r"\.");
        let regex = |text: String| format!("host_regex = '{text}'");
        let (key, matches): (_, Matcher) = match rng.u8(..8) {
            0 => (format!("host = '{}'", respell(rng, &a)), Box::new(move |it| it == a)),
            1 => (format!("host = '*.{a}'"), Box::new(move |it| it.ends_with(&format!(".{a}")))),
            2 => (regex(x.to_uppercase()), Box::new(move |it| it == a)),
            3 => (regex(format!("^{x}|{y}$")), Box::new(move |it| it == a || it == b)),
            4 => (regex(format!(".*{x}")), Box::new(move |it| it.ends_with(&a))),
            5 => (regex(r"[^.]+\.test".into()), Box::new(|it| it.matches('.').count() == 1)),
            6 => (regex(format!("{}.*", &a[..1])), Box::new(move |it| it.starts_with(&a[..1]))),
            _ => {
                let key = regex(a.clone());
                let fits = |(ours, theirs)| ours == b'.' || ours == theirs;
                (
                    key,
                    Box::new(move |it| it.len() == a.len() && a.bytes().zip(it.bytes()).all(fits)),
                )
            }
        };
        let ports = match rng.usize(..5) {
            at @ 0..2 => Ports::One(ports[at]),
            2 => Ports::Default,
            _ => Ports::Any,
        };
        Self { deny: rng.u8(..4) == 0, key, matches, ports, opens_loopback: rng.u8(..4) > 0 }
    }

    fn has_port(&self, port: u16) -> bool {
        match self.ports {
            Ports::Default => self.deny || port == 80 || port == 443,
            Ports::Any => true,
            Ports::One(one) => one == port,
        }
    }

    /// Always four lines, with the host on the second.
    fn table(&self) -> String {
        let ports = match self.ports {
            Ports::Default => String::new(),
            Ports::Any => "ports = 'any'".into(),
            Ports::One(port) => format!("ports = [{port}]"),
        };
        let (kind, addresses) = match (self.deny, self.opens_loopback) {
            (true, _) => ("deny", ""),
            (false, true) => ("allow", "addresses = ['127.0.0.0/8']"),
            (false, false) => ("allow", ""),
        };
        format!("[[{kind}]]\n{}\n{ports}\n{addresses}\n", self.key)
    }
}

/// From so few labels that names and rules often meet, and often nearly do.
fn name(rng: &mut Rng) -> String {
    let labels = (0..rng.usize(1..3)).map(|_| ["a.", "b.", "ab.", "a-b."][rng.usize(..4)]);
    labels.chain(["test"]).collect()
}

fn respell(rng: &mut Rng, name: &str) -> String {
    match rng.u8(..4) {
        0 => name.to_uppercase(),
        1 => format!("{name}."),
        _ => name.to_owned(),
    }
}

/// The head of the answer to a plain request, with the name sent just as it is spelled.
fn get(gate: &Gate, authority: &str) -> String {
    let mut proxy = gate.dial();
    let request = format!("GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n");
    proxy.write_all(request.as_bytes()).unwrap();
    let lines = BufReader::new(proxy).lines().map(Result::unwrap);
    lines.take_while(|line| !line.is_empty()).map(|line| line + "\n").collect()
}
