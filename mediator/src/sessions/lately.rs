//! What a session was refused of late, for an operator to approve. The audit log has all of it.

use jiff::Timestamp;
use portcullis_api::link::Refused;
use portcullis_api::session::{RefusedCredential, RefusedHost};
use portcullis_api::{Principal, TokenRequest};
use portcullis_events::Event;
use portcullis_policies::Reason;

use super::Sessions;

const KEPT: usize = 32;

/// The latest first.
#[derive(Default)]
pub(super) struct Lately {
    pub(super) hosts: Vec<RefusedHost>,
    pub(super) credentials: Vec<RefusedCredential>,
}

impl Sessions {
    pub(crate) fn refused_hosts(&self, principal: &Principal, refused: &[Refused]) {
        self.lately(principal, |Lately { hosts, .. }| {
            for &Refused { ref host, port, reason, count } in refused.iter().take(KEPT) {
                let host = Event::untrusted(host);
                let old =
                    make_room(hosts, |it| (&it.host, it.port, it.reason) == (&host, port, reason));
                let count = count.saturating_add(old.map_or(0, |old| old.count));
                hosts.insert(
                    0,
                    RefusedHost { host, port, reason, count, last_at: Timestamp::now() },
                );
            }
        });
    }

    pub(crate) fn refused_credential(
        &self,
        principal: &Principal,
        asked: &TokenRequest,
        reason: Reason,
    ) {
        self.lately(principal, |Lately { credentials, .. }| {
            let credential = Event::untrusted(&asked.credential);
            let scope = asked.scope.as_deref().map(Event::untrusted);
            let old = make_room(credentials, |it| {
                (&it.credential, &it.scope, it.reason) == (&credential, &scope, reason)
            });
            let (count, last_at) = (old.map_or(0, |old| old.count) + 1, Timestamp::now());
            credentials.insert(0, RefusedCredential { credential, scope, reason, count, last_at });
        });
    }

    fn lately(&self, principal: &Principal, change: impl FnOnce(&mut Lately)) {
        let mut table = self.table.lock();
        if let Some(live) = principal.session().and_then(|id| table.sessions.get_mut(id)) {
            change(&mut live.lately);
        }
    }
}

/// Takes out the same refusal from before, or else the oldest of a full list.
fn make_room<T>(list: &mut Vec<T>, is_same: impl Fn(&T) -> bool) -> Option<T> {
    let same = list.iter().position(is_same).map(|index| list.remove(index));
    list.truncate(KEPT - 1);
    same
}
