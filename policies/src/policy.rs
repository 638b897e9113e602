//! The decision. Default deny, and a deny beats any allow.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use http::Uri;

use crate::address::embedded_v4;
use crate::file::{Mode, Tunnel};
use crate::index::RuleSet;
use crate::rule::{AddressMode, Effect, Terms};
use crate::session::{Overlay, Quarantine};
use crate::{
    Grant, Network, Prefilter, Reason, Rule, Target, TestCase, guards, is_metadata, is_public,
};

/// What a sandbox may do. The default one denies everything.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub(crate) mode: Mode,
    pub(crate) rules: Arc<RuleSet>,
    pub(crate) grants: Arc<[Grant]>,
    pub(crate) quarantine: Quarantine,
    pub(crate) overlay: Option<Arc<Overlay>>,
    pub(crate) prefilter: Option<Prefilter>,
    pub(crate) tests: Arc<[TestCase]>,
}

/// Proof that a policy allows a target. Only [`Policy::decide`] makes one, and the proxy's resolver
/// takes one, so a refused name cannot reach DNS.
#[derive(Clone, Debug)]
pub struct Permit {
    target: Target,
    /// Every allow for this host and port: the policy's, and then the session's.
    pub(crate) rules: Vec<Arc<Rule>>,
    /// How many of them are the policy's.
    pub(crate) shared: usize,
    /// The policy's guards, where only the session allows the target. They can only refuse.
    pub(crate) guards: Vec<Arc<Rule>>,
    /// Those of `rules` that admit this request, if any rule is narrow.
    pub(crate) admitting: Option<Vec<Arc<Rule>>>,
    unlisted: Option<Reason>,
}

/// Why a policy refuses.
#[derive(Clone, Debug)]
pub struct Denial {
    pub reason: Reason,
    /// The rule that denies, or the one that came closest to allowing.
    pub rule: Option<Arc<Rule>>,
    /// False for expected noise.
    pub alert: bool,
    pub(crate) why: Option<&'static str>,
}

impl Policy {
    /// A policy that enforces these rules, and grants nothing.
    pub fn from_rules(rules: Vec<Rule>, prefilter: Option<Prefilter>) -> Result<Self, String> {
        let rules = RuleSet::new(rules).map_err(|error| error.to_string())?;
        Ok(Self { rules: rules.into(), prefilter, ..Self::default() })
    }

    /// What has to pass before [`Self::decide`] is asked. `url` is that of a plain request to the proxy.
    pub fn check_prefilter(&self, target: &Target, url: Option<&Uri>) -> Result<(), Denial> {
        match &self.prefilter {
            Some(prefilter) => prefilter.check(target, url),
            None => Ok(()),
        }
    }

    pub fn decide(&self, target: &Target) -> Result<Permit, Denial> {
        let mut allows = Vec::new();
        let mut quiet_deny = None;
        let mut other_port = None;
        let mut restricted = false;
        let denies_only = self.overlay.as_ref().is_some_and(|overlay| overlay.denies_only);
        let mut shared = 0;
        let of_policy =
            self.rules.matching(&target.host).filter(|rule| !denies_only || rule.terms().is_none());
        let of_session = self.overlay.iter().flat_map(|overlay| {
            overlay.presets.0.matching(&target.host).chain(overlay.allows.matching(&target.host))
        });
        let rules = of_policy.map(|rule| (rule, true)).chain(of_session.map(|rule| (rule, false)));
        for (rule, is_shared) in rules {
            match (&rule.effect, rule.ports.contains(target.port)) {
                (Effect::Deny { alert: true }, true) => {
                    return Err(Denial::new(Reason::HostDenied, Some(rule)));
                }
                (Effect::Deny { alert: false }, true) => quiet_deny = quiet_deny.or(Some(rule)),
                (Effect::Deny { .. }, false) => {}
                (Effect::Allow(_), true) => {
                    allows.push(rule.clone());
                    shared += usize::from(is_shared);
                }
                (Effect::Allow(terms), false) => {
                    other_port = other_port.or(Some(rule));
                    restricted |= terms.needs_requests() || terms.upload_limit.is_some();
                }
            }
        }
        if quiet_deny.is_some() {
            return Err(Denial { alert: false, ..Denial::new(Reason::HostDenied, quiet_deny) });
        }
        let mut unlisted = None;
        if allows.is_empty() {
            let reason =
                if other_port.is_some() { Reason::PortNotAllowed } else { Reason::HostNotAllowed };
            // Another port of the same host would be a way around a rule's restrictions.
            if !self.only_reports() || restricted {
                return Err(Denial::new(reason, other_port));
            }
            unlisted = Some(reason);
        }
        let guards =
            if shared == 0 && unlisted.is_none() { self.guards(target) } else { Vec::new() };
        Ok(Permit {
            target: target.clone(),
            rules: allows,
            shared,
            guards,
            admitting: None,
            unlisted,
        })
    }

    fn guards(&self, target: &Target) -> Vec<Arc<Rule>> {
        let allows = self.rules.matching(&target.host).filter(|rule| rule.terms().is_some());
        guards::on_port(&Vec::from_iter(allows), target.port).into_iter().cloned().collect()
    }

    /// Whether it says `mode = "report"`, and so lets unlisted hosts through.
    pub fn only_reports(&self) -> bool {
        self.mode == Mode::Report
    }

    /// Whether any of its rules needs TLS interception.
    pub fn may_intercept_tls(&self) -> bool {
        let presets = self.overlay.iter().flat_map(|overlay| overlay.presets.rules());
        self.rules().iter().chain(presets).any(|rule| rule.intercepts_tls())
    }

    pub fn grant(&self, credential: &str) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.credential == credential)
    }

    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    pub fn tests(&self) -> &[TestCase] {
        &self.tests
    }

    /// Every `[[allow]]` and `[[deny]]`, those of presets first.
    pub fn rules(&self) -> &[Arc<Rule>] {
        self.rules.rules()
    }
}

impl Permit {
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Why the target would be refused, if only `mode = "report"` lets it through.
    pub fn unlisted(&self) -> Option<Reason> {
        self.unlisted
    }

    /// The first rule that allows the target.
    pub fn rule(&self) -> Option<&Arc<Rule>> {
        self.admitting.as_ref().unwrap_or(&self.rules).first()
    }

    /// Whether a tunnel may carry any protocol, unchecked.
    pub fn any_protocol(&self) -> bool {
        self.terms().any(|terms| terms.tunnel == Tunnel::Tcp) && !self.intercepts_tls()
    }

    /// Whether a tunnel that does not start with TLS may carry any protocol.
    pub fn checks_only_tls(&self) -> bool {
        !matches!(self.target.port, 80 | 443)
            && self.terms().any(|terms| terms.tunnel == Tunnel::CheckOnlyTls)
    }

    /// The address guard: a non-public address must be listed by a rule or in `internal`. An address
    /// that `is_own` counts as non-public, since it leads back to this host.
    pub fn check_address(
        &self,
        ip: IpAddr,
        internal: &[Network],
        is_own: impl Fn(IpAddr) -> bool,
    ) -> Result<(), Denial> {
        let takes_any = self.terms().any(|terms| terms.address_mode == AddressMode::AnyButMetadata);
        if takes_any && !is_metadata(ip) {
            return Ok(());
        }
        let mut listed = self.terms().flat_map(|terms| &terms.addresses).chain(internal);
        if listed.any(|network| network.opens(ip)) || (is_public(ip) && !is_own(embedded_v4(ip))) {
            return Ok(());
        }
        Err(Denial::new(Reason::AddressNotAllowed, self.rule()))
    }

    /// Passes if this permit lists every network that `other` does.
    pub fn admits_addresses_of(&self, other: &Self) -> Result<(), Denial> {
        let lists = |network| self.terms().any(|terms| terms.addresses.contains(network));
        match other.terms().flat_map(|terms| &terms.addresses).all(lists) {
            true => Ok(()),
            false => Err(Denial::new(Reason::AddressNotAllowed, self.rule())),
        }
    }

    /// Of the rules that admit the request.
    pub(crate) fn terms(&self) -> impl Iterator<Item = &Terms> {
        self.admitting.as_ref().unwrap_or(&self.rules).iter().filter_map(|rule| rule.terms())
    }

    /// Of every allow and every guard.
    pub(crate) fn all_terms(&self) -> impl Iterator<Item = &Terms> {
        self.rules.iter().chain(&self.guards).filter_map(|rule| rule.terms())
    }
}

impl Denial {
    pub fn new(reason: Reason, rule: Option<&Arc<Rule>>) -> Self {
        Self { reason, rule: rule.cloned(), alert: true, why: None }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(why) = self.why {
            return f.write_str(why);
        }
        f.write_str(match self.reason {
            Reason::HostDenied => "the policy denies this host",
            Reason::PortNotAllowed => "the policy allows this host only on other ports",
            Reason::AddressNotAllowed => {
                "it leads to a non-public address that its rule's `addresses` do not list"
            }
            _ => "this host is not on the allowlist",
        })
    }
}
