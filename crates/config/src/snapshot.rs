//! The live config and its policies, as one value that a reload replaces.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use portcullis_api::link::{Allowance, Base, Terms};
use portcullis_files::{Invalid, Source};
use portcullis_policies::Policy;

use crate::{DefaultPolicy, LiveConfig, SessionRules, parse_policy};

#[derive(Debug)]
pub struct Snapshot {
    pub config: Arc<LiveConfig>,
    /// For callers with no session.
    pub default: Arc<LoadedPolicy>,
    /// What a session may name. `None` for one that has never loaded, and so denies all.
    pub named: BTreeMap<String, Option<Arc<LoadedPolicy>>>,
    /// Why a policy's file did not load, by its name. `None` stands for the default policy.
    pub rejected: BTreeMap<Option<String>, Invalid>,
}

/// A policy, and which version of its file it is.
#[derive(Debug, Default)]
pub struct LoadedPolicy {
    pub policy: Arc<Policy>,
    pub file: Option<String>,
    /// Of the file's bytes, in hex.
    pub sha256: Option<String>,
}

impl Snapshot {
    /// For a start. Only the default policy has to load.
    pub fn load(config: LiveConfig) -> Result<Self, Invalid> {
        let mut snapshot = Self::read(Arc::new(config), None);
        match snapshot.rejected.remove(&None) {
            Some(invalid) => Err(invalid),
            None => Ok(snapshot),
        }
    }

    /// Reads each policy by itself. One that does not load keeps its last good version.
    pub fn reload(&self, config: Arc<LiveConfig>) -> Self {
        Self::read(config, Some(self))
    }

    fn read(config: Arc<LiveConfig>, previous: Option<&Self>) -> Self {
        let mut rejected = BTreeMap::new();
        let default = read_default(&config).unwrap_or_else(|invalid| {
            rejected.insert(None, invalid);
            previous.map(|previous| previous.default.clone()).unwrap_or_default()
        });
        let mut named = BTreeMap::new();
        for (name, path) in &config.policies {
            let source = Source::read_within(path, config.limits.policy_size);
            let loaded = match source.and_then(|source| parse(&source, &config)) {
                Ok(loaded) => Some(loaded),
                Err(invalid) => {
                    rejected.insert(Some(name.clone()), invalid);
                    previous.and_then(|previous| previous.named.get(name)?.clone())
                }
            };
            named.insert(name.clone(), loaded);
        }
        Self { config, default, named, rejected }
    }

    /// The policy of a session at this moment, the same in both services. If its named policy has left
    /// the config or has never loaded, it may do nothing: that policy's denies are unknown.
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
            Base::Default | Base::DeniesOnly => Some(&*self.default.policy),
            Base::Named(name) => self.named_policy(name),
            Base::Own(_) => rules.policy.as_ref(),
        };
        let Some((base, presets)) = base.zip(rules.presets.as_ref()) else { return Arc::default() };
        let hosts = hosts.map(|allowance| (allowance.host.clone(), allowance.port));
        Arc::new(base.for_session(presets, hosts, terms.base == Base::DeniesOnly))
    }

    fn named_policy(&self, name: &str) -> Option<&Policy> {
        Some(&self.named.get(name)?.as_ref()?.policy)
    }
}

fn read_default(config: &LiveConfig) -> Result<Arc<LoadedPolicy>, Invalid> {
    if let DefaultPolicy::Converted(loaded) = &config.default_policy {
        return Ok(loaded.clone());
    }
    match config.default_source()? {
        Some(source) => parse(&source, config),
        None => Ok(Arc::default()),
    }
}

fn parse(source: &Source, config: &LiveConfig) -> Result<Arc<LoadedPolicy>, Invalid> {
    Ok(Arc::new(LoadedPolicy {
        policy: Arc::new(parse_policy(source, config, &config.session_keys)?),
        file: Some(source.name().to_owned()),
        sha256: Some(source.sha256()),
    }))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use portcullis_policies::Target;
    use tempfile::TempDir;

    use super::*;
    use crate::Config;

    const GOOD: &str = "[[allow]]\nhost = 'x.test'";
    const TYPO: &str = "[[allow]]\nhots = 'x.test'";

    fn config(folder: &TempDir, [default, a, b]: [&str; 3]) -> LiveConfig {
        let text = "policy = 'default'\npolicies = { a = 'a', b = 'b' }";
        for (name, text) in [("config", text), ("default", default), ("a", a), ("b", b)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Config::load(Some(&folder.path().join("config"))).unwrap().live
    }

    fn allows(snapshot: &Snapshot) -> [bool; 3] {
        let target = Target::parse("x.test:443", None).unwrap();
        [Some(&*snapshot.default.policy), snapshot.named_policy("a"), snapshot.named_policy("b")]
            .map(|policy| policy.is_some_and(|policy| policy.decide(&target).is_ok()))
    }

    #[test]
    fn a_policy_with_a_typo_keeps_its_last_good_version_and_holds_up_no_other() {
        let folder = TempDir::new().unwrap();
        let first = Snapshot::load(config(&folder, [GOOD; 3])).unwrap();
        let second = first.reload(config(&folder, [TYPO, "", TYPO]).into());
        assert_eq!(allows(&second), [true, false, true]);
        assert_eq!(Vec::from_iter(second.rejected.keys()), [&None, &Some("b".into())]);
        let third = second.reload(config(&folder, ["", GOOD, TYPO]).into());
        assert_eq!(allows(&third), [false, true, true]);
    }

    #[test]
    fn at_a_start_a_named_policy_with_a_typo_denies_all_and_the_default_must_load() {
        let folder = TempDir::new().unwrap();
        let snapshot = Snapshot::load(config(&folder, [GOOD, GOOD, TYPO])).unwrap();
        assert_eq!(allows(&snapshot), [true, true, false]);
        assert!(Snapshot::load(config(&folder, [TYPO, GOOD, GOOD])).is_err());
    }
}
