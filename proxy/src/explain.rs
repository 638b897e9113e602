//! The verdict on a URL, from the code that enforces it. Nothing is sent, and no DNS server is asked.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use http::Method;
use portcullis_config::Config;
use portcullis_policies::{Policy, Reason, Rule, Target, Verdict};
use serde::Serialize;

use crate::listener::intent::{Question, default_port, shown};
use crate::refusal::Refusal;
use crate::upstream::resolver::{self, Guard};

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

impl Explanation {
    /// `url` is an http or https URL, or `host[:port]` for a tunnel.
    pub fn of(
        config: Arc<Config>,
        policy: &Policy,
        method: &str,
        url: &str,
    ) -> anyhow::Result<Self> {
        let method: Method = method
            .to_ascii_uppercase()
            .parse()
            .ok()
            .filter(|_| !method.contains('.'))
            .with_context(|| format!("{method:?} is not a method; the URL comes last"))?;
        let (scheme, rest) = url.trim().split_once("://").unwrap_or(("https", url.trim()));
        let scheme = scheme.to_ascii_lowercase();
        if !matches!(scheme.as_str(), "http" | "https" | "ws" | "wss") {
            bail!("the proxy knows no {scheme}:// URLs; for a tunnel, write HOST:PORT");
        }
        // A client sends a URL's user and password as a header.
        let authority = rest
            .split(['/', '?', '#'])
            .next()
            .and_then(|it| it.rsplit('@').next())
            .unwrap_or_default();
        let target = Target::parse(authority, Some(default_port(Some(&scheme))));
        let path = rest.find(['/', '?', '#']).map_or("", |at| &rest[at..]).split(['?', '#']).next();
        let question = Question {
            method: if url.contains('/') { method.clone() } else { Method::CONNECT },
            uri: path
                .filter(|path| !path.is_empty())
                .unwrap_or("/")
                .parse()
                .context("the URL's path is malformed")?,
            in_tunnel: true,
            over_tls: default_port(Some(&scheme)) == 443,
            overrides: false,
        };
        let guard = Guard::new(config.clone(), Vec::new())?;
        let verdict = target.clone().map_err(Refusal::from).and_then(|target| {
            let permit = question.put_to(policy, &target)?;
            if let Some(addresses) = resolver::fixed(&config, &target.host) {
                guard.check_all(&permit, addresses)?;
            }
            Ok(permit)
        });
        let rule: Option<&Arc<Rule>> =
            verdict.as_ref().map_or_else(Refusal::rule, |permit| permit.rule());
        let unlisted = verdict.as_ref().ok().and_then(|permit| permit.unlisted());
        let reported = "mode = \"report\" lets it through and records it";
        Ok(Self {
            allowed: verdict.is_ok(),
            verdict: match (&verdict, unlisted) {
                (Ok(_), None) => "allow",
                (Ok(_), Some(_)) => "report",
                (Err(_), _) => "deny",
            },
            method: method.to_string(),
            host: target
                .as_ref()
                .map_or_else(|_| shown(authority), |target| target.host.to_string()),
            port: target.ok().map(|target| target.port),
            reason: verdict.as_ref().err().and_then(|refusal| refusal.class().reason).or(unlisted),
            rule: rule.map(|rule| rule.location().to_string()),
            rule_text: rule.map(|rule| rule.to_string()).unwrap_or_default(),
            detail: verdict
                .as_ref()
                .err()
                .map(Refusal::to_string)
                .or(unlisted.map(|_| reported.into())),
        })
    }
}

impl From<Explanation> for Verdict {
    fn from(Explanation { allowed, reason, rule, .. }: Explanation) -> Self {
        Self { allowed, reason, rule }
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
            write!(f, "\n  rule: {rule}  {}", self.rule_text)?;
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
