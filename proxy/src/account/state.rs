//! All that the proxy keeps about one caller. Callers share nothing of this.

use std::sync::Arc;

use parking_lot::Mutex;
use portcullis_api::approval::SessionActivity;
use portcullis_api::link::Terms;
use portcullis_api::{Peer, SessionId};
use portcullis_config::Limits;
use portcullis_events::{Event, Severity};
use portcullis_policies::{Policy, Strikes};
use portcullis_scan::Known;
use slab::Slab;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use super::approvals::Approvals;
use super::denials::{Denials, LEAKS_PER_MINUTE};
use super::memory::Cut;
use super::recorder::Recorder;
use super::resources::Resources;
use super::review::Cutting;
use super::tally::Tally;
use super::{Access, Accounting, Attempt, Budget, CpuShare, FlowState, Outlet, Owner, Resource};
use crate::refusal::{Refusal, Rejection};

pub(crate) struct Account {
    pub(crate) owner: Owner,
    pub(crate) memory: Arc<Budget>,
    pub(crate) cpu: Arc<CpuShare>,
    /// The threads that are cutting its flows.
    pub(super) cutting: TaskTracker,
    pub(super) accounting: Arc<Accounting>,
    pub(super) state: Mutex<State>,
    pub(super) denials: Mutex<Denials>,
    pub(super) approvals: Mutex<Approvals>,
    /// Only for a session.
    pub(super) tally: Option<Box<Mutex<Tally>>>,
    /// The secrets that its session injects or has masked.
    pub(super) known: Option<Arc<Known>>,
    recorder: Recorder,
    resources: Resources,
}

/// A flow enters `flows` only while the policy that allowed it is in force, so no change can miss one.
pub(super) struct State {
    pub(super) access: Access,
    pub(super) flows: Slab<Arc<FlowState>>,
    /// The keys of the flows that the policy in force has yet to be asked about.
    pub(super) unreviewed: Vec<usize>,
    pub(super) is_reviewing: bool,
    pub(super) outlets: Slab<Arc<dyn Outlet>>,
    connections: Slab<OpenConnection>,
}

struct OpenConnection {
    cancel: CancellationToken,
    /// The last sweep found its caller quarantined or ended.
    is_condemned: bool,
}

/// One of a caller's connections, counted until it is dropped.
pub(crate) struct ConnectionSlot {
    account: Arc<Account>,
    key: usize,
}

impl Account {
    pub(crate) fn new(accounting: Arc<Accounting>, owner: Owner, access: Access) -> Self {
        let cutting = TaskTracker::new();
        // So that waiting for it ends whenever it is empty.
        cutting.close();
        Self {
            cutting,
            owner,
            memory: accounting.memory.budget(),
            cpu: Arc::default(),
            accounting,
            state: Mutex::new(State {
                access,
                flows: Slab::new(),
                unreviewed: Vec::new(),
                is_reviewing: false,
                outlets: Slab::new(),
                connections: Slab::new(),
            }),
            denials: Mutex::default(),
            approvals: Mutex::default(),
            tally: None,
            known: None,
            recorder: Recorder::default(),
            resources: Resources::default(),
        }
    }

    pub(super) fn with_terms(self, terms: &Terms) -> Self {
        let known = || Arc::new(Known::default().with(terms.fingerprints.iter().copied()));
        Self {
            tally: Some(Box::new(Tally::new(terms.summary).into())),
            known: (!terms.fingerprints.is_empty()).then(known),
            ..self
        }
    }

    pub(crate) fn policy(&self) -> Result<Arc<Policy>, Refusal> {
        self.state.lock().access.policy().cloned()
    }

    /// This caller's own `R`.
    pub(crate) fn resource<R: Resource + Default>(&self) -> Arc<R> {
        self.resources.get()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.accounting.rules.load().limits
    }

    /// Whether it is quarantined or has ended.
    pub(crate) fn is_stopped(&self) -> bool {
        self.state.lock().access.is_stopped()
    }

    pub(crate) fn open_flows(&self) -> usize {
        self.state.lock().flows.len()
    }

    /// `cancel` ends the connection.
    pub(crate) fn open_connection(
        self: &Arc<Self>,
        cancel: &CancellationToken,
    ) -> Result<ConnectionSlot, Refusal> {
        let mut state = self.state.lock();
        self.accounting.open_connection(state.connections.len())?;
        let key = state
            .connections
            .insert(OpenConnection { cancel: cancel.clone(), is_condemned: false });
        Ok(ConnectionSlot { account: self.clone(), key })
    }

    /// Cuts every open flow that the new access would not allow.
    pub(super) fn set_access(self: &Arc<Self>, access: Access) {
        let mut state = self.state.lock();
        let mut stopped = None;
        match access.policy() {
            Ok(_) => {
                state.unreviewed = state.flows.iter().map(|(key, _)| key).collect();
                self.resources.policy_changed();
            }
            Err(refusal) => {
                stopped = Some(Cutting::of(&state, refusal.to_string()));
                self.resources.clear();
                // After a release, the count starts again.
                self.denials.lock().strikes = Strikes::default();
            }
        }
        state.access = access;
        drop(state);
        match stopped {
            Some(cutting) => {
                self.withdraw_questions(&cutting.why);
                self.cut_all(cutting);
            }
            None => self.review_flows(),
        }
    }

    /// For a session that has ended, once its last flow has been cut and so counted.
    pub(super) fn report_tally(self: &Arc<Self>, id: &SessionId) {
        if !self.tally.as_ref().is_some_and(|tally| tally.lock().is_for_summary) {
            return;
        }
        let account = self.clone();
        let id = id.clone();
        tokio::spawn(async move {
            account.cutting.wait().await;
            let Some(tally) = &account.tally else { return };
            let traffic = std::mem::take(&mut *tally.lock()).into_traffic();
            account.accounting.reports.tally(id, traffic);
        });
    }

    /// `None` unless it is a live session's.
    pub(crate) fn activity(&self, max_hosts: usize) -> Option<SessionActivity> {
        let Owner::Session { id, .. } = &self.owner else { return None };
        let state = self.state.lock();
        if matches!(state.access, Access::Ended) {
            return None;
        }
        let flows = Vec::from_iter(state.flows.iter().map(|(_, flow)| flow.clone()));
        drop(state);
        let mut tally = self.tally.as_ref()?.lock().clone();
        let mut open = 0;
        for exchange in flows.iter().filter_map(|flow| flow.so_far()) {
            tally.allowed(exchange);
            open += 1;
        }
        Some(SessionActivity { id: id.clone(), open, traffic: tally.into_busiest(max_hosts) })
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
        let is_told_anyway = event.severity == Severity::Critical
            || matches!(refusal, Refusal::Limit(_) | Refusal::TooFast { .. });
        let mut rejection = Rejection::new(if is_told_anyway { refusal } else { FLOOD }, event);
        rejection.event_id = id;
        rejection
    }

    /// Does what is due: records, timeouts and expiries.
    pub(super) fn sweep(&self, now: Instant) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.sweep(self, now));
        self.close_if_stopped();
        self.expire_questions(now);
        if let Some(Cut { peer, limit }) = self.memory.take_cut() {
            let refusal = Refusal::Limit(limit);
            let event = self.owner.refusal_event(peer, &Attempt::default(), &refusal);
            self.record_refusal(peer, &event, refusal);
        }
        self.record_floods();
        self.recorder.sweep(&self.accounting, now);
        if self.has_finished() {
            self.recorder.finish(&self.accounting, &self.owner);
        }
        self.resources.expire(now);
    }

    /// A quarantined or ended caller keeps no connection. Each has one sweep to read its refusal.
    fn close_if_stopped(&self) {
        let mut state = self.state.lock();
        let is_stopped = state.access.is_stopped();
        for (_, connection) in &mut state.connections {
            if is_stopped && connection.is_condemned {
                connection.cancel.cancel();
            }
            connection.is_condemned = is_stopped;
        }
        if is_stopped {
            self.resources.clear();
        }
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
            && self.recorder.is_idle(&self.owner, now)
            && self.approvals.lock().is_empty()
            && self.resources.is_empty()
    }

    pub(super) fn close(&self) {
        self.state.lock().flows.iter().for_each(|(_, flow)| flow.cut(self, "the proxy stopped"));
        self.withdraw_questions("the proxy stopped");
        self.state.lock().connections.iter().for_each(|(_, it)| it.cancel.cancel());
        self.record_floods();
        self.recorder.finish(&self.accounting, &self.owner);
    }

    fn record_floods(&self) {
        let floods = self.denials.lock().take_folded();
        for flood in floods {
            self.record(&flood);
        }
    }
}

impl ConnectionSlot {
    pub(crate) fn account(&self) -> &Arc<Account> {
        &self.account
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.account.state.lock().connections.remove(self.key);
        self.account.accounting.close_connection();
    }
}
