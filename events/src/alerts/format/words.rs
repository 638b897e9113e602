//! An event in one line, for a person.

use std::fmt::Write;

use crate::Event;

/// Leaves room for a count within PagerDuty's 1,024 characters.
const MAX_SUMMARY: usize = 900;

/// Such as `egress.denied attacker.example:443 (host_not_allowed) by sess_42`.
pub(super) fn summary(event: &Event) -> String {
    let mut line = event.kind.to_string();
    let mut add = |before: &str, text: Option<&str>, after: &str| {
        if let Some(text) = text {
            let _ = write!(line, "{before}{}{after}", Event::untrusted(text));
        }
    };
    add(" ", event.host.as_deref(), "");
    add(":", event.host.as_ref().and(event.port).map(|port| port.to_string()).as_deref(), "");
    add(" ", event.credential.as_deref(), "");
    add(" (", event.reason.map(|reason| reason.to_string()).as_deref(), ")");
    add(" by ", event.session.as_deref().or(event.caller.as_deref()), "");
    add(": ", event.detail.as_deref(), "");
    // All of it is ASCII, so any length is a character's boundary.
    line.truncate(MAX_SUMMARY);
    line
}
