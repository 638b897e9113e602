//! All that the proxy keeps about one caller. Callers share nothing of this.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use portcullis_policies::Policy;
use slab::Slab;

use crate::forward::Pool;
use crate::record::{Denials, Flow, Recorder};
use crate::refusal::Refusal;

pub(crate) struct Account {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) state: Mutex<State>,
    pub(crate) denials: Mutex<Denials>,
    pub(crate) origins: Pool,
}

/// A decision and its entry in `flows` are made under one lock, so no change of standing can miss one.
pub(crate) struct State {
    pub(crate) standing: Standing,
    pub(crate) connections: usize,
    pub(crate) flows: Slab<Arc<Flow>>,
}

/// What a caller may do at this moment.
pub(crate) enum Standing {
    Good(Arc<Policy>),
    Stranger,
}

impl Standing {
    pub(crate) fn policy(&self) -> Result<&Arc<Policy>, Refusal> {
        match self {
            Self::Good(policy) => Ok(policy),
            Self::Stranger => Err(Refusal::Client),
        }
    }
}

impl Account {
    pub(super) fn new(recorder: Arc<Recorder>, standing: Standing) -> Arc<Self> {
        let state = Mutex::new(State { standing, connections: 0, flows: Slab::new() });
        Arc::new(Self { recorder, state, denials: Mutex::default(), origins: Pool::default() })
    }

    pub(super) fn sweep(&self, now: Instant) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.sweep(self, now));
        self.record_flood();
        self.origins.expire(now);
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.denials.lock().is_idle(now) && self.origins.is_empty()
    }

    pub(super) fn close(&self) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.cut(self, "the proxy stopped"));
        self.record_flood();
    }
}
