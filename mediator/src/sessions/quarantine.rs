//! The kill switch, the count of denials that throws it, and the way back.

use std::time::Instant;

use jiff::Timestamp;
use portcullis_api::session::Quarantined;
use portcullis_api::{Peer, Principal};
use portcullis_events::{Event, Kind, Severity};
use portcullis_policies::Reason;

use super::disk::Write;
use super::table::Mark;
use super::{Barred, Error, Sessions};

/// Callers with no session that are remembered at once. A sandbox may have many addresses.
const MAX_PEERS: usize = 100_000;

pub(crate) struct Cause {
    pub(crate) reason: Reason,
    pub(crate) why: String,
    pub(crate) caller: Option<Peer>,
    /// The proxy has raised the alert already.
    pub(crate) alerted: bool,
}

impl Sessions {
    /// In force at once, and nothing if it is already. [`Self::save`] stores it.
    pub(crate) fn quarantine(&self, principal: &Principal, cause: Cause) -> Result<(), Error> {
        let mut table = self.table.lock();
        let now = Timestamp::now();
        if table.standing(principal, now) == Err(Barred::Quarantined) {
            return Ok(());
        }
        let why = Event::untrusted(&cause.why);
        let began = Some(Quarantined { since: now, reason: why.clone() });
        let caller = match principal {
            Principal::Session(id) => {
                let live = table.sessions.get_mut(id).ok_or_else(|| Error::no_session(id))?;
                live.record.terms.quarantined = true;
                live.record.last_quarantine = began;
                cause.caller.or(live.record.terms.address.map(Peer::Address))
            }
            Principal::Peer(peer) => {
                if table.marks.len() >= MAX_PEERS && !table.marks.contains_key(peer) {
                    let full = anyhow::anyhow!("{MAX_PEERS} callers are on record already");
                    return Err(Error::NotMade(full));
                }
                let mark = table.marks.entry(*peer).or_default();
                mark.quarantined = true;
                mark.last_quarantine = began;
                Some(*peer)
            }
        };
        table.strikes.remove(principal);
        self.narrowed(&mut table, principal.clone());
        let labels = table.labels(principal);
        drop(table);

        (self.revoke)(principal);
        if !cause.alerted {
            self.record(&Event {
                reason: Some(cause.reason),
                session: principal.session().map(ToString::to_string),
                caller: caller.map(String::from),
                labels,
                detail: Some(why),
                ..Event::new(Kind::SessionQuarantined, Severity::Critical)
            });
        }
        Ok(())
    }

    /// Counts denials from either service toward the policy's `after_denials`.
    pub(crate) fn strike(
        &self,
        principal: &Principal,
        strikes: u32,
        reason: Reason,
        caller: Option<Peer>,
    ) {
        let policies = self.context.snapshot();
        let policy = self.standing(principal, &policies).policy;
        let Some(limit) = policy.ok().and_then(|it| it.quarantine().after_denials) else { return };
        let mut table = self.table.lock();
        if strikes == 0 || (table.strikes.len() >= MAX_PEERS && principal.session().is_none()) {
            return;
        }
        let count =
            table.strikes.entry(principal.clone()).or_default().add(strikes, Instant::now());
        drop(table);
        if count >= limit.get() {
            let why =
                format!("{limit} denials within a minute, at the proxy and the mediator together");
            if let Err(error) =
                self.quarantine(principal, Cause { reason, why, caller, alerted: false })
            {
                tracing::warn!("cannot quarantine {principal}: {error}");
            }
        }
    }

    /// Lifts a quarantine, and frees a vacated address.
    pub(crate) async fn release(&self, principal: &Principal) -> Result<(), Error> {
        let released = match principal {
            Principal::Session(id) => {
                let is_held =
                    self.table.lock().live(id, Timestamp::now())?.record.terms.quarantined;
                if is_held {
                    self.amend(id, |terms| terms.quarantined = false).await?;
                }
                is_held
            }
            Principal::Peer(peer) => self.release_peer(*peer).await?,
        };
        let mut table = self.table.lock();
        table.strikes.remove(principal);
        let labels = table.labels(principal);
        drop(table);
        if released {
            self.record(&Event {
                session: principal.session().map(ToString::to_string),
                caller: principal.session().is_none().then(|| principal.to_string()),
                labels,
                detail: Some("released by the operator".to_owned()),
                ..Event::new(Kind::SessionReleased, Severity::Info)
            });
        }
        Ok(())
    }

    /// Whom an operator means by an address: the session that holds it, unless the address itself is in
    /// quarantine from before.
    pub(crate) fn meant_by(&self, peer: Peer, to_release: bool) -> Principal {
        let table = self.table.lock();
        let is_itself = to_release && table.marks.get(&peer).is_some_and(|mark| mark.quarantined);
        let holder = table.holder(peer).filter(|_| !is_itself);
        holder.cloned().map_or(Principal::Peer(peer), Principal::Session)
    }

    /// The address, not released since, at which a session whose id starts so ended in quarantine.
    pub(crate) fn left_in_quarantine(&self, id_prefix: &str) -> Option<Peer> {
        self.expire();
        let table = self.table.lock();
        table.marks.iter().find_map(|(peer, mark)| {
            mark.left_in_quarantine.as_ref()?.as_str().starts_with(id_prefix).then_some(*peer)
        })
    }

    async fn release_peer(&self, peer: Peer) -> Result<bool, Error> {
        let disk = self.disk.lock().await;
        let old = self.table.lock().marks.get(&peer).cloned();
        let Some(old) = old.filter(|it| it.quarantined || it.vacated_by.is_some()) else {
            return Ok(false);
        };
        let new =
            old.last_quarantine.map(|it| Mark { last_quarantine: Some(it), ..Mark::default() });
        disk.write_first(Write::Mark(peer, new.clone())).await?;

        let mut table = self.table.lock();
        let now = table.marks.get(&peer).map(|it| (it.quarantined, &it.vacated_by));
        if now != Some((old.quarantined, &old.vacated_by)) {
            return Err(Error::Conflict(format!("{peer} was barred anew during its release")));
        }
        match new {
            Some(mark) => table.marks.insert(peer, mark),
            None => table.marks.remove(&peer),
        };
        self.followers.tell(&Principal::Peer(peer));
        Ok(true)
    }
}
