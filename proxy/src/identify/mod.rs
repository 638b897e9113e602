//! Who is calling, and so which policy and which limits apply.

mod account;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use portcullis_policies::Policy;
use portcullis_service::{Config, Context, Peer};

use crate::record::Recorder;
use crate::refusal::Refusal;
pub(crate) use account::{Account, Standing};

/// A peer, and the account that it acts on.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) peer: Peer,
    pub(crate) account: Arc<Account>,
}

pub(crate) struct Callers {
    config: Arc<Config>,
    recorder: Arc<Recorder>,
    /// How many connections there are descriptors for.
    capacity: usize,
    /// One account for all who are not in `clients`, so that their number costs nothing.
    strangers: Arc<Account>,
    known: Mutex<Known>,
}

struct Known {
    default_policy: Arc<Policy>,
    peers: HashMap<Peer, Arc<Account>>,
}

/// One of a caller's connections, counted until it is dropped.
pub(crate) struct Place(Arc<Account>);

impl Callers {
    pub(crate) fn new(context: &Context, recorder: Recorder, capacity: usize) -> Self {
        let recorder = Arc::new(recorder);
        let default_policy = context.policies.borrow().default.clone();
        Self {
            config: context.config.clone(),
            capacity,
            strangers: Account::new(recorder.clone(), Standing::Stranger),
            known: Mutex::new(Known { default_policy, peers: HashMap::new() }),
            recorder,
        }
    }

    pub(crate) fn identify(&self, peer: Peer) -> Caller {
        if let Peer::Address(ip) = peer
            && !self.config.proxy.clients.iter().any(|network| network.contains(ip))
        {
            return Caller { peer, account: self.strangers.clone() };
        }
        let Known { default_policy, peers } = &mut *self.known.lock();
        let open = || Account::new(self.recorder.clone(), Standing::Good(default_policy.clone()));
        Caller { peer, account: peers.entry(peer).or_insert_with(open).clone() }
    }

    /// Counts a new connection. Of the last eighth of the places, a caller gets only as many as it
    /// leaves free, so that a greedy one cannot lock out another.
    pub(crate) fn admit(&self, caller: &Caller) -> Result<Place, Refusal> {
        let open = &self.recorder.metrics.connections;
        let free = self.capacity.saturating_sub(open.get().try_into().unwrap_or(0));
        let mut state = caller.account.state.lock();
        if state.connections >= self.config.limits.connections_per_caller.get() as usize {
            return Err(Refusal::Limit("connections_per_caller"));
        }
        if free <= state.connections.min(self.capacity.div_ceil(8)) {
            return Err(Refusal::Overloaded);
        }
        state.connections += 1;
        open.inc();
        Ok(Place(caller.account.clone()))
    }

    /// Does what is due in every account, and forgets those that have nothing to remember.
    pub(crate) fn sweep(&self, now: Instant) {
        self.accounts().iter().for_each(|account| account.sweep(now));
        self.known
            .lock()
            .peers
            .retain(|_, account| Arc::strong_count(account) > 1 || !account.is_idle(now));
    }

    /// Records all that is still open, as the process ends.
    pub(crate) fn close(&self) {
        self.accounts().iter().for_each(|account| account.close());
    }

    fn accounts(&self) -> Vec<Arc<Account>> {
        self.known.lock().peers.values().chain([&self.strangers]).cloned().collect()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.state.lock().connections -= 1;
        self.0.recorder.metrics.connections.dec();
    }
}
