//! An allowed exchange, from its decision to its record.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use portcullis_api::Peer;
use portcullis_events::{Event, Kind, Severity};
use portcullis_policies::{Permit, Policy, Target};
use tokio_util::sync::CancellationToken;

use crate::account::callers::{Account, Caller};
use crate::account::meter::Meter;
use crate::account::record::Subject;
use crate::account::tally::Exchange;
use crate::listener::intent::{NOT_WEB, Question};
use crate::refusal::{Answer, Refusal};
use crate::upstream::resolver::{CheckedAddr, Guard};

/// An exchange that lasts longer is recorded while it is open, so that a crash cannot hide it.
const ANNOUNCE_AFTER: Duration = Duration::from_millis(500);

/// Holds an exchange's place in its account. The event is written on drop, so no path skips it.
pub(crate) struct Passage {
    caller: Caller,
    key: usize,
    flow: Arc<Flow>,
}

/// An open tunnel or request.
pub(crate) struct Flow {
    pub(crate) permit: Permit,
    pub(crate) sent: AtomicU64,
    pub(crate) received: AtomicU64,
    pub(crate) meter: ArcSwapOption<Meter>,
    /// The answer to a refusal that was recorded midway.
    pub(crate) stopped: Mutex<Option<Box<Answer>>>,
    peer: Peer,
    question: Question,
    started: Instant,
    /// Ends the client's connection.
    line: CancellationToken,
    progress: Mutex<Progress>,
}

struct Progress {
    route: Option<CheckedAddr>,
    status: Option<StatusCode>,
    recorded: Recorded,
    /// False while something else times the silence.
    watched: bool,
    /// A tunnel whose requests are each decided, and have flows of their own.
    inspected: bool,
    /// The bytes sent and received that the metrics hold, and when they last grew.
    counted: (u64, u64),
    moved: Instant,
    tallied: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Recorded {
    Nothing,
    Opening,
    All,
}

impl Caller {
    /// Asks the caller's policy. `line` is cancelled if the exchange has to end early.
    pub(crate) fn decide(
        &self,
        question: Question,
        target: &Target,
        line: &CancellationToken,
    ) -> Result<Passage, Refusal> {
        let mut state = self.account.state.lock();
        let permit = question.put_to(state.standing.policy()?, target)?;
        let started = Instant::now();
        let progress = Progress {
            route: None,
            status: None,
            recorded: Recorded::Nothing,
            watched: false,
            inspected: false,
            counted: (0, 0),
            moved: started,
            tallied: false,
        };
        let flow = Arc::new(Flow {
            meter: self.account.recorder.meters.of(&self.account.holder, &permit).into(),
            stopped: Mutex::default(),
            permit,
            sent: AtomicU64::new(0),
            received: AtomicU64::new(0),
            peer: self.peer,
            question,
            started,
            line: line.clone(),
            progress: Mutex::new(progress),
        });
        Ok(Passage { key: state.flows.insert(flow.clone()), caller: self.clone(), flow })
    }
}

impl Passage {
    pub(crate) fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(crate) fn flow(&self) -> Arc<Flow> {
        self.flow.clone()
    }

    pub(crate) fn connected(&self, address: CheckedAddr) {
        self.progress.lock().route = Some(address);
    }

    pub(crate) fn inspected(&self) {
        self.progress.lock().inspected = true;
    }

    /// From now on, silence past the limit ends the connection.
    pub(crate) fn relaying(&self, status: Option<StatusCode>) {
        let mut progress = self.progress.lock();
        (progress.status, progress.watched, progress.moved) = (status, true, Instant::now());
    }

    /// Ends the exchange with a refusal, which is recorded in place of its success.
    pub(crate) fn refuse(self, refusal: Refusal) -> Answer {
        // An unlisted host is reported even if it cannot be reached: its name has gone to DNS.
        if self.permit.unlisted().is_none() || refusal.class().reason.is_some() {
            self.progress.lock().recorded = Recorded::All;
        }
        let (caller, subject) = (self.caller.clone(), self.subject());
        let stopped = self.stopped.lock().take();
        // First, so that a quarantine which follows does not cut off the answer.
        drop(self);
        stopped.map_or_else(|| caller.refuse(&subject, refusal), |answer| *answer)
    }
}

impl Deref for Passage {
    type Target = Flow;

    fn deref(&self) -> &Flow {
        &self.flow
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        self.caller.account.state.lock().flows.remove(self.key);
        self.flow.finish(&self.caller.account, None);
    }
}

impl Flow {
    pub(crate) fn sweep(&self, account: &Account, now: Instant) {
        let mut progress = self.progress.lock();
        if self.count(account, &mut progress) {
            progress.moved = now;
        }
        if progress.recorded == Recorded::Nothing
            && progress.route.is_some()
            && now - self.started > ANNOUNCE_AFTER
        {
            progress.recorded = Recorded::Opening;
            account.record(&self.event(account, Kind::EgressAllowed, &progress));
        }
        if progress.watched && now - progress.moved >= account.recorder.limits.idle_timeout.0 {
            drop(progress);
            self.cut(account, "silent for longer than the limit idle_timeout");
        }
    }

    /// Ends the exchange unless it would also be allowed under `policy`.
    pub(crate) fn review(&self, account: &Account, policy: &Policy, guard: &Guard) {
        let Progress { route, inspected, .. } = *self.progress.lock();
        let verdict = || {
            let permit = self.question.put_to(policy, self.permit.target())?;
            if inspected {
                return Ok(());
            }
            self.meter.store(account.recorder.meters.of(&account.holder, &permit));
            if let Some(check) = self.check_it_lacks(&permit) {
                return Err(Refusal::Protocol(check));
            }
            match route {
                Some(route) => guard.recheck(&permit, route),
                // Its address is being checked against the old permit at this moment.
                None => Ok(permit.admits_addresses_of(&self.permit)?),
            }
        };
        if let Err(refusal) = verdict()
            && !self.line.is_cancelled()
        {
            self.cut(account, "it is no longer allowed");
            account.refuse(
                self.peer,
                account.refusal_event(self.peer, &self.subject(), &refusal),
                &refusal,
            );
        }
    }

    /// A check that `new` demands, and that cannot begin midway.
    fn check_it_lacks(&self, new: &Permit) -> Option<&'static str> {
        let (old, is_tunnel) = (&self.permit, self.question.method == Method::CONNECT);
        if is_tunnel && new.opens_tls() && !old.opens_tls() {
            Some("the policy now needs this tunnel's TLS opened")
        } else if is_tunnel && old.any_protocol() && !new.any_protocol() {
            Some(NOT_WEB)
        } else {
            (new.scans() && !old.scans()).then_some("the policy now needs this request scanned")
        }
    }

    /// Ends the client's connection, and records why.
    pub(crate) fn cut(&self, account: &Account, why: &str) {
        self.finish(account, Some(why));
        self.line.cancel();
    }

    fn finish(&self, account: &Account, detail: Option<&str>) {
        let mut progress = self.progress.lock();
        self.count(account, &mut progress);
        self.tally(account, &mut progress);
        let kind = match std::mem::replace(&mut progress.recorded, Recorded::All) {
            Recorded::Nothing => Kind::EgressAllowed,
            Recorded::Opening => Kind::EgressClosed,
            Recorded::All => return,
        };
        account.record(&Event {
            bytes_sent: Some(progress.counted.0),
            bytes_received: Some(progress.counted.1),
            duration_ms: self.started.elapsed().as_millis().try_into().ok(),
            detail: detail.map(str::to_owned),
            ..self.event(account, kind, &progress)
        });
    }

    /// An inspected tunnel's requests count in its place, and a refused exchange only if bytes moved.
    fn tally(&self, account: &Account, progress: &mut Progress) {
        let Some(tally) = account.tally() else { return };
        let (sent, received) = progress.counted;
        let was_refused = progress.recorded == Recorded::All && sent == 0 && received == 0;
        if !std::mem::replace(&mut progress.tallied, true) && !progress.inspected && !was_refused {
            let target = self.permit.target();
            tally.lock().allowed(Exchange {
                target,
                unlisted: self.permit.unlisted(),
                sent,
                received,
            });
        }
    }

    /// Brings the metrics up to date, and says whether any bytes have moved.
    fn count(&self, account: &Account, progress: &mut Progress) -> bool {
        let now = (self.sent.load(Relaxed), self.received.load(Relaxed));
        let before = std::mem::replace(&mut progress.counted, now);
        if now != before {
            account.recorder.metrics.bytes_sent.inc_by(now.0 - before.0);
            account.recorder.metrics.bytes_received.inc_by(now.1 - before.1);
        }
        now != before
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
            address: progress.route.and_then(CheckedAddr::origin),
            status: progress.status.map(|status| status.as_u16()),
            ..account.event(kind, severity, self.peer, &self.subject())
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject {
            method: Some(self.question.method.clone()),
            path: None,
            target: Some(self.permit.target().clone()),
            invalid_host: None,
        }
    }
}
