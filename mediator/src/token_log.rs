//! Record: each decision as an event, and as a count in the metrics.

use portcullis_api::link::Inject;
use portcullis_api::{Principal, Token, TokenRequest};
use portcullis_events::{Audit, Event, Kind, Severity};
use portcullis_policies::{Reason, Target};
use portcullis_service::Context;
use prometheus::{IntCounterVec, Opts};

use crate::caller::Caller;
use crate::decide::Permit;
use crate::error::Refusal;
use crate::mint::Minted;
use crate::sessions::Labels;

pub(crate) struct Recorder {
    audit: Audit,
    issued: IntCounterVec,
    denied: IntCounterVec,
}

impl Recorder {
    pub(crate) fn new(context: &Context) -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str, label: &str| {
            let counter = IntCounterVec::new(Opts::new(name, help), &[label])?;
            context.health.registry().register(Box::new(counter.clone())).map(|()| counter)
        };
        let issued = counter("portcullis_tokens_issued_total", "Tokens issued.", "credential")?;
        let denied = counter("portcullis_tokens_denied_total", "Tokens refused.", "reason")?;
        // A series that starts at zero lets a rate see its first token.
        for name in context.snapshot().config.credentials.keys() {
            issued.with_label_values(&[name]);
        }
        Ok(Self { audit: context.audit.clone(), issued, denied })
    }

    /// Gives the token up only once its event is written.
    pub(crate) fn issued(&self, permit: &Permit<'_>, minted: Minted) -> Result<Token, Refusal> {
        let expires = !permit.credential.is_lasting();
        let event = Event {
            rule: Some(permit.rule.to_string()),
            credential: Some(permit.name.to_owned()),
            scope: expires.then(|| permit.scope.clone()),
            host: permit.target.as_ref().map(|target| target.host.to_string()),
            port: permit.target.as_ref().map(|target| target.port),
            jti: expires.then(|| minted.id.to_string()),
            ttl: expires.then_some(minted.token.expires_in),
            detail: minted.known_as.clone(),
            ..permit.caller.event(Kind::TokenIssued, Severity::Info)
        };
        let recorded = self.audit.record(&event);
        recorded.map_err(|error| Refusal::Unavailable { cause: error.to_string() })?;
        self.issued.with_label_values(&[permit.name]).inc();
        Ok(minted.deliver())
    }

    pub(crate) fn denied(&self, caller: &Caller, asked: Option<&TokenRequest>, refusal: &Refusal) {
        let (reason, severity) = refusal.alert();
        let grant = asked.and_then(|asked| caller.policy.grant(&asked.credential));
        self.denial(&Event {
            reason,
            rule: grant.map(|grant| grant.location.to_string()),
            status: Some(refusal.status().as_u16()),
            credential: asked.map(|asked| Event::untrusted(&asked.credential)),
            scope: asked.and_then(|asked| asked.scope.as_deref()).map(Event::untrusted),
            detail: Some(refusal.detail()),
            ..caller.event(Kind::TokenDenied, severity)
        });
    }

    pub(crate) fn not_injected(&self, caller: &Caller, asked: &Inject, refusal: &Refusal) {
        let (reason, severity) = refusal.alert();
        let target = Target::parse(&asked.target, None).ok();
        self.denial(&Event {
            reason,
            host: target.as_ref().map(|target| target.host.to_string()),
            port: target.map(|target| target.port),
            status: Some(refusal.status().as_u16()),
            credential: Some(Event::untrusted(&asked.credential)),
            detail: Some(refusal.detail()),
            ..caller.event(Kind::TokenDenied, severity)
        });
    }

    /// One event for the refusals that were too many to have their own.
    pub(crate) fn flood(&self, principal: &Principal, labels: Labels, count: u64) {
        self.denial(&Event {
            reason: Some(Reason::RateLimited),
            session: principal.session().map(ToString::to_string),
            caller: principal.session().is_none().then(|| principal.to_string()),
            labels,
            count,
            detail: Some("refusals past denials_per_minute or connections_per_caller".to_owned()),
            ..Event::new(Kind::TokenDenied, Severity::Medium)
        });
    }

    fn denial(&self, event: &Event) {
        let reason = event.reason.map_or("unavailable".to_owned(), |reason| reason.to_string());
        self.denied.with_label_values(&[reason]).inc_by(event.count);
        // The refusal stands either way, and a log that cannot be written shows in /readyz.
        let _ = self.audit.record(event);
    }
}
