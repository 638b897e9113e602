//! All that the proxy keeps about one caller. Callers share nothing of this.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_policies::{Policy, Strikes};
use slab::Slab;

use crate::account::record::{Denials, Flow, Recorder, Tally};
use crate::exchange::forward::Pool;
use crate::exchange::inject::Keyring;
use crate::refusal::Refusal;
use crate::upstream::resolver::Guard;

pub(crate) struct Account {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) holder: Holder,
    pub(crate) state: Mutex<State>,
    pub(crate) denials: Mutex<Denials>,
    pub(crate) origins: Pool,
    pub(crate) keyring: Keyring,
}

/// Whose account it is.
pub(crate) enum Holder {
    Session {
        id: SessionId,
        labels: BTreeMap<String, String>,
        /// Only for a session that wants a summary.
        tally: Option<Box<Mutex<Tally>>>,
    },
    Peer {
        peer: Peer,
        user: Option<String>,
    },
    /// Shared by callers who may do nothing.
    Nobody,
}

/// A decision and its entry in `flows` are made under one lock, so no change of standing can miss one.
pub(crate) struct State {
    pub(crate) standing: Standing,
    pub(crate) connections: usize,
    pub(crate) flows: Slab<Arc<Flow>>,
}

/// One of a caller's connections, counted until it is dropped.
pub(crate) struct Place(Arc<Account>);

/// What a caller may do at this moment.
#[derive(Clone)]
pub(crate) enum Standing {
    Good(Arc<Policy>),
    /// Not in `clients`.
    Stranger,
    /// Has yet to give a password.
    Anonymous,
    /// Its session is over.
    Ended,
    Quarantined,
}

impl Holder {
    pub(crate) fn principal(&self) -> Option<Principal> {
        match self {
            Self::Session { id, .. } => Some(Principal::Session(id.clone())),
            Self::Peer { peer, .. } => Some(Principal::Peer(*peer)),
            Self::Nobody => None,
        }
    }
}

impl Standing {
    pub(crate) fn policy(&self) -> Result<&Arc<Policy>, Refusal> {
        match self {
            Self::Good(policy) => Ok(policy),
            Self::Stranger => Err(Refusal::Client),
            Self::Anonymous => Err(Refusal::NoPassword),
            Self::Ended => Err(Refusal::Ended),
            Self::Quarantined => Err(Refusal::Quarantined),
        }
    }
}

impl Account {
    pub(crate) fn new(recorder: Arc<Recorder>, holder: Holder, standing: Standing) -> Arc<Self> {
        let state = Mutex::new(State { standing, connections: 0, flows: Slab::new() });
        Arc::new(Self {
            recorder,
            holder,
            state,
            denials: Mutex::default(),
            origins: Pool::default(),
            keyring: Keyring::default(),
        })
    }

    pub(crate) fn tally(&self) -> Option<&Mutex<Tally>> {
        match &self.holder {
            Holder::Session { tally, .. } => tally.as_deref(),
            _ => None,
        }
    }

    /// Counts a new connection. Of the last eighth of the places, a caller gets only as many as it
    /// leaves free, so that a greedy one cannot lock out another.
    pub(crate) fn admit(self: &Arc<Self>) -> Result<Place, Refusal> {
        let Recorder { metrics, limits, capacity, .. } = &*self.recorder;
        // A session's listener takes half the descriptors of a connection.
        let taken = metrics.connections.get() + metrics.sessions.get() / 2;
        let free = capacity.saturating_sub(taken.try_into().unwrap_or(0));
        let mut state = self.state.lock();
        if state.connections >= limits.connections_per_caller.get() as usize {
            return Err(Refusal::Limit("connections_per_caller"));
        }
        if free <= state.connections.min(capacity.div_ceil(8)) {
            return Err(Refusal::Overloaded);
        }
        state.connections += 1;
        metrics.connections.inc();
        Ok(Place(self.clone()))
    }

    /// Closes every open exchange that the new standing would not allow.
    pub(crate) fn change_standing(&self, standing: Standing, guard: &Guard) {
        let Standing::Good(policy) = &standing else { return self.shut(standing) };
        let mut state = self.state.lock();
        state.flows.iter().for_each(|(_, flow)| flow.review(self, policy, guard));
        self.keyring.clear();
        state.standing = standing;
    }

    /// Takes a standing that allows nothing, and closes all that is open.
    pub(crate) fn shut(&self, standing: Standing) {
        let why = standing.policy().err().map(|refusal| refusal.to_string()).unwrap_or_default();
        let mut state = self.state.lock();
        state.flows.iter().for_each(|(_, flow)| flow.cut(self, &why));
        state.standing = standing;
        drop(state);
        self.origins.clear();
        self.keyring.clear();
        // After a release, the count starts again.
        self.denials.lock().strikes = Strikes::default();
    }

    pub(crate) fn sweep(&self, now: Instant) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.sweep(self, now));
        self.record_flood();
        self.origins.expire(now);
        self.keyring.expire(now);
    }

    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        self.denials.lock().is_idle(now) && self.origins.is_empty() && self.keyring.is_empty()
    }

    pub(crate) fn close(&self) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.cut(self, "the proxy stopped"));
        self.record_flood();
    }
}

impl Place {
    /// Makes the connection count against the account that it turns out to belong to.
    pub(crate) fn move_to(&mut self, account: &Arc<Account>) -> Result<(), Refusal> {
        if !Arc::ptr_eq(&self.0, account) {
            *self = account.admit()?;
        }
        Ok(())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.state.lock().connections -= 1;
        self.0.recorder.metrics.connections.dec();
    }
}
