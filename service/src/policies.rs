//! The policies that a config names, checked against that config.

use std::sync::Arc;

use portcullis_policies::{Grant, Invalid, Period, Policy, Problem, Source, nearest};

use crate::Config;

#[derive(Debug, Default)]
pub struct Policies {
    /// For callers with no session.
    pub default: Arc<Policy>,
}

impl Policies {
    pub fn load(config: &Config) -> Result<Self, Invalid> {
        let source = match (&config.policy, &config.file) {
            (Some(path), _) => Source::read(path)?,
            (None, None) => Policy::starter(),
            (None, Some(_)) => return Ok(Self::default()),
        };
        Ok(Self { default: Arc::new(Self::parse(&source, config)?) })
    }

    /// A policy whose every grant the config can honour.
    pub fn parse(source: &Source, config: &Config) -> Result<Policy, Invalid> {
        let policy = Policy::parse(source)?;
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
