//! What is in force. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use portcullis_api::link::{Entry, Terms};
use portcullis_api::session::Quarantined;
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_config::SessionRules;
use portcullis_policies::Strikes;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::recent::Lately;
use super::{Error, SessionKeys};

pub(crate) type Labels = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Table {
    pub(super) sessions: BTreeMap<SessionId, Live>,
    pub(super) addresses: HashMap<IpAddr, SessionId>,
    pub(super) marks: BTreeMap<Peer, Mark>,
    pub(super) strikes: HashMap<Principal, Strikes>,
    /// Those whose files are behind what is in force.
    pub(super) unsaved: BTreeSet<Principal>,
}

pub(super) struct Live {
    pub(super) record: Record,
    pub(super) rules: SessionRules,
    pub(super) keys: Arc<SessionKeys>,
    pub(super) lately: Lately,
    /// Dropping it closes the session's socket.
    _open: oneshot::Sender<()>,
}

/// A session, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) terms: Terms,
    pub(super) created_at: Timestamp,
    /// Kept after a release, so that the tokens from before stay inactive.
    pub(super) last_quarantine: Option<Quarantined>,
}

/// What stands against a caller with no session, as it is stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) quarantined: bool,
    pub(super) last_quarantine: Option<Quarantined>,
    /// Means nothing while another session holds the address.
    pub(super) vacated_by: Option<SessionId>,
    /// The last session that ended here in quarantine. Its pod gets no other until a release.
    pub(super) left_in_quarantine: Option<SessionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Barred {
    #[error("this caller is in quarantine")]
    Quarantined,
    #[error("this caller's session has ended")]
    Ended,
    #[error("this address belongs to a session")]
    Held,
    #[error("only the proxy may use this socket")]
    NotProxy,
}

impl Live {
    pub(super) fn new(
        record: Record,
        rules: SessionRules,
        keys: SessionKeys,
        open: oneshot::Sender<()>,
    ) -> Self {
        Self { record, rules, keys: Arc::new(keys), lately: Lately::default(), _open: open }
    }
}

impl Table {
    pub(super) fn insert(&mut self, id: SessionId, live: Live) {
        self.addresses.extend(live.record.terms.address.map(|ip| (ip, id.clone())));
        self.sessions.insert(id, live);
    }

    pub(super) fn standing(&self, principal: &Principal, now: Timestamp) -> Result<(), Barred> {
        match principal {
            Principal::Session(id) => match self.live(id, now) {
                Err(_) => Err(Barred::Ended),
                Ok(live) if live.record.terms.quarantined => Err(Barred::Quarantined),
                Ok(_) => Ok(()),
            },
            Principal::Peer(peer) => match self.marks.get(peer) {
                Some(mark) if mark.quarantined => Err(Barred::Quarantined),
                _ if self.holder(*peer).is_some() => Err(Barred::Held),
                Some(mark) if mark.vacated_by.is_some() => Err(Barred::Ended),
                _ => Ok(()),
            },
        }
    }

    /// Goes by the clock, so that a session is over before anything has come to end it.
    pub(super) fn live(&self, id: &SessionId, now: Timestamp) -> Result<&Live, Error> {
        let live = self.sessions.get(id).filter(|live| now < live.record.terms.expires_at);
        live.ok_or_else(|| Error::no_session(id))
    }

    pub(super) fn holder(&self, peer: Peer) -> Option<&SessionId> {
        match peer {
            Peer::Address(ip) => self.addresses.get(&ip),
            Peer::Uid(_) => None,
        }
    }

    pub(super) fn record(&self, principal: &Principal) -> Option<&Record> {
        self.sessions.get(principal.session()?).map(|live| &live.record)
    }

    pub(super) fn labels(&self, principal: &Principal) -> Labels {
        self.record(principal).map(|record| record.terms.labels.clone()).unwrap_or_default()
    }

    pub(super) fn last_quarantine(&self, principal: &Principal) -> Option<&Quarantined> {
        match principal {
            Principal::Session(_) => self.record(principal)?.last_quarantine.as_ref(),
            Principal::Peer(peer) => self.marks.get(peer)?.last_quarantine.as_ref(),
        }
    }

    pub(super) fn principals(&self) -> impl Iterator<Item = Principal> {
        let sessions = self.sessions.keys().cloned().map(Principal::Session);
        sessions.chain(self.marks.keys().copied().map(Principal::Peer))
    }

    pub(super) fn entry(&self, principal: &Principal) -> Entry {
        match principal {
            Principal::Session(_) => (self.record(principal))
                .map_or(Entry::Clear, |record| Entry::Session(Box::new(record.terms.clone()))),
            Principal::Peer(peer) => match self.marks.get(peer) {
                Some(mark) if mark.quarantined => Entry::Quarantined,
                Some(mark) if mark.vacated_by.is_some() => Entry::Vacated,
                _ => Entry::Clear,
            },
        }
    }
}
