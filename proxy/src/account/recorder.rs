//! One caller's way into the audit log: its share of the traffic log, and its session's totals.

use parking_lot::Mutex;
use portcullis_events::{Event, Kind, Severity, Totals};
use tokio::time::Instant;
use uuid::Uuid;

use super::log_share::{LogShare, lines_in_share};
use super::{Accounting, Owner};

#[derive(Default)]
pub(super) struct Recorder(Mutex<Unwritten>);

#[derive(Default)]
struct Unwritten {
    share: LogShare,
    totals: Totals,
}

impl Recorder {
    /// Records an event, and gives the id under which the log will have it.
    pub(super) fn record(&self, accounting: &Accounting, event: &Event) -> Uuid {
        let folded = {
            let mut unwritten = self.0.lock();
            unwritten.totals.add_exchange(event);
            if event.is_evidence() { None } else { unwritten.share.fold(event, share(accounting)) }
        };
        let Some(folded) = folded else {
            accounting.record(event);
            return event.id;
        };
        if folded.is_alert_due {
            accounting.record(&folding_alert(event));
        }
        folded.id
    }

    /// Counts a refusal or a failure toward the totals, however it is recorded.
    pub(super) fn count_refusal(&self, event: &Event) {
        let totals = &mut self.0.lock().totals;
        match event.kind {
            Kind::EgressDenied => totals.refused += event.count,
            _ => totals.failed += event.count,
        }
    }

    pub(super) fn sweep(&self, accounting: &Accounting, now: Instant) {
        let share_of_log = &mut self.0.lock().share;
        share_of_log.refill(share(accounting), now);
        if share_of_log.is_due(now) {
            share_of_log.take_folded().iter().for_each(|event| accounting.record(event));
        }
    }

    /// Records all that is still only counted, once a session has ended or the proxy stops.
    pub(super) fn finish(&self, accounting: &Accounting, owner: &Owner) {
        let mut unwritten = self.0.lock();
        let folded = unwritten.share.take_folded();
        let totals = std::mem::take(&mut unwritten.totals);
        drop(unwritten);
        folded.iter().for_each(|event| accounting.record(event));
        if let Owner::Session { id, labels } = owner
            && totals != Totals::default()
        {
            accounting.record(&Event {
                session: Some(id.to_string()),
                labels: labels.clone(),
                detail: Some(totals.to_string()),
                totals: Some(totals),
                ..Event::new(Kind::SessionTotals, Severity::Info)
            });
        }
    }

    /// Whether forgetting it would lose nothing. A session that has ended needs no share.
    pub(super) fn is_idle(&self, owner: &Owner) -> bool {
        let Unwritten { share, totals } = &*self.0.lock();
        match owner {
            Owner::Session { .. } => !share.has_folded() && *totals == Totals::default(),
            _ => !share.has_folded() && share.is_whole(),
        }
    }
}

fn share(accounting: &Accounting) -> u64 {
    lines_in_share(accounting.rules.load().limits.audit_log_size.0)
}

fn folding_alert(first: &Event) -> Event {
    let detail = "this caller has used its share of the limit audit_log_size, so its traffic is \
        now recorded as counts for each host";
    Event {
        session: first.session.clone(),
        caller: first.caller.clone(),
        user: first.user.clone(),
        labels: first.labels.clone(),
        detail: Some(detail.to_owned()),
        ..Event::new(Kind::AuditFolded, Severity::Medium)
    }
}
