//! Turns a policy's text into a [`Policy`], or into all that is wrong with it.

use std::ops::Range;
use std::sync::Arc;

use portcullis_files::{Invalid, Problem, Size, Source};
use toml::Spanned;

use crate::file::{AllowEntry, DenyEntry, GrantEntry, PolicyFile, Ports};
use crate::host_regex::HostRegex;
use crate::index::RuleSet;
use crate::rule::{AddressMode, AllowOptions, Effect, HostMatcher};
use crate::{
    Grant, HostPattern, Injection, Policy, PolicyLimits, Rule, TestCase, api, include, preset,
};

const MAX_PROBLEMS: usize = 20;

pub(crate) fn policy(source: &Source, limits: PolicyLimits) -> Result<Policy, Invalid> {
    if source.text().len() as u64 > limits.size.0 {
        return Err(past_limit(source, &limits.size.to_string(), "policy_size"));
    }
    let file: PolicyFile = source.parse()?;
    let mut rules = Vec::new();
    let mut problems = Vec::new();
    for name in &file.presets {
        match preset_rules(source, name) {
            Ok(more) => rules.extend(more),
            Err(problem) => problems.push(problem),
        }
        if rules.len() > limits.rules as usize {
            break;
        }
    }
    for (number, entry) in file.include.iter().enumerate() {
        if rules.len() > limits.rules as usize {
            break;
        }
        match include::denies(source, number, entry, limits) {
            Ok(more) => rules.extend(more),
            Err(Invalid(more)) => problems.extend(more),
        }
    }
    if rules.len() + file.allow.len() + file.deny.len() > limits.rules as usize {
        return Err(past_limit(source, &format!("{} rules", limits.rules), "policy_rules"));
    }
    let allows = file.allow.into_iter().map(|entry| allow(source, entry, limits.pattern));
    let denies = file.deny.into_iter().map(|entry| deny(source, entry, limits.pattern));
    for parsed in allows.chain(denies) {
        match parsed {
            Ok(rule) => rules.push(rule),
            Err(problem) => problems.push(problem),
        }
    }
    let mut grants = Vec::new();
    for entry in file.grant {
        match grant(source, entry.into_inner(), &grants) {
            Ok(grant) => grants.push(grant),
            Err(problem) => problems.push(problem),
        }
    }
    let mut tests = Vec::new();
    for entry in file.test {
        match TestCase::new(source, entry) {
            Ok(test) => tests.push(test),
            Err(problem) => problems.push(problem),
        }
    }
    if !problems.is_empty() {
        problems.truncate(MAX_PROBLEMS);
        return Err(Invalid(problems));
    }
    let rules = RuleSet::new(rules).map_err(|error| {
        Problem::about_file(source.name(), format!("cannot index the rules: {error}"))
    })?;
    Ok(Policy {
        rules: rules.into(),
        mode: file.mode,
        grants: grants.into(),
        quarantine: file.quarantine,
        tests: tests.into(),
        ..Policy::default()
    })
}

fn past_limit(source: &Source, limit: &str, key: &str) -> Invalid {
    let name = source.name();
    let message =
        format!("{name} is past the limit of {limit}\nraise {key} under [limits] in the config");
    Problem::about_file(name, message).into()
}

fn preset_rules(source: &Source, entry: &Spanned<String>) -> Result<Vec<Rule>, Problem> {
    preset::rules(entry.get_ref(), entry.span()).map_err(|why| source.error(entry.span(), &why))
}

/// The allows of a preset's file. Its tests stay behind: they hold for it alone.
pub(crate) fn allows(source: &Source) -> Result<Vec<Rule>, Invalid> {
    let file = source.parse::<PolicyFile>()?;
    let limit = PolicyLimits::default().pattern;
    file.allow.into_iter().map(|entry| Ok(allow(source, entry, limit)?)).collect()
}

/// The rules of a text that a session adds to its policy. It can have nothing else.
pub(crate) fn added_rules(source: &Source, limits: PolicyLimits) -> Result<Vec<Rule>, Invalid> {
    let policy = policy(source, limits)?;
    let table: toml::Table = source.parse()?;
    if let Some(key) = table.keys().find(|key| !matches!(key.as_str(), "allow" | "deny")) {
        return Err(source.error_at_key(&[key], "only [[allow]] and [[deny]] can be added").into());
    }
    Ok(policy.rules().iter().map(|rule| Rule::clone(rule)).collect())
}

fn allow(source: &Source, entry: Spanned<AllowEntry>, limit: Size) -> Result<Rule, Problem> {
    let table = entry.span();
    let mut entry = entry.into_inner();
    let api = api::load(source, &mut entry)?.map(Arc::new);
    let hosts = hosts(source, table, entry.host, entry.host_regex, limit)?;
    if let (None, Some(scopes)) = (&entry.inject, &entry.scopes) {
        return Err(source.error(
            scopes.span(),
            "these scopes are for no credential\nadd `inject`, or remove them",
        ));
    }
    if let (None, Some(bearer)) = (&entry.inject, &entry.bearer) {
        return Err(
            source.error(bearer.span(), "this is for no credential\nadd `inject`, or remove it")
        );
    }
    let bearer = entry.bearer.is_some_and(Spanned::into_inner);
    let scopes = entry.scopes.map(Spanned::into_inner).unwrap_or_default();
    let options = AllowOptions {
        addresses: entry.addresses,
        address_mode: AddressMode::Listed,
        tunnel: entry.tunnel,
        methods: non_empty(source, entry.methods)?,
        paths: non_empty(source, entry.paths)?.into(),
        inject: entry.inject.map(|name| Injection {
            credential: name.trim().to_owned(),
            scopes,
            bearer,
        }),
        anonymous: entry.anonymous,
        scan: entry.scan,
        ask: entry.ask,
        upload_limit: entry.upload_limit,
        requests_per_minute: entry.requests_per_minute,
        api,
    };
    Ok(rule(source, hosts, entry.ports.unwrap_or(Ports::WEB), Effect::Allow(options)))
}

/// An empty list would read as "none", and mean "any".
pub(crate) fn non_empty<T>(
    source: &Source,
    list: Option<Spanned<Vec<T>>>,
) -> Result<Vec<T>, Problem> {
    match list {
        Some(list) if list.get_ref().is_empty() => Err(source
            .error(list.span(), "this list is empty\nfill it, or leave the key out to allow any")),
        list => Ok(list.map(Spanned::into_inner).unwrap_or_default()),
    }
}

fn deny(source: &Source, entry: Spanned<DenyEntry>, limit: Size) -> Result<Rule, Problem> {
    let table = entry.span();
    let entry = entry.into_inner();
    let hosts = hosts(source, table, entry.host, entry.host_regex, limit)?;
    if matches!(hosts.get_ref(), HostMatcher::Regex(regex) if regex.matches_nothing) {
        let message = "this regex matches no host, so it would deny nothing\n\
            it must match a whole host, like '.*\\.example\\.com', which has no dot at either end \
            and only letters, digits, - and _ between its dots; separate several with |";
        return Err(source.error(hosts.span(), message));
    }
    let effect = Effect::Deny { alert: entry.alert.unwrap_or(true) };
    Ok(rule(source, hosts, entry.ports.unwrap_or(Ports::Any), effect))
}

/// The line that names a rule's hosts is its location.
fn rule(source: &Source, hosts: Spanned<HostMatcher>, ports: Ports, effect: Effect) -> Rule {
    let span = hosts.span();
    let hosts = hosts.into_inner();
    let location = source.locate(span.start);
    Rule { span, ..Rule::new(location, hosts, ports, effect) }
}

fn hosts(
    source: &Source,
    table: Range<usize>,
    host: Option<Spanned<HostPattern>>,
    regex: Option<Spanned<String>>,
    limit: Size,
) -> Result<Spanned<HostMatcher>, Problem> {
    match (host, regex) {
        (Some(host), None) => {
            Ok(Spanned::new(host.span(), HostMatcher::Pattern(host.into_inner())))
        }
        (None, Some(text)) if text.get_ref().trim().len() as u64 > limit.0 => {
            let hint = "split it into several rules, or raise pattern_size under [limits]";
            let message = format!("this pattern is longer than the limit of {limit}\n{hint}");
            Err(source.error(text.span(), &message))
        }
        (None, Some(text)) => {
            let regex = HostRegex::new(text.get_ref())
                .map_err(|message| source.error(text.span(), &message))?;
            Ok(Spanned::new(text.span(), HostMatcher::Regex(regex)))
        }
        (Some(_), Some(text)) => Err(source.error(
            text.span(),
            "this rule has both `host` and `host_regex`\nkeep one, or write two rules",
        )),
        (None, None) => {
            Err(source.error(table, "this rule names no host\nadd host = \"api.example.com\""))
        }
    }
}

fn grant(source: &Source, entry: GrantEntry, earlier: &[Grant]) -> Result<Grant, Problem> {
    let span = entry.credential.span();
    let credential = entry.credential.get_ref().trim().to_owned();
    if let Some(first) = earlier.iter().find(|grant| grant.credential == credential) {
        let line = first.location.line;
        return Err(source.error(
            span,
            &format!("{credential:?} is granted twice\nlist all its scopes on line {line}'s grant"),
        ));
    }
    if let Some(ttl) = entry.ttl.as_ref().filter(|ttl| ttl.get_ref().0.as_secs() == 0) {
        return Err(source.error(ttl.span(), "a token lives whole seconds\nwrite \"1s\" or more"));
    }
    Ok(Grant {
        credential,
        scopes: entry.scopes,
        ttl: entry.ttl.as_ref().map(|ttl| ttl.get_ref().0),
        location: source.locate(span.start),
        credential_span: span,
        ttl_span: entry.ttl.map(|ttl| ttl.span()),
    })
}
