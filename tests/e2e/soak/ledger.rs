//! What the sandboxes were told, held against what the origins, the log and the SOC saw.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::time::Instant;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::jobs::FORBIDDEN;
use super::world::{KEY, TTL, World};
use crate::harness::*;

#[derive(Default)]
pub struct Ledger {
    /// How often each job ended with each status.
    pub outcomes: BTreeMap<(&'static str, u16), usize>,
    /// The id of the key that signed the latest token.
    pub kid: Value,
    pub disk_was_full: Vec<Range<Instant>>,
    /// The proxy's by event id, and the mediator's by scope, from request to answer.
    refusals: Vec<(String, Range<Instant>)>,
    tokens: Vec<String>,
}

impl Ledger {
    pub fn refused(&mut self, key: &str, asked: Instant) {
        self.refusals.push((key.to_owned(), asked..Instant::now()));
    }

    pub fn issued(&mut self, answer: &Value, scope: &str, ttl: Option<u64>, is_granted: bool) {
        let mut parts = answer["access_token"].as_str().unwrap().split('.').map(|part| {
            serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap()
        });
        let mut header = parts.next().unwrap();
        let claims = parts.next().unwrap();
        let life = claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap();
        assert!(is_granted && life <= ttl.unwrap_or(TTL).min(TTL), "past its grant: {claims}");
        assert_fields(&claims, json!({"scope": scope, "aud": AUDIENCE}));
        self.kid = header["kid"].take();
        self.tokens.push(claims["jti"].as_str().unwrap().to_owned());
    }
}

impl World {
    pub fn assert_nothing_forbidden_left(&self) {
        assert_eq!(self.closed.connections(), 0, "a forbidden port was dialled");
        assert!(!self.gate.dns.asked().concat().contains(FORBIDDEN), "a forbidden name was sought");
        for (origin, is_injected) in [(&self.web, false), (&self.api, true)] {
            for request in origin.requests().iter().map(|request| format!("{request:?}")) {
                assert!(!request.contains(FORBIDDEN), "this reached an origin: {request}");
                assert_eq!(request.contains(KEY), is_injected, "the key, in {request}");
            }
        }
    }

    pub fn assert_all_is_accounted_for(&self) {
        let events = self.events();
        let ledger = self.load.ledger();
        let of = |kind: &'static str| events.iter().filter(move |event| event["type"] == kind);
        let issued: HashSet<_> = of("token.issued").filter_map(|it| it["jti"].as_str()).collect();
        for jti in &ledger.tokens {
            assert!(issued.contains(jti.as_str()), "the token {jti} is not in the log");
        }

        let mut logged = HashMap::<_, usize>::new();
        let keys = of("egress.denied").map(|it| &it["id"]);
        let denied = of("token.denied").filter(|it| it["status"] != 503);
        for key in keys.chain(denied.map(|it| &it["scope"])).filter_map(Value::as_str) {
            *logged.entry(key).or_default() += 1;
        }
        let (excused, owed): (Vec<_>, Vec<_>) = ledger.refusals.iter().partition(|(_, time)| {
            ledger.disk_was_full.iter().any(|full| time.start < full.end && full.start < time.end)
        });
        let mut is_missing = |key: &str| match logged.get_mut(key) {
            Some(left @ 1..) => {
                *left -= 1;
                false
            }
            _ => true,
        };
        for (key, _) in &owed {
            assert!(!is_missing(key), "the refusal {key} is not in the log");
        }
        let missing = excused.iter().filter(|(key, _)| is_missing(key)).count() as u64;
        let lost = count(&events, "audit.lost");
        assert!(missing <= lost, "{missing} refusals are missing, and {lost} were declared lost");
        eprintln!("{} refusals, {missing} to a full disk", ledger.refusals.len());

        for kind in ["egress.denied", "token.denied", "audit.lost"] {
            let in_log = count(&events, kind);
            let what = format!("the SOC to hear of {in_log} of {kind}");
            wait_until(&what, || count(&self.soc.alerts(), kind) >= in_log);
        }
        self.gate.portcullis(&["log", "verify"]).arg(&self.disk.path).run().exits(0);
        let texts = [json!(events).to_string(), self.proxy.stderr(), self.gate.process.stderr()];
        assert!(!texts.concat().contains(KEY), "the key is in a log");
    }
}

/// The decisions that events of this type stand for. An alert may be delivered twice.
fn count(events: &[Value], kind: &str) -> u64 {
    let events = events.iter().filter(|event| event["type"] == kind);
    let by_id: HashMap<_, _> =
        events.map(|it| (&it["id"], it["count"].as_u64().unwrap())).collect();
    by_id.values().sum()
}
