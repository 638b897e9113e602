//! One event for every decision: a refusal's before it is answered, an allowed exchange's when it is dropped.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Instant;

use http::Method;
use portcullis_api::Peer;
use portcullis_config::Limits;
use portcullis_events::{Audit, Event, Kind, Severity};
use portcullis_policies::{PerMinute, Strikes, Target};

use crate::account::callers::{Account, Caller, Holder};
use crate::account::meter::Meters;
use crate::exchange::scan;
use crate::link::Reports;
use crate::metrics::Metrics;
use crate::refusal::{Answer, Refusal};

pub(crate) use crate::account::flow::{Flow, Passage};
pub(crate) use crate::account::tally::Tally;

/// Leaks have an allowance of their own, so that no storm of other denials can hide one.
const LEAKS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();

pub(crate) struct Recorder {
    pub(crate) meters: Meters,
    pub(crate) audit: Audit,
    pub(crate) metrics: Metrics,
    pub(crate) reports: Reports,
    pub(crate) limits: Limits,
    /// How many connections there are descriptors for.
    pub(crate) capacity: usize,
}

/// What a request asked for, as far as that is known.
#[derive(Clone, Default)]
pub(crate) struct Subject {
    pub(crate) method: Option<Method>,
    pub(crate) target: Option<Target>,
    pub(crate) path: Option<String>,
    /// What stood where a host belongs, if it was not one.
    pub(crate) invalid_host: Option<String>,
}

/// A caller's recent denials.
#[derive(Default)]
pub(crate) struct Denials {
    rate: PerMinute,
    pub(crate) strikes: Strikes,
    /// Stands for those past the limit since the last sweep.
    flood: Option<Box<Event>>,
    leak_rate: PerMinute,
    leak_flood: Option<Box<Event>>,
}

impl Denials {
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        self.flood.is_none()
            && self.leak_flood.is_none()
            && self.leak_rate.is_idle(now)
            && self.rate.is_idle(now)
            && self.strikes.is_idle(now)
    }
}

impl Caller {
    /// Records a refusal, and only then gives the answer.
    pub(crate) fn refuse(&self, subject: &Subject, refusal: Refusal) -> Answer {
        let event = self.account.refusal_event(self.peer, subject, &refusal);
        let answer = self.account.refuse(self.peer, event.clone(), &refusal);
        self.follow_up(&event);
        answer
    }
}

impl Account {
    pub(crate) fn refuse(&self, peer: Peer, event: Event, refusal: &Refusal) -> Answer {
        if let Some(tally) = self.tally() {
            tally.lock().refused(&event);
        }
        if matches!(event.severity, Severity::Medium | Severity::High) {
            let mut denials = self.denials.lock();
            if denials.rate.take(self.recorder.limits.denials_per_minute, Instant::now()).is_err() {
                let limit = Refusal::Limit("denials_per_minute");
                let first = || {
                    Box::new(Event {
                        count: 0,
                        ..self.refusal_event(peer, &Subject::default(), &limit)
                    })
                };
                let flood = denials.flood.get_or_insert_with(first);
                flood.count += 1;
                let told = if matches!(refusal, Refusal::Limit(_)) { refusal } else { &limit };
                return told.answer(&Event { id: flood.id, ..event });
            }
        }
        if event.severity == Severity::Critical {
            let mut denials = self.denials.lock();
            if denials.leak_rate.take(LEAKS_PER_MINUTE, Instant::now()).is_err() {
                let first = || Box::new(Event { count: 0, ..event.clone() });
                let flood = denials.leak_flood.get_or_insert_with(first);
                flood.count += 1;
                return refusal.answer(&Event { id: flood.id, ..event });
            }
        }
        self.record(&event);
        refusal.answer(&event)
    }

    pub(crate) fn record_flood(&self) {
        let mut denials = self.denials.lock();
        let floods = [denials.flood.take(), denials.leak_flood.take()];
        drop(denials);
        floods.iter().flatten().for_each(|event| self.record(event));
    }

    pub(crate) fn refusal_event(&self, peer: Peer, subject: &Subject, refusal: &Refusal) -> Event {
        let class = refusal.class();
        let kind = if class.reason.is_some() { Kind::EgressDenied } else { Kind::EgressFailed };
        Event {
            reason: class.reason,
            rule: refusal.rule().map(|rule| rule.location().to_string()),
            address: refusal.address(),
            path: subject.path.clone(),
            status: Some(class.status.as_u16()),
            detail: Some(refusal.to_string()).filter(|detail| scan::is_clean(detail)),
            ..self.event(kind, class.severity, peer, subject)
        }
    }

    pub(crate) fn event(
        &self,
        kind: Kind,
        severity: Severity,
        peer: Peer,
        subject: &Subject,
    ) -> Event {
        let host = subject.target.as_ref().map(|target| target.host.text().into_owned());
        let method = subject.method.as_ref().map(Method::as_str).filter(|it| scan::is_clean(it));
        let (session, labels, user) = match &self.holder {
            Holder::Session { id, labels, .. } => (Some(id.to_string()), labels.clone(), None),
            Holder::Peer { user, .. } => (None, BTreeMap::new(), user.clone()),
            Holder::Nobody => Default::default(),
        };
        Event {
            session,
            labels,
            user,
            caller: Some(peer.to_string()),
            method: method.map(Event::untrusted),
            host: host.or_else(|| subject.invalid_host.clone().filter(|it| scan::is_clean(it))),
            port: subject.target.as_ref().map(|target| target.port),
            ..Event::new(kind, severity)
        }
    }

    /// A log that cannot be written changes no verdict. It fails readiness, and reports the gap itself.
    pub(crate) fn record(&self, event: &Event) {
        let _ = self.recorder.audit.record(event);
    }
}
