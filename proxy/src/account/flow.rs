//! An allowed tunnel or request, from its decision to its record.

use std::io;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use tokio::time::Instant;

use super::flow_state::Recorded;
use super::{Caller, FlowState, Judge, Outlet};
use crate::refusal::{Refusal, Rejection};

/// Holds a flow's entry in its account. The event is written on drop, so no path skips it.
pub(crate) struct Flow {
    caller: Caller,
    key: usize,
    state: Arc<FlowState>,
}

/// Where a flow's connection leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Direct(IpAddr),
    /// To a parent proxy, behind which the origin's address is unknown.
    Parent,
}

impl Flow {
    pub(super) fn new(caller: Caller, key: usize, state: Arc<FlowState>) -> Self {
        Self { caller, key, state }
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(crate) fn state(&self) -> Arc<FlowState> {
        self.state.clone()
    }

    /// For what its body needs, which may have taken long to come.
    pub(crate) fn judge(&self) -> Result<Judge, Refusal> {
        let policy = self.caller.account.policy()?;
        let permit = self.action.evaluate(&policy, self.permit.target(), self.approved)?;
        match self.missing_check(&permit) {
            Some(check) => Err(Refusal::Protocol(check)),
            None => Ok(Judge { flow: self.state(), policy, permit }),
        }
    }

    /// Whether `judge` still has the policy that is in force.
    pub(crate) fn is_under(&self, judge: &Judge) -> bool {
        self.caller.account.policy().is_ok_and(|it| Arc::ptr_eq(&it, &judge.policy))
    }

    /// Counts a WebSocket's message toward `requests_per_minute`.
    pub(crate) fn count_request(&self, judge: &Judge) -> Result<(), Refusal> {
        self.caller.account.count_request(&judge.permit, false)
    }

    /// A reload may have come since the address was checked, and could not review a route that the
    /// flow did not have yet. So it is checked again once it is noted.
    pub(crate) fn set_route(&self, route: Route) -> Result<(), Refusal> {
        self.progress.lock().route = Some(route);
        (self.caller.account.accounting.rules.load().check_route)(&self.permit, route)
    }

    /// From now on its bytes may leave. If it ends while it has an outlet, it resets that, and records no more than has left by it.
    pub(crate) fn set_outlet(&self, outlet: Option<Arc<dyn Outlet>>) {
        let before = outlet.as_ref().map_or(0, |outlet| outlet.written());
        let mut progress = self.progress.lock();
        progress.outlet = outlet.map(|outlet| (outlet, before));
        progress.has_begun = true;
    }

    pub(crate) fn set_decided(&self) {
        self.progress.lock().is_undecided = false;
    }

    pub(crate) fn set_inspected(&self) {
        self.progress.lock().is_inspected = true;
    }

    /// From now on, silence past the limit ends the connection.
    pub(crate) fn start_relaying(&self, status: Option<u16>) {
        let mut progress = self.progress.lock();
        progress.status = status;
        progress.is_relaying = true;
        progress.last_moved = Instant::now();
    }

    /// How many of a tunnel's next bytes may go to the origin. If not all, the tunnel must then end.
    pub(crate) fn charge_up_to(&self, bytes: usize) -> usize {
        let (fitting, refusal) = match self.meter.load().as_ref() {
            Some(meter) => meter.take_up_to(bytes as u64),
            None => (bytes as u64, None),
        };
        self.sent.fetch_add(fitting, Relaxed);
        if let Some(refusal) = refusal {
            self.stop(&self.caller, refusal);
        }
        fitting as usize
    }

    /// Ready once the bytes that a tunnel has charged may leave. After an error, the tunnel must end.
    pub(crate) fn poll_may_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_charge_stored(cx).map_err(|refusal| {
            self.stop(&self.caller, refusal);
            io::ErrorKind::QuotaExceeded.into()
        })
    }

    /// Goes on with the flow if a step has passed, and else ends it with that refusal.
    pub(crate) fn require<T>(self, step: Result<T, Refusal>) -> Result<(Self, T), Rejection> {
        match step {
            Ok(value) => Ok((self, value)),
            Err(refusal) => Err(self.refuse(refusal)),
        }
    }

    /// Ends the flow with a refusal, which is recorded in place of its success, or after what had left.
    pub(crate) fn refuse(self, refusal: Refusal) -> Rejection {
        // An unlisted host is reported even if it cannot be reached: its name has gone to DNS.
        let is_reported = self.permit.unlisted().is_some() && refusal.class().reason.is_none();
        let mut progress = self.progress.lock();
        let has_begun = progress.has_begun;
        if !has_begun && !is_reported && progress.recorded == Recorded::Nothing {
            progress.recorded = Recorded::All;
        }
        drop(progress);
        if has_begun {
            self.finish(&self.caller.account, Some("it ended with no response to pass on"));
        }
        let caller = self.caller.clone();
        let attempt = self.attempt();
        let stopped = self.take_stopped();
        // First, so that a quarantine which follows does not cut off the response.
        drop(self);
        stopped.map_or_else(|| caller.refuse(&attempt, refusal), |rejection| *rejection)
    }
}

impl Deref for Flow {
    type Target = FlowState;

    fn deref(&self) -> &FlowState {
        &self.state
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        let mut state = self.caller.account.state.lock();
        state.flows.remove(self.key);
        // It may end with its tunnel, before its own turn to be cut.
        let why = state.access.policy().err().map(|refusal| refusal.to_string());
        drop(state);
        self.state.finish(&self.caller.account, why.as_deref());
    }
}

impl Route {
    pub(crate) fn address(self) -> Option<IpAddr> {
        match self {
            Self::Direct(ip) => Some(ip),
            Self::Parent => None,
        }
    }
}
