//! The verdict on a URL, from the code that enforces it. Nothing is sent, and no DNS server is asked.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use http::header::{HOST, UPGRADE};
use http::{Method, Request, request};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use portcullis_api::Peer;
use portcullis_config::{FixedConfig, Listen, LiveConfig};
use portcullis_policies::{InvalidHost, Permit, Policy, Reason, Target, Verdict};
use prometheus::Registry;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::account::{Access, Account, Accounting, Action, Caller, Meters, Owner};
use crate::exchange::{Inspection, Screen, charge_head};
use crate::listener::{Admitted, Framing, Scope, admit, default_port, shown};
use crate::metrics::Metrics;
use crate::refusal::{NOT_WEB, Refusal};
use crate::upstream::{Resolver, ThisHost};

/// What a client escapes in a query before it sends it.
const QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>');

/// A proxy with no sockets and no log.
pub struct Explainer {
    resolver: Arc<Resolver>,
    screen: Screen,
    metrics: Metrics,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub allowed: bool,
    verdict: &'static str,
    method: String,
    host: String,
    port: Option<u16>,
    reason: Option<Reason>,
    /// The deciding rule, as `file:line`.
    rule: Option<String>,
    detail: Option<String>,
    #[serde(skip)]
    rule_text: String,
}

/// What a client would send for a URL.
struct Question {
    method: Method,
    authority: String,
    target: Result<Target, InvalidHost>,
    /// The path and the query. `None` for a bare tunnel.
    rest: Option<String>,
    is_tls: bool,
    is_websocket: bool,
    body: Option<String>,
}

impl Explainer {
    pub fn new(fixed: &FixedConfig, live: Arc<LiveConfig>) -> anyhow::Result<Self> {
        let listeners = fixed.listen.iter().filter_map(|listen| match listen {
            Listen::Tcp(address) | Listen::Tls(address) => Some(*address),
            Listen::Unix(_) => None,
        });
        Ok(Self {
            resolver: Arc::new(Resolver::new(live, ThisHost::new(listeners.collect())?)),
            screen: Screen::new(fixed),
            metrics: Metrics::register(&Registry::new())?,
        })
    }

    /// `url` is an http or https URL, or `host[:port]` for a tunnel.
    pub fn explain(
        &self,
        policy: &Arc<Policy>,
        method: &str,
        url: &str,
        body: Option<&str>,
    ) -> anyhow::Result<Explanation> {
        let question = Question { body: body.map(str::to_owned), ..Question::parse(method, url)? };
        let verdict = match &question.target {
            Ok(target) => self.verdict(&self.caller(policy), &question, target)?,
            Err(invalid) => Err(Refusal::InvalidHost(*invalid)),
        };
        Ok(Explanation::new(&question, &verdict))
    }

    /// A new one for each question, so that no earlier denial counts against it.
    fn caller(&self, policy: &Arc<Policy>) -> Caller {
        let rules = self.resolver.account_rules();
        let accounting =
            Accounting::new(rules, 0, Meters::default(), self.metrics.clone(), |_| (), || true);
        let peer = Peer::Uid(0);
        let owner = Owner::Peer { peer, user: None };
        let account = Account::new(accounting, owner, Access::Granted(policy.clone()));
        Caller::new(peer, Arc::new(account), None)
    }

    /// As a client does, it asks for a tunnel first where the URL needs one. The proxy sees the
    /// request inside only if it intercepts the TLS.
    fn verdict(
        &self,
        caller: &Caller,
        question: &Question,
        target: &Target,
    ) -> anyhow::Result<Outcome> {
        let mut scope = Scope::Proxy;
        if question.is_tls || question.rest.is_none() {
            let connect = Request::connect(target.to_string()).body(())?.into_parts().0;
            match self.ask(caller, &connect, None, scope, question.rest.is_none()) {
                Ok(Some(permit)) if permit.intercepts_tls() && question.rest.is_some() => {}
                // The gate's own routes have no TLS, so its handshake is no request to them.
                Ok(None) if question.rest.is_some() => return Ok(Err(Refusal::Protocol(NOT_WEB))),
                outcome => return Ok(outcome),
            }
            scope = Scope::Intercepted(target);
        }
        Ok(self.ask(caller, &question.head(target)?, question.body.as_deref(), scope, true))
    }

    /// The steps of the main path that come before a byte is sent. An intercepted tunnel has no
    /// address of its own, unless it `is_final` and so stands for its requests.
    fn ask(
        &self,
        caller: &Caller,
        head: &request::Parts,
        body: Option<&str>,
        scope: Scope<'_>,
        is_final: bool,
    ) -> Outcome {
        let cancel = CancellationToken::new();
        let framing = Framing { has_body: body.is_some(), ..Framing::default() };
        let admitted = admit(caller, head, framing, scope, &self.screen, &cancel);
        let flow = match admitted.map_err(|rejection| *rejection.refusal)? {
            Admitted::Flow(flow) => flow,
            Admitted::Internal(_) => return Ok(None),
            Admitted::Question(subject) => return Err(Refusal::Unapproved(subject)),
        };
        match flow.action {
            Action::Tunnel => flow.charge(0, 1)?,
            Action::Request(_) => {
                Inspection::of(&flow, head).map_or(Ok(()), |it| it.try_out(&flow, body))?;
                let body = body.unwrap_or_default();
                self.screen
                    .check(&flow, &mut head.clone())?
                    .map_or(Ok(()), |it| it.try_out(body))?;
                charge_head(&flow, head, Some(body.len() as u64))?;
            }
        }
        if is_final || !flow.permit.intercepts_tls() {
            self.resolver.check_without_dns(&flow.permit)?;
        }
        Ok(Some(flow.permit.clone()))
    }
}

/// There is no permit for `portcullis.internal`, which needs no rule.
type Outcome = Result<Option<Permit>, Refusal>;

impl Question {
    fn parse(method: &str, url: &str) -> anyhow::Result<Self> {
        let parsed = method.to_ascii_uppercase().parse().ok().filter(|_| !method.contains('.'));
        let method: Method =
            parsed.with_context(|| format!("{method:?} is not a method; the URL comes last"))?;
        let url = url.trim();
        let (scheme, after_scheme) = url.split_once("://").unwrap_or(("https", url));
        let scheme = scheme.to_ascii_lowercase();
        if !matches!(scheme.as_str(), "http" | "https" | "ws" | "wss") {
            bail!("the proxy knows no {scheme}:// URLs; for a tunnel, write HOST:PORT");
        }
        // A client keeps the fragment to itself, and sends a URL's user and password as a header.
        let sent = after_scheme.split('#').next().unwrap_or_default();
        let (authority, rest) = sent.split_at(sent.find(['/', '?']).unwrap_or(sent.len()));
        let authority = authority.rsplit('@').next().unwrap_or_default();
        let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        let path = if path.is_empty() { "/" } else { path };
        let is_request = url.contains(['/', '?']) && method != Method::CONNECT;
        let port = default_port(Some(&scheme));
        Ok(Self {
            method: if is_request { method } else { Method::CONNECT },
            authority: authority.to_owned(),
            target: Target::parse(authority, Some(port)),
            rest: is_request.then(|| format!("{path}{}", utf8_percent_encode(query, QUERY))),
            is_tls: port == 443,
            is_websocket: scheme.starts_with("ws"),
            body: None,
        })
    }

    fn head(&self, target: &Target) -> anyhow::Result<request::Parts> {
        let rest = self.rest.as_deref().unwrap_or("/");
        let uri = if self.is_tls { rest.to_owned() } else { format!("http://{target}{rest}") };
        let mut request =
            Request::builder().method(&self.method).uri(uri).header(HOST, target.to_string());
        if self.is_websocket {
            request = request.header(UPGRADE, "websocket");
        }
        Ok(request.body(()).context("the URL's path is malformed")?.into_parts().0)
    }
}

impl Explanation {
    fn new(question: &Question, outcome: &Outcome) -> Self {
        let (verdict, reason, rule, detail) = match outcome {
            Ok(None) => ("allow", None, None, None),
            Ok(Some(permit)) if permit.unlisted().is_none() => ("allow", None, permit.rule(), None),
            Ok(Some(permit)) => {
                let detail = "mode = \"report\" lets it through and records it";
                ("report", permit.unlisted(), permit.rule(), Some(detail.to_owned()))
            }
            Err(Refusal::Unapproved(_)) => ("ask", None, None, None),
            Err(refusal) => {
                ("deny", refusal.class().reason, refusal.rule(), Some(refusal.to_string()))
            }
        };
        let target = question.target.as_ref().ok();
        Self {
            allowed: outcome.is_ok(),
            verdict,
            method: question.method.to_string(),
            host: target
                .map_or_else(|| shown(&question.authority), |target| target.host.to_string()),
            port: target.map(|target| target.port),
            reason,
            rule: match outcome {
                Err(Refusal::Unapproved(subject)) => subject.rule.clone(),
                _ => rule.map(|rule| rule.location().to_string()),
            },
            rule_text: rule.map(|rule| rule.to_string()).unwrap_or_default(),
            detail,
        }
    }
}

impl From<Explanation> for Verdict {
    fn from(Explanation { allowed, verdict, reason, rule, detail, .. }: Explanation) -> Self {
        Self { allowed, asks: verdict == "ask", reason, rule, detail }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}  {} {}", self.verdict, self.method, self.host)?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        if let (Some(reason), Some(detail)) = (self.reason, &self.detail) {
            write!(f, "\n  reason: {reason} ({detail})")?;
        }
        if let Some(rule) = &self.rule {
            f.write_str(format!("\n  rule: {rule}  {}", self.rule_text).trim_end())?;
        }
        if let (Some(Reason::HostNotAllowed | Reason::PortNotAllowed), Some(port)) =
            (self.reason, self.port)
        {
            write!(f, "\n  to allow it, add:\n    [[allow]]\n    host = \"{}\"", self.host)?;
            if ![80, 443].contains(&port) {
                write!(f, "\n    ports = [{port}]")?;
            }
        }
        Ok(())
    }
}
