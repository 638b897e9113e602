//! All that the proxy keeps about one caller. Callers share nothing of this.

use std::sync::Arc;

use parking_lot::Mutex;
use portcullis_api::Peer;
use portcullis_events::{Event, Severity};
use portcullis_policies::{Policy, Strikes};
use slab::Slab;
use tokio::time::Instant;
use uuid::Uuid;

use super::denials::{Denials, LEAKS_PER_MINUTE};
use super::recorder::Recorder;
use super::resources::Resources;
use super::tally::Tally;
use super::{Access, Accounting, Attempt, FlowState, Owner, Resource};
use crate::refusal::{Refusal, Rejection};

pub(crate) struct Account {
    pub(crate) owner: Owner,
    pub(super) accounting: Arc<Accounting>,
    pub(super) state: Mutex<State>,
    pub(super) denials: Mutex<Denials>,
    /// Only for a session that wants a summary.
    pub(super) tally: Option<Box<Mutex<Tally>>>,
    recorder: Recorder,
    resources: Resources,
}

/// A decision and its entry in `flows` are made under one lock, so no change of access can miss one.
pub(super) struct State {
    pub(super) access: Access,
    pub(super) flows: Slab<Arc<FlowState>>,
    connections: usize,
}

/// One of a caller's connections, counted until it is dropped.
pub(crate) struct ConnectionSlot(Arc<Account>);

impl Account {
    pub(crate) fn new(accounting: Arc<Accounting>, owner: Owner, access: Access) -> Self {
        Self {
            owner,
            accounting,
            state: Mutex::new(State { access, flows: Slab::new(), connections: 0 }),
            denials: Mutex::default(),
            tally: None,
            recorder: Recorder::default(),
            resources: Resources::default(),
        }
    }

    pub(super) fn with_tally(self, is_wanted: bool) -> Self {
        Self { tally: is_wanted.then(Box::default), ..self }
    }

    pub(crate) fn policy(&self) -> Result<Arc<Policy>, Refusal> {
        self.state.lock().access.policy().cloned()
    }

    /// This caller's own `R`.
    pub(crate) fn resource<R: Resource + Default>(&self) -> Arc<R> {
        self.resources.get()
    }

    pub(crate) fn open_connection(self: &Arc<Self>) -> Result<ConnectionSlot, Refusal> {
        let mut state = self.state.lock();
        self.accounting.open_connection(state.connections)?;
        state.connections += 1;
        Ok(ConnectionSlot(self.clone()))
    }

    /// Cuts every open flow that the new access would not allow.
    pub(super) fn set_access(&self, access: Access) {
        let mut state = self.state.lock();
        match access.policy() {
            Ok(policy) => {
                state.flows.iter().for_each(|(_, flow)| flow.review(self, policy));
                self.resources.policy_changed();
            }
            Err(refusal) => {
                let why = refusal.to_string();
                state.flows.iter().for_each(|(_, flow)| flow.cut(self, &why));
                self.resources.clear();
                // After a release, the count starts again.
                self.denials.lock().strikes = Strikes::default();
            }
        }
        state.access = access;
    }

    /// Records an event within this caller's share of the log, and gives its id there.
    pub(super) fn record(&self, event: &Event) -> Uuid {
        self.recorder.record(&self.accounting, event)
    }

    /// Records a refusal, by itself or as part of a flood.
    pub(super) fn record_refusal(&self, peer: Peer, event: &Event, refusal: Refusal) -> Rejection {
        const FLOOD: Refusal = Refusal::Limit("denials_per_minute");
        if let Some(tally) = &self.tally {
            tally.lock().refused(event);
        }
        if !matches!(refusal, Refusal::Ended) {
            self.recorder.count_refusal(event);
        }
        let folded_into = match event.severity {
            Severity::Info | Severity::Low => None,
            Severity::Medium | Severity::High => {
                let limit = self.accounting.rules.load().limits.denials_per_minute;
                let stand_in = || self.owner.refusal_event(peer, &Attempt::default(), &FLOOD);
                self.denials.lock().ordinary.fold(event, limit, stand_in)
            }
            Severity::Critical => {
                self.denials.lock().leaks.fold(event, LEAKS_PER_MINUTE, || event.clone())
            }
        };
        let Some(id) = folded_into else {
            let mut rejection = Rejection::new(refusal, event);
            rejection.event_id = self.record(event);
            return rejection;
        };
        let is_told_anyway =
            event.severity == Severity::Critical || matches!(refusal, Refusal::Limit(_));
        let mut rejection = Rejection::new(if is_told_anyway { refusal } else { FLOOD }, event);
        rejection.event_id = id;
        rejection
    }

    /// Does what is due: records, timeouts and expiries.
    pub(super) fn sweep(&self, now: Instant) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.sweep(self, now));
        self.record_floods();
        self.recorder.sweep(&self.accounting, now);
        if self.has_finished() {
            self.recorder.finish(&self.accounting, &self.owner);
        }
        self.resources.expire(now);
    }

    /// Whether it is a session that has ended, and whose last flow has been recorded.
    fn has_finished(&self) -> bool {
        let state = self.state.lock();
        matches!((&self.owner, &state.access), (Owner::Session { .. }, Access::Ended))
            && state.flows.is_empty()
    }

    /// Whether forgetting it would lose nothing.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.denials.lock().is_idle(now)
            && self.recorder.is_idle(&self.owner)
            && self.resources.is_empty()
    }

    pub(super) fn close(&self) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.cut(self, "the proxy stopped"));
        self.record_floods();
        self.recorder.finish(&self.accounting, &self.owner);
    }

    fn record_floods(&self) {
        let floods = self.denials.lock().take_folded();
        floods.for_each(|event| self.accounting.record(&event));
    }
}

impl ConnectionSlot {
    /// Makes the connection count against the account that it turns out to belong to.
    pub(crate) fn move_to(&mut self, account: &Arc<Account>) -> Result<(), Refusal> {
        if !Arc::ptr_eq(&self.0, account) {
            *self = account.open_connection()?;
        }
        Ok(())
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.0.state.lock().connections -= 1;
        self.0.accounting.close_connection();
    }
}
