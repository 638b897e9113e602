//! The summaries of sessions that have ended, until their creators collect them.

use std::collections::VecDeque;

use jiff::Timestamp;
use portcullis_api::SessionId;
use portcullis_api::link::Tally;
use portcullis_api::session::Quarantined;
use portcullis_api::summary::Summary;
use tokio::sync::watch;

use super::Labels;
use super::session::LiveSession;

const MAX_UNCOLLECTED: usize = 256;

pub(crate) struct Summaries {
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
    pub(super) fn new(started_at: Timestamp) -> Self {
        Self { ended: watch::Sender::default(), started_at }
    }

    pub(super) fn begin(&self, id: &SessionId, session: &LiveSession) {
        let record = &session.record;
        let mut summary = Summary {
            refused_credentials: session.recent.credentials.clone(),
            quarantine: session.quarantine(),
            ..Summary::default()
        };
        summary.traffic.more_refused = session.recent.dropped_credentials;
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

    /// Adds the proxy's part.
    pub(crate) fn add_tally(&self, Tally { session, since, mut traffic }: Tally) {
        let counted_since = since.max(self.started_at);
        self.change(&session, |ended| {
            traffic.more_refused =
                traffic.more_refused.saturating_add(ended.summary.traffic.more_refused);
            ended.summary.traffic = traffic;
            ended.summary.complete = counted_since <= ended.created_at;
            ended.has_traffic = true;
        });
    }

    /// Returns the session's labels, if it has a summary that had no quarantine.
    pub(super) fn add_quarantine(&self, id: &SessionId, quarantine: Quarantined) -> Option<Labels> {
        let mut labels = None;
        self.change(id, |ended| {
            if ended.summary.quarantine.is_none() {
                ended.summary.quarantine = Some(quarantine);
                labels = Some(ended.labels.clone());
            }
        });
        labels
    }

    /// Returns at once if there is no such summary.
    pub(super) async fn wait_for_traffic(&self, id: &SessionId) {
        let is_ready = |all: &VecDeque<Ended>| all.iter().all(|it| it.id != *id || it.has_traffic);
        let _ = self.ended.subscribe().wait_for(is_ready).await;
    }

    pub(super) fn take(&self, id: &SessionId) -> Option<Summary> {
        let mut taken = None;
        self.ended.send_modify(|all| {
            if let Some(index) = all.iter().position(|it| it.id == *id) {
                taken = all.remove(index);
            }
        });
        Some(taken?.summary)
    }

    fn change(&self, id: &SessionId, change: impl FnOnce(&mut Ended)) {
        self.ended.send_modify(|all| {
            if let Some(ended) = all.iter_mut().find(|it| it.id == *id) {
                change(ended);
            }
        });
    }
}
