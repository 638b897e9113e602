//! The policies that a config names, checked against that config.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use portcullis_api::link::{Base, Terms};
use portcullis_policies::{Grant, Invalid, Period, Policy, Problem, Source, nearest};

use crate::Config;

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
    pub fn for_session(&self, terms: &Terms, now: Timestamp) -> Arc<Policy> {
        let base = match &terms.base {
            Base::Default | Base::DeniesOnly => Some(&self.default),
            Base::Named(name) => self.named.get(name),
        };
        let Some(base) = base else { return Arc::default() };
        let current = terms.allow.iter().filter(|it| it.until.is_none_or(|until| until > now));
        let hosts = current.map(|allowance| (allowance.host.clone(), allowance.port));
        Arc::new(base.for_session(hosts, terms.base == Base::DeniesOnly))
    }

    /// The text of the policy for callers with no session, if they have one.
    pub(crate) fn default_source(config: &Config) -> Result<Option<Source>, Invalid> {
        Ok(match (&config.policy, &config.file) {
            (Some(path), _) => Some(Source::read_within(path, config.limits.policy_size)?),
            (None, None) => Some(Policy::starter()),
            (None, Some(_)) => None,
        })
    }

    /// A policy whose every grant the config can honour.
    pub fn parse(source: &Source, config: &Config) -> Result<Policy, Invalid> {
        let policy = Policy::parse_within(source, config.limits.policy())?;
        let problems =
            policy.grants().iter().filter_map(|grant| check_grant(grant, source, config).err());
        Invalid::unless(problems.collect(), policy)
    }
}

fn check_grant(grant: &Grant, source: &Source, config: &Config) -> Result<(), Problem> {
    let name = &grant.credential;
    let Some(credential) = config.credentials.get(name) else {
        let mend = match nearest(name, config.credentials.keys().map(String::as_str)) {
            Some(near) => format!("did you mean {near:?}?"),
            None => format!("add [credentials.{name}] to the config, or remove this grant"),
        };
        return Err(source.error(
            grant.credential_span.clone(),
            &format!("the config has no credential {name:?}\n{mend}"),
        ));
    };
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
