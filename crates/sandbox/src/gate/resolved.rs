//! The flags and the config, resolved into the session to request.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::ensure;
use portcullis_api::session::{NewSession, OwnPolicy};
use portcullis_config::Config;
use portcullis_files::Source;
use portcullis_policies::{Api, Interception, PinnedPreset, Policy, Presets, Rule};
use toml::{Table, Value};

use super::rules::{self, SessionRules};
use super::stand_ins;
use crate::additions::{Additions, Key, KeySource, value_of};
use crate::{RunOptions, print_note, repos};

pub(crate) struct ResolvedOptions {
    pub(crate) config: Config,
    /// The fields that say what the session may do.
    pub(super) session: NewSession,
    /// Without `--allow`.
    pub(crate) rules: SessionRules,
    /// Variables and their values, for the clients of the hosts that get a credential.
    pub(crate) stand_ins: Vec<(String, String)>,
    pub(crate) additions: Additions,
}

impl ResolvedOptions {
    /// Also gives `options` what an agent's profile says of them.
    pub(crate) fn resolve(options: &mut RunOptions) -> anyhow::Result<Self> {
        let config = Config::load(options.config.as_deref())?;
        // An agent's own hosts come on top of the default policy, and the user's in its place.
        let names_hosts = options.without_default_policy
            || !(options.allow.is_empty()
                && options.presets.is_empty()
                && options.injections.is_empty());
        let mut additions = Additions::of(options, &config)?;
        let given = BTreeSet::from_iter(additions.keys.keys().cloned());
        let has_key = |preset: PinnedPreset| {
            config.live.can_inject(preset.credential)
                || given.contains(preset.credential)
                || key(preset).is_some()
        };
        let requested = options.policy.as_deref();
        let known = config.live.policies.iter().find(|(name, file)| {
            requested.is_some_and(|it| it == Path::new(name) || crate::is_same_file(it, file))
        });
        let named = known.map(|(name, _)| name.clone());
        let file = known.map(|(_, file)| file.as_path()).or(requested);
        let pinned_if_keyed = |name: &String| match PinnedPreset::of(name) {
            Some(pinned) if has_key(pinned) => pinned.name.to_owned(),
            _ => name.clone(),
        };
        let presets =
            Vec::from_iter(BTreeSet::from_iter(options.presets.iter().map(pinned_if_keyed)));
        // With no config there is no default policy, not even the starter.
        let has_default = !names_hosts && config.fixed.file.is_some();
        let allow_only = file.is_none() && !has_default;
        let source = rules::read(&config, file)?;
        let interception = Interception::new(|preset| has_key(*preset));
        let mut rules =
            SessionRules::new(&config, source, allow_only, &presets, Some(interception))?;
        if !options.offline {
            repos::add(options, &rules, &mut additions)?;
        }
        let added = additions.rules();
        rules.add(added.as_ref(), options.ask, &config)?;
        ensure!(
            options.budget.is_none()
                || rules.in_force().any(|it| it.api().is_some_and(Api::is_model)),
            "--budget counts the tokens of model APIs that the gate reads, and this run has none\n\
             use --agent or a model's --preset, or write `api` in its host's rule"
        );
        note_missing_keys(&rules, has_key);
        add_presets_keys(&rules, &config, &mut additions)?;
        let keys = additions.read_keys();
        let names = Vec::from_iter(keys.0.keys().cloned());
        if let Some(added) = &added {
            portcullis_config::parse_policy(
                &Source::new(&added.name, &added.text),
                &config.live,
                &names,
            )?;
        }
        if !allow_only {
            portcullis_config::parse_policy(&rules.source, &config.live, &names)?;
        }
        // The services get a copy, since the sandbox may be able to write the original.
        let own_policy =
            (requested.is_some() && named.is_none()).then(|| copy(&rules.source, &config));
        let own_policy = own_policy.transpose()?;
        let key_headers = additions
            .keys
            .iter()
            .filter_map(|(name, key)| Some((name.clone(), key.header.clone()?)));
        let session = NewSession {
            default_policy: has_default && requested.is_none() && !presets.is_empty(),
            key_headers: key_headers.collect(),
            rules: added,
            ask: options.ask,
            budget: options.budget,
            policy: named,
            own_policy,
            allow: (!has_default).then(|| options.allow.clone()),
            presets,
            keys,
            intercept_presets: true,
            ..NewSession::default()
        };
        let has_no_stand_in = |rule: &&Rule| {
            injected(rule).is_none_or(|name| !additions.stood_in.iter().any(|it| it == name))
        };
        let stand_ins = rules
            .in_force()
            .filter(has_no_stand_in)
            .flat_map(|rule| stand_ins::of(rule, &config))
            .collect();
        Ok(Self { config, session, rules, stand_ins, additions })
    }
}

fn copy(source: &Source, config: &Config) -> anyhow::Result<OwnPolicy> {
    let mut own = OwnPolicy::new(source.name(), source.text());
    for file in Policy::included_files(source) {
        let included = Source::read_within(&file, config.live.limits.policy_size)?;
        own.included.push(OwnPolicy::new(included.name(), included.text()));
    }
    Ok(own)
}

/// The API keys in this environment that the rules inject and the config does not define. A policy gets one
/// by naming its pinned preset, or by injecting it only where that preset would.
fn add_presets_keys(
    rules: &SessionRules,
    config: &Config,
    additions: &mut Additions,
) -> anyhow::Result<()> {
    for preset in
        PinnedPreset::all().filter(|it| !config.live.credentials.contains_key(it.credential))
    {
        let injects = |rule: &&Rule| injected(rule) == Some(preset.credential);
        let injecting: Vec<_> = rules.in_force().filter(injects).collect();
        let Some(key) = key(preset).filter(|_| !injecting.is_empty()) else { continue };
        let own = Presets::named(&[preset.name.to_owned()]).map_err(anyhow::Error::msg)?;
        let is_own_host = |rule: &&Rule| {
            own.rules().iter().any(|it| injects(&&**it) && it.to_string() == rule.to_string())
        };
        if injecting.iter().all(is_own_host) || names_preset(rules, preset.name)? {
            let key = Key { source: KeySource::Given(key.into()), header: None };
            additions.keys.entry(preset.credential.to_owned()).or_insert(key);
        }
    }
    Ok(())
}

fn names_preset(rules: &SessionRules, name: &str) -> anyhow::Result<bool> {
    let table: Table = rules.source.parse()?;
    let in_file = table.get("presets").and_then(Value::as_array).into_iter().flatten();
    let in_flags = rules.presets.iter().map(|(name, _)| name.as_str());
    Ok(in_file.filter_map(Value::as_str).chain(in_flags).any(|it| it == name))
}

fn key(preset: PinnedPreset) -> Option<String> {
    preset.variables().find_map(value_of)
}

fn injected(rule: &Rule) -> Option<&str> {
    Some(&rule.injection()?.0.credential)
}

fn note_missing_keys(rules: &SessionRules, has_key: impl Fn(PinnedPreset) -> bool) {
    let mut missing = BTreeSet::new();
    let mut keyed = BTreeSet::new();
    for rule in rules.in_force() {
        let Some(preset) = rule.pinned_preset() else { continue };
        let lends_another = |it: &Rule| {
            injected(it).is_some_and(|name| name != preset.credential)
                && it.to_string() == rule.to_string()
        };
        if rules.in_force().any(lends_another) {
            keyed.insert(preset.credential);
        } else if !has_key(preset) {
            missing.insert((preset.credential, preset.env));
        }
    }
    for (service, variable) in missing.iter().filter(|(service, _)| !keyed.contains(service)) {
        print_note(format_args!(
            "{variable} is not set here, so requests to {service} carry no key"
        ));
    }
}
