//! The sessions and quarantines that are in force. No I/O, and no clock.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use portcullis_api::link::{Entry, Terms, Update};
use portcullis_api::session::{CallerStatus, Quarantined, Session, State};
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_policies::Strikes;
use serde::{Deserialize, Serialize};

use super::disk::Write;
use super::followers::Pending;
use super::session::LiveSession;
use super::{AccessError, Labels, SessionError};

/// Callers with no session that are remembered at once. A sandbox may have many addresses.
const MAX_PEERS: usize = 100_000;

#[derive(Default)]
pub(super) struct Table {
    sessions: BTreeMap<SessionId, LiveSession>,
    addresses: HashMap<IpAddr, SessionId>,
    peers: BTreeMap<Peer, PeerRecord>,
    strikes: HashMap<Principal, Strikes>,
    /// Those whose files are behind what is in force.
    unsaved: BTreeSet<Principal>,
}

/// What blocks, or has blocked, a caller with no session. A stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct PeerRecord {
    quarantined: bool,
    last_quarantine: Option<Quarantined>,
    /// Means nothing while another session holds the address.
    vacated_by: Option<SessionId>,
    /// The last session that ended here in quarantine. Its pod gets no other until a release.
    left_in_quarantine: Option<SessionId>,
}

impl PeerRecord {
    /// Only the last quarantine outlasts a release, so that the tokens from before stay inactive.
    pub(super) fn after_release(&self) -> Option<Self> {
        let last = self.last_quarantine.clone()?;
        Some(Self { last_quarantine: Some(last), ..Self::default() })
    }
}

// Access.
impl Table {
    pub(super) fn new(peers: BTreeMap<Peer, PeerRecord>) -> Self {
        Self { peers, ..Self::default() }
    }

    pub(super) fn check_access(
        &self,
        principal: &Principal,
        now: Timestamp,
    ) -> Result<(), AccessError> {
        match principal {
            Principal::Session(id) => match self.unexpired(id, now) {
                Err(_) => Err(AccessError::Ended),
                Ok(session) if session.record.terms.quarantined => Err(AccessError::Quarantined),
                Ok(_) => Ok(()),
            },
            Principal::Peer(peer) => match self.peers.get(peer) {
                Some(record) if record.quarantined => Err(AccessError::Quarantined),
                _ if self.holder(*peer).is_some() => Err(AccessError::AddressInUse),
                Some(record) if record.vacated_by.is_some() => Err(AccessError::Ended),
                _ => Ok(()),
            },
        }
    }

    /// Also fails if a quarantine began at or after `since`, even one that has been released.
    pub(super) fn check_access_since(
        &self,
        principal: &Principal,
        since: Timestamp,
        now: Timestamp,
    ) -> Result<(), AccessError> {
        self.check_access(principal, now)?;
        match self.last_quarantine(principal) {
            Some(quarantine) if quarantine.since >= since => Err(AccessError::Quarantined),
            _ => Ok(()),
        }
    }

    /// Goes by the time, so that a session is over before anything has come to end it.
    pub(super) fn unexpired(
        &self,
        id: &SessionId,
        now: Timestamp,
    ) -> Result<&LiveSession, SessionError> {
        match self.sessions.get(id) {
            Some(session) if now < session.record.terms.expires_at => Ok(session),
            _ => Err(SessionError::no_session(id)),
        }
    }

    pub(super) fn session_mut(&mut self, id: &SessionId) -> Result<&mut LiveSession, SessionError> {
        self.sessions.get_mut(id).ok_or_else(|| SessionError::no_session(id))
    }

    pub(super) fn session_of(&self, principal: &Principal) -> Option<&LiveSession> {
        self.sessions.get(principal.session()?)
    }

    pub(super) fn labels(&self, principal: &Principal) -> Labels {
        self.session_of(principal).map(|it| it.record.terms.labels.clone()).unwrap_or_default()
    }

    pub(super) fn address_of(&self, principal: &Principal) -> Option<Peer> {
        self.session_of(principal)?.record.terms.address.map(Peer::Address)
    }

    pub(super) fn principal_at(&self, peer: Peer) -> Principal {
        match self.holder(peer) {
            Some(id) => Principal::Session(id.clone()),
            None => Principal::Peer(peer),
        }
    }

    fn holder(&self, peer: Peer) -> Option<&SessionId> {
        match peer {
            Peer::Address(ip) => self.addresses.get(&ip),
            Peer::Uid(_) => None,
        }
    }

    fn last_quarantine(&self, principal: &Principal) -> Option<&Quarantined> {
        match principal {
            Principal::Session(id) => self.sessions.get(id)?.record.last_quarantine.as_ref(),
            Principal::Peer(peer) => self.peers.get(peer)?.last_quarantine.as_ref(),
        }
    }
}

// A session's start and end.
impl Table {
    /// The ids of sessions whose end has been stored are known only to the disk.
    pub(super) fn check_free(
        &self,
        id: &SessionId,
        address: Option<IpAddr>,
    ) -> Result<(), SessionError> {
        let is_ending = self.unsaved.contains(&Principal::Session(id.clone()));
        if is_ending || self.sessions.contains_key(id) {
            return Err(SessionError::id_used(id));
        }
        let Some(peer) = address.map(Peer::Address) else { return Ok(()) };
        if let Some(holder) = self.holder(peer) {
            let why = format!("the session {holder} has the address {peer}");
            return Err(SessionError::Conflict(why));
        }
        if self.is_quarantined(peer) {
            let why = format!("{peer} is in quarantine; release it first");
            return Err(SessionError::Conflict(why));
        }
        Ok(())
    }

    pub(super) fn insert(&mut self, id: SessionId, session: LiveSession) {
        if let Some(ip) = session.record.terms.address {
            self.addresses.insert(ip, id.clone());
        }
        self.sessions.insert(id, session);
    }

    /// Its address is left vacated: it does not fall back to the default policy.
    pub(super) fn remove(&mut self, id: &SessionId) -> Result<LiveSession, SessionError> {
        let session = self.sessions.remove(id).ok_or_else(|| SessionError::no_session(id))?;
        if let Some(ip) = session.record.terms.address {
            self.addresses.remove(&ip);
            let record = self.peers.entry(Peer::Address(ip)).or_default();
            record.vacated_by = Some(id.clone());
            if session.record.terms.quarantined {
                record.left_in_quarantine = Some(id.clone());
            }
            self.mark_unsaved(Principal::Peer(Peer::Address(ip)));
        }
        self.mark_unsaved(Principal::Session(id.clone()));
        Ok(session)
    }

    pub(super) fn expired(&self, now: Timestamp) -> Vec<SessionId> {
        let due = self.sessions.iter().filter(|(_, it)| it.record.terms.expires_at <= now);
        due.map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn time_to_next_expiry(&self, now: Timestamp) -> Option<Duration> {
        let next = self.sessions.values().map(|it| it.record.terms.expires_at).min()?;
        Some(now.duration_until(next).try_into().unwrap_or(Duration::ZERO))
    }

    pub(super) fn with_unreadable_rules(&self) -> Vec<(SessionId, Terms)> {
        let unreadable = self.sessions.iter().filter(|(_, it)| !it.rules.is_readable());
        unreadable.map(|(id, it)| (id.clone(), it.record.terms.clone())).collect()
    }
}

// Quarantines, and the strikes that lead to one.
impl Table {
    /// Says whether the quarantine is new.
    pub(super) fn quarantine(
        &mut self,
        principal: &Principal,
        reason: String,
        now: Timestamp,
    ) -> Result<bool, SessionError> {
        if self.check_access(principal, now) == Err(AccessError::Quarantined) {
            return Ok(false);
        }
        let began = Some(Quarantined { since: now, reason });
        match principal {
            Principal::Session(id) => {
                let record = &mut self.session_mut(id)?.record;
                record.terms.quarantined = true;
                record.last_quarantine = began;
            }
            Principal::Peer(peer) => {
                if self.peers.len() >= MAX_PEERS && !self.peers.contains_key(peer) {
                    let full = anyhow::anyhow!("{MAX_PEERS} callers are on record already");
                    return Err(SessionError::NotMade(full));
                }
                let record = self.peers.entry(*peer).or_default();
                record.quarantined = true;
                record.last_quarantine = began;
            }
        }
        self.clear_strikes(principal);
        self.mark_unsaved(principal.clone());
        Ok(true)
    }

    fn is_quarantined(&self, peer: Peer) -> bool {
        self.peers.get(&peer).is_some_and(|record| record.quarantined)
    }

    pub(super) fn left_in_quarantine(&self, id_prefix: &str) -> Option<Peer> {
        for (peer, record) in &self.peers {
            if let Some(id) = &record.left_in_quarantine
                && id.as_str().starts_with(id_prefix)
            {
                return Some(*peer);
            }
        }
        None
    }

    /// Its record, if a release would change it.
    pub(super) fn blocked_peer(&self, peer: Peer) -> Option<PeerRecord> {
        self.peers.get(&peer).filter(|it| it.quarantined || it.vacated_by.is_some()).cloned()
    }

    /// `seen` is what [`Self::blocked_peer`] gave. A block that has come since is not lifted.
    pub(super) fn release_peer(
        &mut self,
        peer: Peer,
        seen: &PeerRecord,
    ) -> Result<(), SessionError> {
        let is_unchanged = self.peers.get(&peer).is_some_and(|current| {
            current.quarantined == seen.quarantined && current.vacated_by == seen.vacated_by
        });
        if !is_unchanged {
            let why = format!("{peer} was blocked again during its release");
            return Err(SessionError::Conflict(why));
        }
        match seen.after_release() {
            Some(record) => self.peers.insert(peer, record),
            None => self.peers.remove(&peer),
        };
        Ok(())
    }

    /// Returns how many it has had within a minute, or zero if these were not counted.
    pub(super) fn add_strikes(&mut self, principal: &Principal, strikes: u32, now: Instant) -> u32 {
        let is_full = self.strikes.len() >= MAX_PEERS && principal.session().is_none();
        if strikes == 0 || is_full {
            return 0;
        }
        self.strikes.entry(principal.clone()).or_default().add(strikes, now)
    }

    pub(super) fn clear_strikes(&mut self, principal: &Principal) {
        self.strikes.remove(principal);
    }

    pub(super) fn forget_old_strikes(&mut self, now: Instant) {
        self.strikes.retain(|_, strikes| !strikes.is_idle(now));
    }
}

// What the disk, the proxies and the operator are given.
impl Table {
    pub(super) fn mark_unsaved(&mut self, principal: Principal) {
        self.unsaved.insert(principal);
    }

    /// Peers first, so that no crash leaves an address with neither its session nor its block.
    pub(super) fn take_unsaved(&mut self) -> Option<(Principal, Write)> {
        let principal = self.unsaved.pop_last()?;
        let write = match &principal {
            Principal::Session(id) => match self.sessions.get(id) {
                Some(session) => Write::Session(id.clone(), Box::new(session.record.clone())),
                None => Write::Ended(id.clone()),
            },
            Principal::Peer(peer) => Write::Peer(*peer, self.peers.get(peer).cloned()),
        };
        Some((principal, write))
    }

    pub(super) fn update(&self, pending: Pending) -> Update {
        let whole = pending == Pending::Everything;
        let principals = match pending {
            Pending::Changes(changed) => changed,
            Pending::Everything => {
                let sessions = self.sessions.keys().cloned().map(Principal::Session);
                sessions.chain(self.peers.keys().copied().map(Principal::Peer)).collect()
            }
        };
        // Peers first: an address is blocked before its session ends.
        let entries = principals.into_iter().rev().map(|it| (it.clone(), self.entry(&it)));
        Update { whole, entries: entries.collect() }
    }

    fn entry(&self, principal: &Principal) -> Entry {
        match principal {
            Principal::Session(id) => match self.sessions.get(id) {
                Some(session) => Entry::Session(Box::new(session.record.terms.clone())),
                None => Entry::Clear,
            },
            Principal::Peer(peer) => match self.peers.get(peer) {
                Some(record) if record.quarantined => Entry::Quarantined,
                Some(record) if record.vacated_by.is_some() => Entry::Vacated,
                _ => Entry::Clear,
            },
        }
    }

    /// The oldest first.
    pub(super) fn list(&self, now: Timestamp) -> Vec<Session> {
        let mut all: Vec<_> = self.sessions.iter().map(|(id, it)| it.view(id, now)).collect();
        all.sort_by_key(|session| session.created_at);
        all
    }

    pub(super) fn blocked_callers(&self, now: Timestamp) -> Vec<CallerStatus> {
        let known = self.peers.keys().map(|&peer| self.caller_status(peer, now));
        known.filter(|caller| caller.state != State::Active).collect()
    }

    pub(super) fn caller_status(&self, peer: Peer, now: Timestamp) -> CallerStatus {
        let principal = self.blocked_principal_at(peer);
        let (state, quarantine) = match self.check_access(&principal, now) {
            Ok(()) => (State::Active, None),
            Err(AccessError::Quarantined) => (State::Quarantined, self.last_quarantine(&principal)),
            Err(_) => (State::Vacated, None),
        };
        let vacated_by = self.peers.get(&peer).and_then(|record| record.vacated_by.as_ref());
        let session = self.holder(peer).or(vacated_by).cloned();
        CallerStatus { caller: peer, state, session, quarantine: quarantine.cloned() }
    }

    /// As [`Self::principal_at`], unless the address itself is in quarantine from before.
    pub(super) fn blocked_principal_at(&self, peer: Peer) -> Principal {
        if self.is_quarantined(peer) { Principal::Peer(peer) } else { self.principal_at(peer) }
    }
}
