//! One message for any number of events.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::words::summary;
use crate::Event;

const MAX_LINES: usize = 10;

pub(super) fn message(events: &[Event]) -> Value {
    let mut counts = BTreeMap::<_, u64>::new();
    for event in events {
        *counts.entry((Reverse(event.severity), summary(event))).or_default() += event.count;
    }
    let total: u64 = counts.values().sum();
    let mut lines = vec![format!("Portcullis: {total} events")];
    for ((Reverse(severity), summary), count) in counts.iter().take(MAX_LINES) {
        lines.push(format!("{count} x {severity} {summary}"));
    }
    if counts.len() > MAX_LINES {
        lines.push(format!("and {} more", counts.values().skip(MAX_LINES).sum::<u64>()));
    }
    let text = lines.join("\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "mrkdwn": false, "parse": "none", "unfurl_links": false})
}
