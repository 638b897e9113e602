//! The decision. Default deny, and a deny beats any allow.

use std::sync::Arc;

use http::Uri;
use portcullis_files::{Invalid, Problem, Source};

use crate::file::{Mode, PolicyFile, Tunnel};
use crate::index::RuleSet;
use crate::rule::{Effect, HostMatcher};
use crate::session::{self, Overlay};
use crate::{
    Denial, Grant, Host, HostPattern, Interception, Outline, Permit, PolicyLimits, Prefilter,
    Presets, Quarantine, Reason, Rule, Target, TestCase, admit, guards, lint, load,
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
    pub(crate) withheld: Arc<[String]>,
    pub(crate) interception: Option<Interception>,
    pub(crate) budget: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum RuleOrigin {
    Policy,
    Session,
}

impl Policy {
    /// What has to pass before [`Self::decide`] is asked. `url` is that of a plain request to the proxy.
    pub fn check_prefilter(&self, target: &Target, url: Option<&Uri>) -> Result<(), Denial> {
        match &self.prefilter {
            Some(prefilter) => prefilter.check(target, url),
            None => Ok(()),
        }
    }

    pub fn decide(&self, target: &Target) -> Result<Permit, Denial> {
        self.decide_with(target, None)
    }

    /// For a target that a person has approved. It counts as a host that the session allows, so denies and
    /// guards hold.
    pub fn decide_approved(&self, target: &Target) -> Result<Permit, Denial> {
        match self.decide(target) {
            Err(denial) if denial.is_unlisted && self.asks() => {
                self.decide_with(target, Some(&session::approved(target)))
            }
            decided => decided,
        }
    }

    fn decide_with(&self, target: &Target, approved: Option<&Arc<Rule>>) -> Result<Permit, Denial> {
        let mut allows = Vec::new();
        let mut from_policy = 0;
        let mut quiet_deny = None;
        let mut expected_noise = None;
        let mut other_port = None;
        let mut is_restricted = false;
        let approved = approved.map(|rule| (rule, RuleOrigin::Session));
        for (rule, origin) in self.matching(&target.host).chain(approved) {
            match (&rule.effect, rule.ports.contains(target.port)) {
                (Effect::Deny { alert: true }, true) => {
                    return Err(Denial::new(Reason::HostDenied, Some(rule)));
                }
                // It only says that a refusal needs no alert, so the user can still allow the host.
                (Effect::Deny { alert: false }, true) if origin == RuleOrigin::Session => {
                    expected_noise = Some(rule);
                }
                (Effect::Deny { alert: false }, true) => quiet_deny = quiet_deny.or(Some(rule)),
                (Effect::Deny { .. }, false) => {}
                (Effect::Allow(_), true) => {
                    allows.push(rule.clone());
                    if origin == RuleOrigin::Policy {
                        from_policy += 1;
                    }
                }
                (Effect::Allow(options), false) => {
                    other_port = other_port.or(Some(rule));
                    is_restricted |= options.needs_interception()
                        || options.ask
                        || options.requests_per_minute.is_some()
                        || options.upload_limit.is_some();
                }
            }
        }
        let yields = quiet_deny.is_none();
        let quiet_deny = quiet_deny.or(expected_noise.filter(|_| allows.is_empty()));
        if quiet_deny.is_some() {
            return Err(Denial {
                alert: false,
                yields,
                ..Denial::new(Reason::HostDenied, quiet_deny)
            });
        }
        let mut unlisted = None;
        if allows.is_empty() {
            let reason =
                if other_port.is_some() { Reason::PortNotAllowed } else { Reason::HostNotAllowed };
            // Another port of the same host would be a way around a rule's restrictions.
            if !self.only_reports() || is_restricted {
                return Err(Denial {
                    is_unlisted: !is_restricted,
                    ..Denial::new(reason, other_port)
                });
            }
            unlisted = Some(reason);
        }
        let only_session_allows = from_policy == 0 && unlisted.is_none();
        let guards = if only_session_allows { self.guards(target) } else { Vec::new() };
        Ok(Permit::new(target.clone(), allows, from_policy, guards, unlisted))
    }

    /// The rules in force for `host`, on any port: the policy's, and then the session's.
    fn matching(&self, host: &Host) -> impl Iterator<Item = (&Arc<Rule>, RuleOrigin)> {
        self.as_written(host).flat_map(move |(rule, origin)| {
            let rules = match (&rule.stand_ins, &self.interception) {
                // The preset's routes bound a key that the user's own rule lends, as they do its own.
                (Some(it), _) if it.gets_key && self.lends_own_key(host) => &it.keyed,
                (_, Some(interception)) => interception.resolve(rule),
                (_, None) => std::slice::from_ref(rule),
            };
            rules.iter().map(move |rule| (rule, origin))
        })
    }

    fn lends_own_key(&self, host: &Host) -> bool {
        self.as_written(host).any(|(rule, _)| {
            let is_broad = !rule.is_narrow() && rule.ports.contains(443);
            is_broad && !rule.is_from_preset() && rule.injection().is_some()
        })
    }

    fn as_written(&self, host: &Host) -> impl Iterator<Item = (&Arc<Rule>, RuleOrigin)> {
        let denies_only = self.overlay.as_ref().is_some_and(|overlay| overlay.denies_only);
        let of_policy =
            self.rules.matching(host).filter(move |rule| !denies_only || !rule.is_allow());
        let of_session = self.overlay.iter().flat_map(|overlay| overlay.matching(host));
        let of_policy = of_policy.map(|rule| (rule, RuleOrigin::Policy));
        of_policy.chain(of_session.map(|rule| (rule, RuleOrigin::Session)))
    }

    /// `rules`, with those of plain presets replaced if this policy is [intercepted](Self::intercepted).
    pub fn resolve<'r>(
        &'r self,
        rules: impl IntoIterator<Item = &'r Arc<Rule>>,
    ) -> impl Iterator<Item = &'r Arc<Rule>> {
        rules.into_iter().flat_map(|rule| match &self.interception {
            Some(interception) => interception.resolve(rule),
            None => std::slice::from_ref(rule),
        })
    }

    /// This policy for a sandbox that trusts the gate's CA.
    pub fn intercepted(self, interception: Option<Interception>) -> Self {
        Self { interception, ..self }
    }

    /// Its rules for a reader, less the presets' routes that its own rules replace.
    pub fn outlines(&self) -> Vec<Outline> {
        let is_replaced = |rule: &Rule| {
            let HostMatcher::Pattern(HostPattern::Exact(host)) = &rule.hosts else { return false };
            let rules = self.resolve(self.rules.matching(host)).filter(|it| it.is_narrow());
            let (routes, own): (Vec<_>, Vec<_>) = rules.partition(|it| it.is_route_list());
            own.iter().any(|it| it.ports.contains(443) && !admit::extends(it, &routes))
        };
        let rules =
            self.resolve(self.rules()).filter(|it| !(it.is_route_list() && is_replaced(it)));
        rules.map(|rule| Outline::of(rule)).collect()
    }

    fn guards(&self, target: &Target) -> Vec<Arc<Rule>> {
        let allows = self.resolve(self.rules.matching(&target.host)).filter(|rule| rule.is_allow());
        guards::on_port(&Vec::from_iter(allows), target.port).into_iter().cloned().collect()
    }

    /// Parses within the default limits.
    pub fn parse(source: &Source) -> Result<Self, Invalid> {
        Self::parse_within(source, PolicyLimits::default())
    }

    pub fn parse_within(source: &Source, limits: PolicyLimits) -> Result<Self, Invalid> {
        load::policy(source, limits)
    }

    /// A policy that enforces these rules, and grants nothing.
    pub fn from_rules(rules: Vec<Rule>, prefilter: Option<Prefilter>) -> Result<Self, String> {
        let rules = RuleSet::new(rules).map_err(|error| error.to_string())?;
        Ok(Self { rules: rules.into(), prefilter, ..Self::default() })
    }

    /// This policy with presets and more hosts, each on its one port or else on 80 and 443, all within
    /// its guards. With `denies_only`, they are all that it allows, even in report mode, and it grants nothing.
    pub fn for_session(
        &self,
        presets: &Presets,
        hosts: impl Iterator<Item = (HostPattern, Option<u16>)>,
        denies_only: bool,
    ) -> Self {
        let mut policy = self.clone();
        policy.overlay = Some(Arc::new(Overlay::new(presets, hosts, denies_only)));
        if denies_only {
            if policy.only_reports() {
                policy.mode = Mode::Enforce;
            }
            policy.grants = Arc::default();
        }
        policy
    }

    /// The JSON Schema of a policy file.
    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(PolicyFile)
    }

    /// The text of the policy that applies when there is no config.
    pub fn starter() -> Source {
        Source::new("starter policy", include_str!("../examples/starter.toml"))
    }

    /// The warnings about this policy, which was parsed from `source`.
    pub fn lint(&self, source: &Source) -> Vec<Problem> {
        lint::warnings(self, source)
    }

    /// The `[[allow]]`s that give a file this host as a session would have it. They never allow more.
    pub fn rules_for_host(&self, host: &HostPattern, ports: &[u16], is_tcp: bool) -> String {
        let is_tcp = is_tcp || ports.iter().all(|&port| session::tunnel_on(port) == Tunnel::Tcp);
        guards::rules_for_host(self, host, ports, is_tcp, Vec::new())
    }

    /// The same for a service on loopback, whatever its protocol.
    pub fn rules_for_local_service(&self, host: &HostPattern, port: u16) -> String {
        let addresses = crate::LOOPBACK.iter().filter_map(|it| it.parse().ok()).collect();
        guards::rules_for_host(self, host, &[port], true, addresses)
    }

    /// The same for a preset. `None` if this policy guards none of its hosts, so that its name will do.
    pub fn rules_for_preset(&self, preset: &Presets) -> Option<String> {
        guards::rules_for_preset(self, preset)
    }

    pub fn quarantine(&self) -> Quarantine {
        self.quarantine
    }

    /// Whether it says `mode = "report"`, and so lets unlisted hosts through.
    pub fn only_reports(&self) -> bool {
        self.mode == Mode::Report
    }

    /// This policy, as if it said `mode = "report"`.
    pub fn in_report_mode(&self) -> Self {
        Self { mode: Mode::Report, ..self.clone() }
    }

    /// Whether an unlisted host waits for a person.
    pub fn asks(&self) -> bool {
        self.mode == Mode::Ask
    }

    /// This policy, as if it said `mode = "ask"`.
    pub fn in_ask_mode(self) -> Self {
        Self { mode: Mode::Ask, ..self }
    }

    /// Whether any of its rules needs TLS interception.
    pub fn may_intercept_tls(&self) -> bool {
        self.in_force().any(Rule::intercepts_tls)
    }

    /// Its rules and its session's, but for the hosts that the session adds.
    pub(crate) fn in_force(&self) -> impl Iterator<Item = &Rule> {
        let presets = self.overlay.iter().flat_map(|overlay| overlay.presets.rules());
        self.resolve(self.rules().iter().chain(presets)).map(|rule| &**rule)
    }

    /// This policy, with a limit on the tokens of all model APIs together.
    pub fn with_budget(self, budget: Option<u64>) -> Self {
        Self { budget, ..self }
    }

    pub fn budget(&self) -> Option<u64> {
        self.budget
    }

    pub fn grant(&self, credential: &str) -> Option<&Grant> {
        self.grants.iter().find(|grant| grant.credential == credential)
    }

    /// This policy, less its use of these credentials.
    pub fn withholding(&self, credentials: &[String]) -> Self {
        let grants = self.grants.iter().filter(|grant| !credentials.contains(&grant.credential));
        Self { grants: grants.cloned().collect(), withheld: credentials.into(), ..self.clone() }
    }

    /// Whether a rule's `inject` of this credential must not be honoured.
    pub fn withholds(&self, credential: &str) -> bool {
        self.withheld.iter().any(|name| name == credential)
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
