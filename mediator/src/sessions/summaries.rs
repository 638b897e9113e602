//! The summaries of sessions that have ended, until their creators collect them.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use portcullis_api::SessionId;
use portcullis_api::link::{Quarantine, Tally};
use portcullis_api::session::Quarantined;
use portcullis_api::summary::Summary;
use portcullis_events::{Event, Kind, Severity};
use tokio::sync::watch;

use super::table::Live;
use super::{Error, Labels, Sessions};

const MAX_UNCOLLECTED: usize = 256;

pub(super) struct Summaries {
    /// The oldest first.
    ended: watch::Sender<VecDeque<Ended>>,
    started_at: Timestamp,
}

struct Ended {
    id: SessionId,
    labels: Labels,
    created_at: Timestamp,
    summary: Summary,
    has_traffic: bool,
}

impl Summaries {
    pub(super) fn new() -> Self {
        Self { ended: watch::Sender::default(), started_at: Timestamp::now() }
    }

    pub(super) fn begin(&self, id: &SessionId, live: &Live) {
        let record = &live.record;
        let mut summary = Summary {
            refused_credentials: live.lately.credentials.clone(),
            quarantine: record.last_quarantine.clone().filter(|_| record.terms.quarantined),
            ..Summary::default()
        };
        summary.traffic.more_refused = live.lately.dropped_credentials;
        let ended = Ended {
            id: id.clone(),
            labels: record.terms.labels.clone(),
            created_at: record.created_at,
            summary,
            has_traffic: false,
        };
        self.ended.send_modify(|all| {
            if all.len() >= MAX_UNCOLLECTED {
                all.pop_front();
            }
            all.push_back(ended);
        });
    }

    fn change(&self, id: &SessionId, change: impl FnOnce(&mut Ended)) {
        self.ended.send_modify(|all| {
            if let Some(ended) = all.iter_mut().find(|it| it.id == *id) {
                change(ended);
            }
        });
    }
}

impl Sessions {
    pub(crate) fn add_tally(&self, Tally { session, since, mut traffic }: Tally) {
        let since = since.max(self.summaries.started_at);
        self.summaries.change(&session, |ended| {
            traffic.more_refused =
                traffic.more_refused.saturating_add(ended.summary.traffic.more_refused);
            ended.summary.traffic = traffic;
            ended.summary.complete = since <= ended.created_at;
            ended.has_traffic = true;
        });
    }

    /// For one that the proxy began just before the session ended. The SOC hears of it all the same.
    pub(crate) fn quarantine_after_end(&self, quarantine: &Quarantine) {
        let Some(id) = quarantine.principal.session() else { return };
        let why = Event::untrusted(&quarantine.why);
        let mut labels = None;
        self.summaries.change(id, |ended| {
            if ended.summary.quarantine.is_none() {
                let began = Quarantined { since: Timestamp::now(), reason: why.clone() };
                ended.summary.quarantine = Some(began);
                labels = Some(ended.labels.clone());
            }
        });
        if let Some(labels) = labels.filter(|_| !quarantine.alerted) {
            self.record(&Event {
                reason: Some(quarantine.reason),
                session: Some(id.to_string()),
                caller: Some(quarantine.caller.to_string()),
                labels,
                detail: Some(why),
                ..Event::new(Kind::SessionQuarantined, Severity::Critical)
            });
        }
    }

    /// Waits for the proxy's part, which it sends once it has cut the session's last connection.
    pub(crate) async fn take_summary(
        &self,
        id: &SessionId,
        patience: Duration,
    ) -> Result<Summary, Error> {
        let mut ended = self.summaries.ended.subscribe();
        let is_ready = |all: &VecDeque<Ended>| all.iter().all(|it| it.id != *id || it.has_traffic);
        if self.followers.is_expected() {
            let _ = tokio::time::timeout(patience, ended.wait_for(is_ready)).await;
        }
        let mut taken = None;
        self.summaries.ended.send_modify(|all| {
            taken = all.iter().position(|it| it.id == *id).and_then(|index| all.remove(index));
        });
        let none = || Error::NotFound(format!("there is no summary of a session {id}"));
        taken.map(|ended| ended.summary).ok_or_else(none)
    }
}
