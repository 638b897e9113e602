//! The policies that a config names, checked against that config.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use portcullis_api::link::{Allowance, Base, Terms};
use portcullis_files::{Invalid, Period, Problem, Source, nearest};
use portcullis_policies::{Grant, Injection, Policy};

use crate::{Config, Credential, SessionRules};

/// All that a reload changes.
#[derive(Debug)]
pub struct Policies {
    /// The config as it was read with them. Its clients, users and credentials are the ones in force.
    pub config: Arc<Config>,
    /// For callers with no session.
    pub default: Arc<Policy>,
    /// What a session may name.
    pub named: BTreeMap<String, Arc<Policy>>,
    /// A change to any of these brings a reload.
    pub files: Vec<PathBuf>,
}

impl Policies {
    pub fn load(config: Config) -> Result<Self, Invalid> {
        let default = match Self::default_source(&config)? {
            Some(source) => Self::parse(&source, &config)?,
            None => Policy::default(),
        };
        let mut named = BTreeMap::new();
        for (name, path) in &config.policies {
            let source = Source::read_within(path, config.limits.policy_size)?;
            named.insert(name.clone(), Arc::new(Self::parse(&source, &config)?));
        }
        let tls = config.proxy.tls.iter().flat_map(|tls| [&tls.cert_file, &tls.key_file]);
        let passwords = config.proxy.users.iter().filter_map(|user| user.password.path());
        let files = config
            .file
            .iter()
            .chain(&config.policy)
            .chain(config.policies.values())
            .chain(tls)
            .chain(passwords)
            .cloned()
            .collect();
        Ok(Self { config: Arc::new(config), default: Arc::new(default), named, files })
    }

    /// The policy of a session at this moment, the same in both services. If its named policy has left
    /// the config, it may do nothing: that policy's denies are unknown.
    pub fn for_session(&self, terms: &Terms, rules: &SessionRules, now: Timestamp) -> Arc<Policy> {
        let current = terms.allow.iter().filter(|it| it.until.is_none_or(|until| until > now));
        self.with_hosts(terms, rules, current)
    }

    /// The same without the session's own hosts, which no credential depends on.
    pub fn for_credentials(&self, terms: &Terms, rules: &SessionRules) -> Arc<Policy> {
        self.with_hosts(terms, rules, std::iter::empty())
    }

    fn with_hosts<'a>(
        &self,
        terms: &Terms,
        rules: &SessionRules,
        hosts: impl Iterator<Item = &'a Allowance>,
    ) -> Arc<Policy> {
        let base = match &terms.base {
            Base::Default | Base::DeniesOnly => Some(&*self.default),
            Base::Named(name) => self.named.get(name).map(Arc::as_ref),
            Base::Own(_) => rules.policy.as_ref(),
        };
        let Some((base, presets)) = base.zip(rules.presets.as_ref()) else { return Arc::default() };
        let hosts = hosts.map(|allowance| (allowance.host.clone(), allowance.port));
        Arc::new(base.for_session(presets, hosts, terms.base == Base::DeniesOnly))
    }

    /// The text of the policy for callers with no session, if they have one.
    pub fn default_source(config: &Config) -> Result<Option<Source>, Invalid> {
        Ok(match (&config.policy, &config.file) {
            (Some(path), _) => Some(Source::read_within(path, config.limits.policy_size)?),
            (None, None) => Some(Policy::starter()),
            (None, Some(_)) => None,
        })
    }

    /// A policy whose every grant and injection the config can honour.
    pub fn parse(source: &Source, config: &Config) -> Result<Policy, Invalid> {
        Self::parse_with_keys(source, config, &config.session_keys)
    }

    /// The same for a session that brings the `keys` of some credentials itself.
    pub fn parse_with_keys(
        source: &Source,
        config: &Config,
        keys: &[String],
    ) -> Result<Policy, Invalid> {
        let policy = Policy::parse_within(source, config.limits.policy())?;
        let problems =
            policy.grants().iter().filter_map(|grant| check_grant(grant, source, config).err());
        let mut injections: Vec<_> =
            policy.rules().iter().filter_map(|rule| rule.injection()).collect();
        // A preset's rules all have its place.
        injections.dedup();
        injections.retain(|(injection, _)| !keys.contains(&injection.credential));
        let unfit = injections.into_iter().filter_map(|(injection, span)| {
            Some(source.error(span, &check_injection(injection, config).err()?))
        });
        Invalid::unless(problems.chain(unfit).collect(), policy)
    }
}

fn check_grant(grant: &Grant, source: &Source, config: &Config) -> Result<(), Problem> {
    let name = &grant.credential;
    let span = grant.credential_span.clone();
    let credential =
        find(name, "this grant", config).map_err(|why| source.error(span.clone(), &why))?;
    if credential.is_lasting() {
        let mend = format!("write inject = {name:?} in the [[allow]] for its host");
        let kind = credential.kind();
        return Err(
            source.error(span, &format!("a {kind} secret lasts, so it cannot be granted\n{mend}"))
        );
    }
    match (grant.ttl, &grant.ttl_span) {
        (Some(ttl), Some(span)) if ttl > credential.max_ttl() => {
            let max = Period(credential.max_ttl());
            let mend =
                format!("lower it, or raise max_ttl under [credentials.{name}] in the config");
            Err(source.error(
                span.clone(),
                &format!("this is longer than the credential's max_ttl of {max}\n{mend}"),
            ))
        }
        _ => Ok(()),
    }
}

fn check_injection(injection: &Injection, config: &Config) -> Result<(), String> {
    let credential = find(&injection.credential, "what injects it", config)?;
    let kind = credential.kind();
    if credential.placement().is_none() {
        return Err(format!(
            "the kind {kind} cannot be injected\nname a jwt, kv or file credential"
        ));
    }
    if credential.is_lasting() && !injection.scopes.is_empty() {
        return Err(format!("a {kind} secret has no scopes\nremove this rule's `scopes`"));
    }
    Ok(())
}

fn find<'c>(name: &str, user: &str, config: &'c Config) -> Result<&'c Credential, String> {
    config.credentials.get(name).ok_or_else(|| {
        let mend = match nearest(name, config.credentials.keys().map(String::as_str)) {
            Some(near) => format!("did you mean {near:?}?"),
            None => format!("add [credentials.{name}] to the config, or remove {user}"),
        };
        format!("the config has no credential {name:?}\n{mend}")
    })
}
