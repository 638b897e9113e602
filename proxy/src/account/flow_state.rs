//! What a flow has moved and recorded, and how it is swept, reviewed and cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use portcullis_api::Peer;
use portcullis_events::{Event, Kind, Severity};
use portcullis_policies::{ApiRules, Need, Permit, Policy};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::meter::Meter;
use super::tally::Exchange;
use super::{
    Account, Action, ApiFlow, Approved, Attempt, Caller, Ending, LocalPeer, Outlet, Route,
    shown_path,
};
use crate::refusal::{NOT_WEB, Refusal, Rejection};

/// A flow that lasts longer is recorded while it is open, so that a crash cannot hide it.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(500);

/// The part of a flow that its account and its request's body hold too.
pub(crate) struct FlowState {
    pub(crate) permit: Permit,
    pub(crate) action: Action,
    pub(crate) sent: AtomicU64,
    pub(crate) received: AtomicU64,
    /// Only under a rule with `api`.
    pub(crate) api: Option<Box<ApiFlow>>,
    pub(super) meter: ArcSwapOption<Meter>,
    /// A refusal that was recorded midway.
    stopped: Mutex<Option<Box<Rejection>>>,
    peer: Peer,
    pub(super) approved: Approved,
    pub(super) local: Option<Arc<LocalPeer>>,
    started: Instant,
    /// Ends the client's connection, or its HTTP/2 stream.
    pub(crate) cancel: CancellationToken,
    pub(super) progress: Mutex<Progress>,
}

pub(super) struct Progress {
    /// A socket that carries this flow alone, and what it had been given before.
    pub(super) outlet: Option<(Arc<dyn Outlet>, u64)>,
    /// Whether it has had a connection to send on.
    pub(super) has_begun: bool,
    pub(super) route: Option<Route>,
    pub(super) status: Option<u16>,
    pub(super) recorded: Recorded,
    /// False while something else times the silence.
    pub(super) is_relaying: bool,
    /// A tunnel whose requests are each authorized, and have flows of their own.
    pub(super) is_inspected: bool,
    is_tallied: bool,
    /// A request that is being read, or that waits for a person or a budget.
    pub(super) is_undecided: bool,
    /// As of the last sweep.
    sent: u64,
    received: u64,
    pub(super) last_moved: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recorded {
    Nothing,
    Opening,
    All,
}

impl FlowState {
    pub(super) fn new(
        caller: &Caller,
        permit: Permit,
        action: Action,
        cancel: CancellationToken,
    ) -> Self {
        let account = &caller.account;
        let started = Instant::now();
        let is_undecided = permit.api().is_some() && matches!(action, Action::Request(_));
        Self {
            meter: account.accounting.meters.of(&account.owner, &permit).into(),
            api: permit.api().map(|_| Box::default()),
            permit,
            action,
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
            stopped: Mutex::default(),
            peer: caller.peer,
            approved: caller.approved,
            local: caller.local.clone(),
            started,
            cancel,
            progress: Mutex::new(Progress {
                outlet: None,
                has_begun: false,
                route: None,
                status: None,
                recorded: Recorded::Nothing,
                is_relaying: false,
                is_inspected: false,
                is_tallied: false,
                is_undecided,
                sent: 0,
                received: 0,
                last_moved: started,
            }),
        }
    }

    pub(crate) fn is_metered(&self) -> bool {
        self.meter.load().is_some()
    }

    /// Charges `bytes` to the upload limits, if they fit with room for `more` behind them.
    pub(crate) fn charge(&self, bytes: u64, more: u64) -> Result<(), Refusal> {
        self.meter.load().as_ref().map_or(Ok(()), |meter| meter.take(bytes, more))
    }

    /// Charged bytes may leave only once this is ready, so that no crash lets them be sent again.
    pub(crate) fn poll_charge_stored(&self, cx: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.meter.load().as_ref().map_or(Poll::Ready(Ok(())), |meter| meter.poll_stored(cx))
    }

    /// Records a refusal that came once bytes were moving. It is the response, if one can still be sent.
    pub(crate) fn stop(&self, caller: &Caller, refusal: Refusal) {
        let rejection = caller.refuse(&self.attempt(), refusal);
        *self.stopped.lock() = Some(Box::new(rejection));
    }

    pub(crate) fn take_stopped(&self) -> Option<Box<Rejection>> {
        self.stopped.lock().take()
    }

    /// The log will show what these name.
    pub(super) fn note(&self, needs: &[Need]) {
        self.api.iter().for_each(|it| it.note(needs));
    }

    /// Ends the client's connection or stream, and records why.
    pub(crate) fn cut(&self, account: &Account, why: &str) {
        tracing::debug!(peer = %self.peer, target = %self.permit.target(), why, "flow is cut");
        self.finish(account, Some(why));
        self.cancel.cancel();
    }

    pub(super) fn sweep(&self, account: &Account, now: Instant) {
        let mut progress = self.progress.lock();
        if self.count(account, &mut progress) {
            progress.last_moved = now;
        }
        let is_lasting = progress.route.is_some() && now - self.started > ANNOUNCE_AFTER;
        if progress.recorded == Recorded::Nothing && is_lasting {
            progress.recorded = Recorded::Opening;
            account.record(&self.event(account, Kind::EgressAllowed, &progress));
        }
        let idle_timeout = account.accounting.rules.load().limits.idle_timeout.0;
        if progress.is_relaying && now - progress.last_moved >= idle_timeout {
            drop(progress);
            self.cut(account, "silent for longer than the limit idle_timeout");
        }
    }

    /// Ends the flow unless it would also be allowed under `policy` and the config in force.
    pub(super) fn review(&self, account: &Account, policy: &Policy) {
        if let Err(refusal) = self.evaluate_again(account, policy)
            && !self.cancel.is_cancelled()
            && self.progress.lock().recorded != Recorded::All
        {
            self.cut(account, "it is no longer allowed");
            let event = account.owner.refusal_event(self.peer, &self.attempt(), &refusal);
            account.record_refusal(self.peer, &event, refusal);
        }
    }

    fn evaluate_again(&self, account: &Account, policy: &Policy) -> Result<(), Refusal> {
        let Progress { route, is_inspected, .. } = *self.progress.lock();
        let permit = self.action.evaluate(policy, self.permit.target(), self.approved)?;
        if is_inspected {
            return Ok(());
        }
        self.meter.store(account.accounting.meters.of(&account.owner, &permit));
        if let Some(check) = self.missing_check(&permit) {
            return Err(Refusal::Protocol(check));
        }
        if let (Some(api), Some(rules)) = (&self.api, permit.api()) {
            api.review(rules, policy)?;
        }
        match route {
            Some(route) => (account.accounting.rules.load().check_route)(&permit, route),
            // Its address is being checked against the old permit at this moment.
            None => Ok(permit.admits_addresses_of(&self.permit)?),
        }
    }

    /// A check that `new` demands, and that cannot begin midway.
    pub(super) fn missing_check(&self, new: &Permit) -> Option<&'static str> {
        let old = &self.permit;
        let is_tunnel = matches!(self.action, Action::Tunnel);
        if is_tunnel && new.intercepts_tls() && !old.intercepts_tls() {
            Some("the policy now needs this tunnel's TLS intercepted")
        } else if is_tunnel && old.any_protocol() && !new.any_protocol() {
            Some(NOT_WEB)
        } else if new.scan() > old.scan() {
            Some("the policy now needs this request scanned")
        } else if new.api().is_some_and(|it| old.api().map(ApiRules::api) != Some(it.api())) {
            Some("the policy now needs this request read")
        } else {
            None
        }
    }

    pub(super) fn finish(&self, account: &Account, mut detail: Option<&str>) {
        let mut progress = self.progress.lock();
        let left = match progress.outlet.take() {
            Some((outlet, before)) => {
                outlet.reset();
                outlet.written().saturating_sub(before)
            }
            // A request's head is counted before it has a connection.
            None if !progress.has_begun && matches!(self.action, Action::Request(_)) => 0,
            None => u64::MAX,
        };
        if let Some(api) = &self.api {
            let was_stopped = progress.status.is_none() && self.stopped.lock().is_some();
            api.finish(
                account,
                if progress.has_begun && !was_stopped { Ending::Cut } else { Ending::Unserved },
            );
        }
        self.count(account, &mut progress);
        let sent = progress.sent.min(left);
        self.tally(account, &mut progress, sent);
        let kind = match std::mem::replace(&mut progress.recorded, Recorded::All) {
            Recorded::Nothing if progress.is_undecided => {
                detail =
                    detail.or(Some("its client left before it was decided, so it was not sent"));
                Kind::EgressFailed
            }
            Recorded::Nothing => Kind::EgressAllowed,
            Recorded::Opening => Kind::EgressClosed,
            Recorded::All => return,
        };
        tracing::debug!(peer = %self.peer, target = %self.permit.target(), sent, received = progress.received, "flow ended");
        let mut event = Event {
            bytes_sent: Some(sent),
            bytes_received: Some(progress.received),
            duration_ms: self.started.elapsed().as_millis().try_into().ok(),
            detail: detail.map(str::to_owned),
            ..self.event(account, kind, &progress)
        };
        self.api.iter().for_each(|it| it.add_tokens_to(&mut event));
        account.record(&event);
    }

    /// An inspected tunnel's requests count in its place, and a refused flow only if bytes moved.
    fn tally(&self, account: &Account, progress: &mut Progress, sent: u64) {
        let Some(tally) = &account.tally else { return };
        let received = progress.received;
        let was_tallied = std::mem::replace(&mut progress.is_tallied, true);
        let was_refused = progress.recorded == Recorded::All && sent == 0 && received == 0;
        if !was_tallied && !progress.is_inspected && !was_refused && !progress.is_undecided {
            let target = self.permit.target();
            tally.lock().allowed(Exchange {
                target,
                unlisted: self.permit.unlisted(),
                sent,
                received,
            });
        }
    }

    /// What it has moved so far, unless its requests count in its place or it has been tallied.
    pub(super) fn so_far(&self) -> Option<Exchange<'_>> {
        let progress = self.progress.lock();
        (progress.has_begun && !progress.is_inspected && !progress.is_tallied).then(|| Exchange {
            target: self.permit.target(),
            unlisted: self.permit.unlisted(),
            sent: self.sent.load(Relaxed),
            received: self.received.load(Relaxed),
        })
    }

    /// Brings the counts and the metrics up to date, and says whether any bytes have moved.
    fn count(&self, account: &Account, progress: &mut Progress) -> bool {
        let newly_sent = self.sent.load(Relaxed) - progress.sent;
        let newly_received = self.received.load(Relaxed) - progress.received;
        if newly_sent == 0 && newly_received == 0 {
            return false;
        }
        progress.sent += newly_sent;
        progress.received += newly_received;
        account.accounting.metrics.bytes_sent.inc_by(newly_sent);
        account.accounting.metrics.bytes_received.inc_by(newly_received);
        true
    }

    fn event(&self, account: &Account, kind: Kind, progress: &Progress) -> Event {
        let reason = self.permit.unlisted().filter(|_| kind == Kind::EgressAllowed);
        let (kind, severity) = match reason {
            Some(_) => (Kind::EgressReported, Severity::Low),
            None => (kind, Severity::Info),
        };
        Event {
            reason,
            rule: self.permit.rule().map(|rule| rule.location().to_string()),
            address: progress.route.and_then(Route::address),
            status: progress.status,
            inspected: progress.is_inspected,
            ..account.owner.event(kind, severity, self.peer, &self.attempt())
        }
    }

    pub(super) fn attempt(&self) -> Attempt {
        Attempt {
            method: Some(self.action.method()),
            target: Some(self.permit.target().clone()),
            path: self.action.path().map(shown_path),
            names: self.api.as_ref().map(|it| Box::new(it.names())),
            invalid_host: None,
        }
    }
}
