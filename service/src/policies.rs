//! The policies that a config names, checked against that config.

use std::path::PathBuf;
use std::sync::Arc;

use portcullis_policies::{Grant, Invalid, Period, Policy, Problem, Source, nearest};

use crate::Config;

/// All that a reload changes.
#[derive(Debug)]
pub struct Policies {
    /// The config as it was read with them. Its clients, users and credentials are the ones in force.
    pub config: Arc<Config>,
    /// For callers with no session.
    pub default: Arc<Policy>,
    /// A change to any of these brings a reload.
    pub files: Vec<PathBuf>,
}

impl Policies {
    pub fn load(config: Config) -> Result<Self, Invalid> {
        let default = match Self::default_source(&config)? {
            Some(source) => Self::parse(&source, &config)?,
            None => Policy::default(),
        };
        let passwords = config.proxy.users.iter().filter_map(|user| user.password.path());
        let files = config.file.iter().chain(&config.policy).chain(passwords).cloned().collect();
        Ok(Self { config: Arc::new(config), default: Arc::new(default), files })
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
