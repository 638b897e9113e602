//! A session's end, on request or by the clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use portcullis_api::session::{Session, State};
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_events::Kind;

use super::table::{Record, Table};
use super::{Error, Sessions, folder};

/// Under a session's shortest life, so that no new deadline is slept through.
const LOOK: Duration = Duration::from_millis(500);

impl Sessions {
    /// In force at once. [`Self::save`] stores it.
    pub(crate) fn end(&self, id: &SessionId) -> Result<Session, Error> {
        self.end_because(id, "ended by the operator")
    }

    pub(crate) fn end_because(&self, id: &SessionId, why: &str) -> Result<Session, Error> {
        self.expire();
        let (last, record) = {
            let mut table = self.table.lock();
            (table.sessions.get(id).map(|live| live.view(id)), self.take_out(&mut table, id))
        };
        let (last, record) = last.zip(record).ok_or_else(|| Error::no_session(id))?;
        self.clear_up(id, &record, why);
        Ok(Session { state: State::Ended, ..last })
    }

    pub(super) fn expire(&self) {
        let now = Timestamp::now();
        let mut table = self.table.lock();
        let due = table.sessions.iter().filter(|(_, live)| live.record.terms.expires_at <= now);
        let due: Vec<_> = due.map(|(id, _)| id.clone()).collect();
        let ended: Vec<_> = due.iter().map(|id| self.take_out(&mut table, id)).collect();
        drop(table);
        for (id, record) in due.iter().zip(ended.iter().flatten()) {
            self.clear_up(id, record, "expired");
        }
    }

    pub(super) async fn keep_time(self: Arc<Self>) {
        while self.context.shutdown.until(tokio::time::sleep(self.time_to_next())).await.is_some() {
            self.expire();
            let now = Instant::now();
            self.table.lock().strikes.retain(|_, strikes| !strikes.is_idle(now));
        }
    }

    fn time_to_next(&self) -> Duration {
        let next = self.table.lock().sessions.values().map(|it| it.record.terms.expires_at).min();
        let wait = next.map(|next| Timestamp::now().duration_until(next));
        wait.map_or(LOOK, |wait| wait.try_into().unwrap_or_default()).min(LOOK)
    }

    fn take_out(&self, table: &mut Table, id: &SessionId) -> Option<Record> {
        let live = table.sessions.remove(id)?;
        if live.record.terms.summary {
            self.summaries.begin(id, &live);
        }
        let record = live.record;
        if let Some(ip) = record.terms.address {
            table.addresses.remove(&ip);
            let mark = table.marks.entry(Peer::Address(ip)).or_default();
            mark.vacated_by = Some(id.clone());
            if record.terms.quarantined {
                mark.left_in_quarantine = Some(id.clone());
            }
            self.narrowed(table, Principal::Peer(Peer::Address(ip)));
        }
        self.narrowed(table, Principal::Session(id.clone()));
        self.live.dec();
        Some(record)
    }

    /// Has a change that is already in force told to the proxies, and stored.
    pub(super) fn narrowed(&self, table: &mut Table, principal: Principal) {
        self.followers.tell(&principal);
        table.unsaved.insert(principal);
        self.unsaved.notify_one();
    }

    fn clear_up(&self, id: &SessionId, record: &Record, why: &str) {
        (self.revoke)(&Principal::Session(id.clone()));
        self.announce(Kind::SessionEnded, id, record, why.to_owned());
        folder::remove(&record.terms);
    }
}
