//! Who is calling, and so which policy and which limits apply.
//!
//! A caller is a session by the socket that it came through, else by its address, else by its password.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::HeaderMap;
use http::header::PROXY_AUTHORIZATION;
use parking_lot::Mutex;
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_config::Policies;
use portcullis_policies::Network;

use crate::account::password::Login;
use crate::account::record::Recorder;
use crate::refusal::Refusal;
use crate::upstream::resolver::Guard;

pub(crate) use crate::account::registry::Known;
pub(crate) use crate::account::state::{Account, Holder, Place, Standing};

/// Those who knock at the TLS listener share this many accounts until they have given a password.
const VISITOR_ACCOUNTS: usize = 64;

/// A peer, and the account that it acts on.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) peer: Peer,
    pub(crate) account: Arc<Account>,
}

/// The kind of listener that a connection came through.
#[derive(Clone)]
pub(crate) enum Door {
    Shared,
    /// Open to the world, so only a session gets through it.
    Tls,
    Session(SessionId),
}

pub(crate) struct Callers {
    /// One account for all who are not in `clients`, so that their number costs nothing.
    strangers: Arc<Account>,
    visitors: Vec<Arc<Account>>,
    spread: RandomState,
    pub(crate) known: Mutex<Known>,
}

impl Callers {
    pub(crate) fn new(
        policies: Arc<Policies>,
        recorder: Arc<Recorder>,
        guard: Arc<Guard>,
    ) -> std::io::Result<Self> {
        let nobody = |standing| Account::new(recorder.clone(), Holder::Nobody, standing);
        Ok(Self {
            strangers: nobody(Standing::Stranger),
            visitors: (0..VISITOR_ACCOUNTS).map(|_| nobody(Standing::Anonymous)).collect(),
            spread: RandomState::new(),
            known: Mutex::new(Known::new(policies, recorder, guard)?),
        })
    }

    /// Who a new connection is from. It stays theirs, even if its address passes to another session.
    pub(crate) fn identify(&self, door: &Door, peer: Peer) -> Caller {
        let mut known = self.known.lock();
        let account = match (door, peer) {
            (Door::Session(id), _) => known.session(id),
            (Door::Shared, _) if !known.admits(peer) => None,
            (Door::Shared, _) => known.session_at(peer).or_else(|| Some(known.peer(peer, None))),
            (Door::Tls, Peer::Address(ip)) if known.admits_over_tls(ip) => {
                known.session_at(peer).or_else(|| Some(self.visitor(ip)))
            }
            (Door::Tls, _) => None,
        };
        Caller { peer, account: account.unwrap_or_else(|| self.strangers.clone()) }
    }

    /// Who a request on that connection is from, if it has a password that makes it another's.
    pub(crate) fn authenticate(
        &self,
        connected: &Caller,
        headers: &HeaderMap,
    ) -> Result<Option<Caller>, Refusal> {
        let Some(header) = headers.get(PROXY_AUTHORIZATION) else { return Ok(None) };
        let holder = &connected.account.holder;
        if matches!(holder, Holder::Session { .. })
            || Arc::ptr_eq(&connected.account, &self.strangers)
        {
            return Ok(None);
        }
        let mut known = self.known.lock();
        if !known.has_passwords() {
            return Ok(None);
        }
        let (peer, login) = (connected.peer, Login::parse(header).ok_or(Refusal::WrongPassword)?);
        let account = match known.session_of(&login) {
            Some(session) => session,
            None if matches!(holder, Holder::Peer { .. }) && known.users.accept(&login) => {
                known.peer(peer, Some(login))
            }
            None => return Err(Refusal::WrongPassword),
        };
        Ok(Some(Caller { peer, account }))
    }

    fn visitor(&self, ip: IpAddr) -> Arc<Account> {
        // One IPv6 host has a whole /64 to choose from.
        let network = match ip {
            IpAddr::V4(ip) => ip.to_bits().into(),
            IpAddr::V6(ip) => ip.to_bits() >> 64,
        };
        self.visitors[self.spread.hash_one(network) as usize % VISITOR_ACCOUNTS].clone()
    }

    /// Does what is due in every account, and forgets those that have nothing to remember.
    pub(crate) fn sweep(&self, now: Instant) {
        self.accounts().iter().for_each(|account| account.sweep(now));
        self.known.lock().forget_idle(now);
    }

    /// Records all that is still open, as the process ends.
    pub(crate) fn close(&self) {
        self.accounts().iter().for_each(|account| account.close());
    }

    fn accounts(&self) -> Vec<Arc<Account>> {
        self.known
            .lock()
            .accounts()
            .chain(&self.visitors)
            .chain([&self.strangers])
            .cloned()
            .collect()
    }
}

impl Caller {
    pub(crate) fn principal(&self) -> Option<Principal> {
        self.account.holder.principal()
    }
}

pub(crate) fn lists(networks: &[Network], ip: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(ip))
}
