//! Turns a policy's text into a [`Policy`], or into all that is wrong with it.

use std::ops::Range;

use toml::Spanned;

use crate::file::{AllowEntry, DenyEntry, GrantEntry, PolicyFile, Ports};
use crate::index::RuleSet;
use crate::pattern::HostRegex;
use crate::rule::{Effect, Hosts, Terms};
use crate::{Grant, HostPattern, Invalid, Location, Policy, Problem, Rule, Source};

const MAX_RULES: usize = 100_000;
const MAX_PROBLEMS: usize = 20;

impl Policy {
    pub fn parse(source: &Source) -> Result<Self, Invalid> {
        let file: PolicyFile = source.parse()?;
        let whole = |message: String| Problem::about_file(source.name(), message);
        if file.allow.len() + file.deny.len() > MAX_RULES {
            return Err(whole(format!(
                "{} has more than the limit of 100,000 rules",
                source.name()
            ))
            .into());
        }
        let allows = file.allow.into_iter().map(|entry| allow(source, entry));
        let denies = file.deny.into_iter().map(|entry| deny(source, entry));
        let mut problems = Vec::new();
        let rules = allows
            .chain(denies)
            .filter_map(|rule| rule.map_err(|p| problems.push(p)).ok())
            .collect();
        let mut grants = Vec::new();
        for entry in file.grant {
            match grant(source, entry.into_inner(), &grants) {
                Ok(grant) => grants.push(grant),
                Err(problem) => problems.push(problem),
            }
        }
        problems.truncate(MAX_PROBLEMS);
        let rules = RuleSet::new(Invalid::unless(problems, rules)?);
        Ok(Self {
            rules: rules.map_err(|error| whole(format!("cannot index the rules: {error}")))?,
            grants,
            prefilter: None,
        })
    }

    /// The JSON Schema of a policy file.
    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(PolicyFile)
    }

    /// The text of the policy that applies when there is no config.
    pub fn starter() -> Source {
        Source::new("starter policy", include_str!("../examples/starter.toml"))
    }
}

fn allow(source: &Source, entry: Spanned<AllowEntry>) -> Result<Rule, Problem> {
    let (table, entry) = (entry.span(), entry.into_inner());
    let (location, hosts) = hosts(source, table, entry.host, entry.host_regex)?;
    let terms = Terms { addresses: entry.addresses, tunnel: entry.tunnel, as_tinyproxy: false };
    Ok(Rule {
        location,
        hosts,
        ports: entry.ports.unwrap_or(Ports::WEB),
        effect: Effect::Allow(terms),
    })
}

fn deny(source: &Source, entry: Spanned<DenyEntry>) -> Result<Rule, Problem> {
    let (table, entry) = (entry.span(), entry.into_inner());
    let (location, hosts) = hosts(source, table, entry.host, entry.host_regex)?;
    let effect = Effect::Deny { alert: entry.alert.unwrap_or(true) };
    Ok(Rule { location, hosts, ports: entry.ports.unwrap_or(Ports::Any), effect })
}

/// A rule's hosts. The line that names them is the rule's location.
fn hosts(
    source: &Source,
    table: Range<usize>,
    host: Option<Spanned<HostPattern>>,
    regex: Option<Spanned<String>>,
) -> Result<(Location, Hosts), Problem> {
    match (host, regex) {
        (Some(host), None) => {
            Ok((source.locate(host.span().start), Hosts::Pattern(host.into_inner())))
        }
        (None, Some(text)) => {
            let regex = HostRegex::new(text.get_ref())
                .map_err(|message| source.error(text.span(), &message))?;
            Ok((source.locate(text.span().start), Hosts::Regex(regex)))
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
    let (span, credential) =
        (entry.credential.span(), entry.credential.get_ref().trim().to_owned());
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
