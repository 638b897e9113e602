//! Alerts on standard error, for the person who is watching.

use std::fmt::Write as _;

use crate::{Event, Severity, stderr};

pub(crate) fn show(event: &Event) {
    if event.severity >= Severity::Medium {
        stderr::write(line(event).as_bytes());
    }
}

fn line(event: &Event) -> String {
    let mut line = format!("{:.0} ALERT {} {}", event.timestamp, event.severity, event.kind);
    let mut add = |label: &str, text: Option<&str>| {
        if let Some(text) = text {
            let _ = write!(line, "{label}{}", Event::untrusted(text));
        }
    };
    add(" ", event.reason.map(|reason| reason.to_string()).as_deref());
    add(" ", event.method.as_deref());
    add(" ", event.host.as_deref());
    add(":", event.host.as_ref().and(event.port).map(|port| port.to_string()).as_deref());
    add(" credential=", event.credential.as_deref());
    add(" scope=", event.scope.as_deref());
    add(" caller=", event.caller.as_deref());
    add(" session=", event.session.as_deref());
    add(" count=", (event.count > 1).then(|| event.count.to_string()).as_deref());
    add(" - ", event.detail.as_deref());
    line + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;

    #[test]
    fn hostile_text_stays_on_one_plain_line() {
        let event = Event {
            timestamp: "2026-01-02T03:04:05.678Z".parse().unwrap(),
            host: Some("a\n\x1b[2Jb".into()),
            port: Some(443),
            count: 3,
            ..Event::new(Kind::EgressDenied, Severity::High)
        };
        assert_eq!(
            line(&event),
            "2026-01-02T03:04:05Z ALERT high egress.denied a??[2Jb:443 count=3\n"
        );
    }
}
