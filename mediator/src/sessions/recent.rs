//! What a session was refused of late, for an operator to approve. The audit log has all of it.

use jiff::Timestamp;
use portcullis_api::link::Refused;
use portcullis_api::session::{RefusedCredential, RefusedHost};
use portcullis_api::summary::MAX_LISTED;
use portcullis_api::{Principal, TokenRequest};
use portcullis_events::Event;
use portcullis_policies::Reason;

use super::Sessions;
use super::table::Live;

pub(super) const KEPT: usize = 32;

/// The latest first.
#[derive(Default)]
pub(super) struct Lately {
    pub(super) hosts: Vec<RefusedHost>,
    pub(super) credentials: Vec<RefusedCredential>,
    /// The refusals that have left `credentials` for want of room.
    pub(super) dropped_credentials: u64,
}

impl Sessions {
    pub(crate) fn refused_hosts(&self, principal: &Principal, refused: &[Refused]) {
        self.lately(principal, |live| {
            let hosts = &mut live.lately.hosts;
            for &Refused { ref host, port, reason, count } in refused.iter().take(KEPT) {
                let host = Event::untrusted(host);
                let old = take(hosts, |it| (&it.host, it.port, it.reason) == (&host, port, reason));
                let count = count.saturating_add(old.map_or(0, |old| old.count));
                hosts.insert(
                    0,
                    RefusedHost { host, port, reason, count, last_at: Timestamp::now() },
                );
                hosts.truncate(KEPT);
            }
        });
    }

    pub(crate) fn refused_credential(
        &self,
        principal: &Principal,
        asked: &TokenRequest,
        reason: Reason,
    ) {
        self.lately(principal, |live| {
            let credentials = &mut live.lately.credentials;
            let credential = Event::untrusted(&asked.credential);
            let scope = asked.scope.as_deref().map(Event::untrusted);
            let old = take(credentials, |it| {
                (&it.credential, &it.scope, it.reason) == (&credential, &scope, reason)
            });
            let count = old.map_or(0, |old| old.count) + 1;
            let last_at = Timestamp::now();
            credentials.insert(0, RefusedCredential { credential, scope, reason, count, last_at });
            if credentials.len() > if live.record.terms.summary { MAX_LISTED } else { KEPT } {
                live.lately.dropped_credentials += credentials.pop().map_or(0, |it| it.count);
            }
        });
    }

    fn lately(&self, principal: &Principal, change: impl FnOnce(&mut Live)) {
        let mut table = self.table.lock();
        if let Some(live) = principal.session().and_then(|id| table.sessions.get_mut(id)) {
            change(live);
        }
    }
}

/// Takes out the same refusal from before.
fn take<T>(list: &mut Vec<T>, is_same: impl Fn(&T) -> bool) -> Option<T> {
    list.iter().position(is_same).map(|index| list.remove(index))
}
