//! What one session has reached and been refused, for `top` and for the summary at its end.

use std::collections::HashMap;

use jiff::Timestamp;
use portcullis_api::session::RefusedHost;
use portcullis_api::summary::{AllowedHost, MAX_LISTED, Traffic};
use portcullis_events::{Event, Severity};
use portcullis_inspect::Usage;
use portcullis_policies::{Reason, Target};

/// The length of each list in a view of all sessions, and for a session that wants no summary.
pub(crate) const MAX_SHOWN: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Tally {
    pub(super) is_for_summary: bool,
    allowed: HashMap<Target, AllowedHost>,
    refused: HashMap<(String, Option<u16>, Reason), RefusedHost>,
    /// The counts. Its lists are filled at the end.
    totals: Traffic,
}

/// One exchange that has ended.
pub(super) struct Exchange<'a> {
    pub(super) target: &'a Target,
    pub(super) unlisted: Option<Reason>,
    pub(super) sent: u64,
    pub(super) received: u64,
}

impl Tally {
    pub(super) fn new(is_for_summary: bool) -> Self {
        Self { is_for_summary, ..Self::default() }
    }

    fn max_listed(&self) -> usize {
        if self.is_for_summary { MAX_LISTED } else { MAX_SHOWN }
    }

    /// It allocates only for a host's first exchange.
    pub(super) fn allowed(&mut self, Exchange { target, unlisted, sent, received }: Exchange<'_>) {
        self.totals.bytes_sent += sent;
        self.totals.bytes_received += received;
        if let Some(known) = self.allowed.get_mut(target) {
            known.count += 1;
            known.bytes_sent += sent;
            known.bytes_received += received;
            known.unlisted = known.unlisted.or(unlisted);
        } else if self.allowed.len() < self.max_listed() {
            let first = AllowedHost {
                host: target.host.to_string(),
                port: target.port,
                count: 1,
                bytes_sent: sent,
                bytes_received: received,
                unlisted,
                first_at: Timestamp::now(),
            };
            self.allowed.insert(target.clone(), first);
        } else {
            self.totals.more_allowed += 1;
        }
    }

    pub(super) fn spent(&mut self, usage: Usage) {
        self.totals.input_tokens = self.totals.input_tokens.saturating_add(usage.input);
        self.totals.output_tokens = self.totals.output_tokens.saturating_add(usage.output);
    }

    pub(super) fn redacted(&mut self, secrets: usize) {
        self.totals.redacted += secrets as u64;
    }

    pub(super) fn refused(&mut self, denial: &Event) {
        let Some(reason) = denial.reason else { return };
        let key = denial.host.as_deref().map(|host| (Event::untrusted(host), denial.port, reason));
        let fits =
            |key: &_| self.refused.len() < self.max_listed() || self.refused.contains_key(key);
        let Some(key) = key.filter(fits) else {
            self.totals.more_refused += 1;
            return;
        };
        let last_at = denial.timestamp;
        let refused = self.refused.entry(key).or_insert_with_key(|(host, port, _)| RefusedHost {
            host: host.clone(),
            port: *port,
            reason,
            count: 0,
            last_at,
            expected: denial.severity == Severity::Low,
        });
        refused.count += 1;
        refused.last_at = last_at;
    }

    /// For a live view: the hosts with the most bytes, and the latest refusals.
    pub(super) fn into_busiest(self, max_hosts: usize) -> Traffic {
        let mut traffic = self.into_traffic();
        let Traffic { allowed_hosts, refused_hosts, more_allowed, more_refused, .. } = &mut traffic;
        allowed_hosts.sort_by_key(|it| std::cmp::Reverse(it.bytes_sent + it.bytes_received));
        let rest = allowed_hosts.drain(max_hosts.min(allowed_hosts.len())..);
        *more_allowed += rest.map(|it| it.count).sum::<u64>();
        let rest = refused_hosts.drain(max_hosts.min(refused_hosts.len())..);
        *more_refused += rest.map(|it| it.count).sum::<u64>();
        traffic
    }

    /// The allowed hosts in the order of their first use, and the refused ones with the latest first.
    pub(super) fn into_traffic(self) -> Traffic {
        let mut allowed_hosts = Vec::from_iter(self.allowed.into_values());
        allowed_hosts.sort_by_key(|it| it.first_at);
        let mut refused_hosts = Vec::from_iter(self.refused.into_values());
        refused_hosts.sort_by_key(|it| std::cmp::Reverse(it.last_at));
        Traffic { allowed_hosts, refused_hosts, ..self.totals }
    }
}

#[cfg(test)]
mod tests {
    use portcullis_events::{Kind, Severity};

    use super::*;

    #[test]
    fn what_does_not_fit_the_lists_is_counted() {
        let mut tally = Tally::new(true);
        for number in (0..MAX_LISTED + 7).chain([0]) {
            let host = format!("n{number}.test");
            let target = Target::parse(&host, Some(443)).unwrap();
            tally.allowed(Exchange { target: &target, unlisted: None, sent: 1, received: 2 });
            tally.refused(&Event {
                host: Some(host),
                reason: Some(Reason::HostNotAllowed),
                ..Event::new(Kind::EgressDenied, Severity::High)
            });
        }
        let traffic = tally.into_traffic();
        assert_eq!([traffic.allowed_hosts.len(), traffic.refused_hosts.len()], [MAX_LISTED; 2]);
        assert_eq!([traffic.more_allowed, traffic.more_refused], [7, 7]);
        assert_eq!([traffic.bytes_sent, traffic.bytes_received], [1008, 2016]);
        let repeated = traffic.refused_hosts.iter().find(|it| it.host == "n0.test");
        assert_eq!(repeated.unwrap().count, 2);
    }
}
