//! Who is calling, and so which policy and which limits apply.
//!
//! A caller is a session by the socket that it came through, else by its address, else by its password.
//! One with no session is its address, or on this host its user.
//!
//! Finding the user of a TCP connection takes system calls. So a plain tunnel from localhost stays on that
//! address's account for as long as it cannot matter whose it is.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use portcullis_api::{Peer, SessionId};
use portcullis_config::Snapshot;
use tokio::time::Instant;

use super::registry::Registry;
use super::{Access, Account, Accounting, Caller, LocalPeer, Login, Owner, Users};
use crate::refusal::Refusal;

/// Clients of the TLS listener share this many accounts until they have given a password.
const UNAUTHENTICATED_ACCOUNTS: usize = 64;

/// The kind of listener that a connection came through.
#[derive(Clone)]
pub(crate) enum ListenerKind {
    Shared,
    /// Open to the world, so only a session gets through it.
    Tls,
    Session(SessionId),
}

pub(crate) struct Callers {
    /// One account for all who are not in `clients`, so that their number costs nothing.
    unlisted: Arc<Account>,
    unknown_user: Arc<Account>,
    unauthenticated: Vec<Arc<Account>>,
    hasher: RandomState,
    pub(crate) registry: Mutex<Registry>,
}

impl Callers {
    /// `has_sessions` is false for a proxy that follows no mediator.
    pub(crate) fn new(
        accounting: Arc<Accounting>,
        snapshot: Arc<Snapshot>,
        users: Users,
        has_sessions: bool,
    ) -> Self {
        let nobody = |access| Arc::new(Account::new(accounting.clone(), Owner::Nobody, access));
        Self {
            unlisted: nobody(Access::UnlistedClient),
            unknown_user: nobody(Access::UnknownUser),
            unauthenticated: (0..UNAUTHENTICATED_ACCOUNTS)
                .map(|_| nobody(Access::Unauthenticated))
                .collect(),
            hasher: RandomState::new(),
            registry: Mutex::new(Registry::new(accounting, snapshot, users, has_sessions)),
        }
    }

    /// Who a new connection is from. It stays theirs, even if its address passes to another session.
    pub(crate) fn identify(&self, listener: &ListenerKind, peer: Peer) -> Caller {
        let mut registry = self.registry.lock();
        let account = match (listener, peer) {
            (ListenerKind::Session(id), _) => registry.session(id),
            (ListenerKind::Shared, _) if !registry.is_listed(peer) => None,
            (ListenerKind::Shared, _) => {
                registry.session_at(peer).or_else(|| Some(registry.peer(peer, None)))
            }
            (ListenerKind::Tls, Peer::Address(ip)) if registry.is_listed_for_tls(ip) => {
                registry.session_at(peer).or_else(|| Some(self.unauthenticated_account(ip)))
            }
            (ListenerKind::Tls, _) => None,
        };
        Caller::new(peer, account.unwrap_or_else(|| self.unlisted.clone()), None)
    }

    /// The same for a connection from this host, whose user is looked up now if even a bad request
    /// has to count against them.
    pub(crate) fn identify_local(
        &self,
        listener: &ListenerKind,
        local: LocalPeer,
        is_connected: impl FnOnce() -> bool,
    ) -> Caller {
        let local = Arc::new(local);
        let by_address = self.identify(listener, Peer::Address(local.address()));
        let caller = Caller { local: Some(local.clone()), ..by_address };
        if local.is_localhost() && !self.registry.lock().quarantines_by_default() {
            return caller;
        }
        match caller.account.owner {
            Owner::Peer { .. } => self.by_user(&local, is_connected),
            Owner::Session { .. } | Owner::Nobody => caller,
        }
    }

    /// Whose a request from this host is, if not `caller`'s. For a session, it notes the user.
    pub(crate) fn identify_user(
        &self,
        caller: &Caller,
        is_plain_tunnel: bool,
        is_connected: impl FnOnce() -> bool,
    ) -> Option<Caller> {
        let local = caller.local.as_ref()?;
        match &caller.account.owner {
            Owner::Session { id, .. } => {
                if !is_plain_tunnel || !self.registry.lock().knows_a_user_of(id) {
                    let uid = local.user(is_connected)?;
                    self.registry.lock().add_user(id, uid);
                }
                None
            }
            Owner::Peer { peer, .. } => {
                let is_anyones = is_plain_tunnel
                    && peer.is_loopback()
                    && local.is_localhost()
                    && self.registry.lock().blocked_users.is_empty();
                (!is_anyones).then(|| self.by_user(local, is_connected))
            }
            Owner::Nobody => None,
        }
    }

    /// For a flow that has just been authorized. A quarantine that began meanwhile may have missed it.
    pub(crate) fn recheck(&self, caller: &Caller) {
        if matches!(caller.account.owner, Owner::Peer { peer, .. } if peer.is_loopback()) {
            self.registry.lock().cut_tunnels_of_blocked_users();
        }
    }

    /// An address that may not call stays the caller, and so is refused.
    fn by_user(&self, local: &Arc<LocalPeer>, is_connected: impl FnOnce() -> bool) -> Caller {
        let address = Peer::Address(local.address());
        let user = local.user(is_connected);
        let mut registry = self.registry.lock();
        let (peer, account) = match user.map(Peer::Uid) {
            _ if !registry.is_free(local.address()) => (address, registry.peer(address, None)),
            Some(user) => (user, registry.peer(user, None)),
            None => (address, self.unknown_user.clone()),
        };
        Caller::new(peer, account, Some(local.clone()))
    }

    /// Whose a request with a password is, if that makes it another's than the connection's.
    /// `login` is `None` if the password cannot be read.
    pub(crate) fn authenticate(
        &self,
        connected: &Caller,
        login: Option<Login>,
    ) -> Result<Option<Caller>, Refusal> {
        let owner = &connected.account.owner;
        if matches!(owner, Owner::Session { .. }) || Arc::ptr_eq(&connected.account, &self.unlisted)
        {
            return Ok(None);
        }
        let mut registry = self.registry.lock();
        if !registry.has_passwords() {
            return Ok(None);
        }
        let login = login.ok_or(Refusal::WrongPassword)?;
        let account = match registry.session_of(&login) {
            Some(session) => session,
            None if matches!(owner, Owner::Peer { .. }) && registry.users.accept(&login) => {
                registry.peer(connected.peer, Some(login))
            }
            None => return Err(Refusal::WrongPassword),
        };
        Ok(Some(Caller::new(connected.peer, account, connected.local.clone())))
    }

    fn unauthenticated_account(&self, ip: IpAddr) -> Arc<Account> {
        // One IPv6 host has a whole /64 to choose from.
        let network = match ip {
            IpAddr::V4(ip) => ip.to_bits().into(),
            IpAddr::V6(ip) => ip.to_bits() >> 64,
        };
        self.unauthenticated[self.hasher.hash_one(network) as usize % UNAUTHENTICATED_ACCOUNTS]
            .clone()
    }

    /// Does what is due in every account, and forgets those that have nothing to remember.
    pub(crate) fn sweep(&self, now: Instant) {
        self.accounts().iter().for_each(|account| account.sweep(now));
        self.registry.lock().forget_idle(now);
    }

    /// Records all that is still open, as the process ends.
    pub(crate) fn close(&self) {
        self.accounts().iter().for_each(|account| account.close());
    }

    pub(crate) fn accounts(&self) -> Vec<Arc<Account>> {
        let registry = self.registry.lock();
        registry
            .accounts()
            .chain(&self.unauthenticated)
            .chain([&self.unlisted, &self.unknown_user])
            .cloned()
            .collect()
    }

    pub(crate) fn of_session(&self, id: &SessionId) -> Option<Arc<Account>> {
        self.registry.lock().session(id)
    }
}
