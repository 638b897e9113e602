//! The rules that a sandbox gets, as its launcher knows them.

use std::path::Path;

use anyhow::Context as _;
use portcullis_api::session::{OwnPolicy, Session};
use portcullis_config::Config;
use portcullis_files::Source;
use portcullis_policies::{Interception, Outline, Policy, Presets, Rule};
use toml::{Table, Value};

use crate::control::AllowedPorts;

pub(crate) struct SessionRules {
    pub(super) source: Source,
    /// The policy that presets and hosts are added to.
    pub(crate) base: Policy,
    /// Only the base's denies, guards and `[quarantine]` count.
    pub(super) allow_only: bool,
    pub(super) presets: Vec<(String, Presets)>,
    /// Those that flags and an agent's profile spell out.
    added: Presets,
    pub(crate) interception: Option<Interception>,
}

impl SessionRules {
    pub(super) fn new(
        config: &Config,
        source: Source,
        allow_only: bool,
        presets: &[String],
        interception: Option<Interception>,
    ) -> anyhow::Result<Self> {
        let base = Policy::parse_within(&source, config.live.limits.policy())?;
        let base = base.intercepted(interception.clone());
        let parse = |name: &String| {
            let rules = Presets::named(std::slice::from_ref(name)).map_err(anyhow::Error::msg)?;
            anyhow::Ok((name.clone(), rules))
        };
        let presets = presets.iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { source, base, allow_only, presets, added: Presets::default(), interception })
    }

    pub(super) fn add(
        &mut self,
        rules: Option<&OwnPolicy>,
        asks: bool,
        config: &Config,
    ) -> anyhow::Result<()> {
        if let Some(rules) = rules {
            let added = Presets::default().with_rules(&rules.source(), config.live.limits.policy());
            self.added = added.map_err(anyhow::Error::msg)?;
        }
        if asks {
            self.base = self.base.clone().in_ask_mode();
        }
        Ok(())
    }

    pub(crate) fn added_outlines(&self) -> impl Iterator<Item = Outline> {
        self.added.rules().iter().map(|rule| Outline::of(rule))
    }

    /// The hosts that are allowed on other ports than the web's, and those on loopback.
    pub(crate) fn unusual_ports(&self) -> Vec<AllowedPorts> {
        let allowed = self.in_force().map(Outline::of).filter(|it| it.allows);
        let allowed = allowed
            .filter_map(|it| Some(AllowedPorts { host: it.hosts.parse().ok()?, ports: it.ports }));
        allowed.filter(AllowedPorts::is_unusual).collect()
    }

    pub(crate) fn of_session(config: &Config, session: &Session) -> anyhow::Result<Self> {
        let source = match (&session.own_policy, &session.policy) {
            (Some(own), _) => Source::new(&own.name, &own.text),
            (None, Some(name)) => {
                let missing = || format!("the config has no policy {name}");
                read(config, Some(config.live.policies.get(name).with_context(missing)?))?
            }
            (None, None) => read(config, None)?,
        };
        let mut rules = Self::new(config, source, session.allow_only, &session.presets, None)?;
        rules.add(session.rules.as_ref(), session.ask, config)?;
        Ok(rules)
    }

    pub(crate) fn only_reports(&self) -> bool {
        self.base.only_reports() && !self.allow_only
    }

    /// A guard counts even for a host that is not allowed yet: `session allow` may add it.
    pub(crate) fn may_intercept_tls(&self) -> bool {
        self.base.may_intercept_tls() || self.in_force().any(Rule::intercepts_tls)
    }

    pub(crate) fn in_force(&self) -> impl Iterator<Item = &Rule> {
        let base = self.base.rules().iter().filter(|_| !self.allow_only);
        let presets = self.presets.iter().flat_map(|(_, preset)| preset.rules());
        self.base.resolve(base.chain(presets).chain(self.added.rules())).map(|rule| &**rule)
    }

    /// All of them as one policy file that enforces, and to which more `[[allow]]`s can be appended.
    pub(crate) fn as_file(&self) -> anyhow::Result<String> {
        let written: Table = self.source.parse()?;
        let mut table = written.clone();
        if self.allow_only {
            table.retain(|key, _| matches!(key, "deny" | "quarantine"));
        }
        if self.base.only_reports() {
            table.remove("mode");
        }
        let mut guarded = String::new();
        for (name, preset) in &self.presets {
            // Beside the policy's own rules, only a read-only preset acts otherwise in a file.
            let differs = self.allow_only || preset.is_read_only();
            match self.base.rules_for_preset(preset).filter(|_| differs) {
                Some(rules) => guarded += &rules,
                None => {
                    let names = table.entry("presets").or_insert(Value::Array(Vec::new()));
                    names
                        .as_array_mut()
                        .context("`presets` is not a list")?
                        .push(name.as_str().into());
                }
            }
        }
        // The file's own text has its comments, but `allow = [...]` takes no more rules.
        let text = format!("{}\n", self.source.text().trim_end());
        if table == written && format!("{text}[[allow]]").parse::<Table>().is_ok() {
            return Ok(text + &guarded);
        }
        table.retain(|_, value| value.as_array().is_none_or(|list| !list.is_empty()));
        Ok(table.to_string() + &guarded)
    }
}

/// With no file, the config's default policy.
pub(super) fn read(config: &Config, file: Option<&Path>) -> anyhow::Result<Source> {
    Ok(match file {
        Some(file) => Source::read_within(file, config.live.limits.policy_size)?,
        None => config.live.default_source()?.unwrap_or_else(|| Source::new("no policy", "")),
    })
}
