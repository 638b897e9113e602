//! An allow under which anyone can register a matching name.

use portcullis_files::{Problem, Source};

use super::template::Template;
use super::{matched, takes_effect};
use crate::rule::HostMatcher;
use crate::suffix::{PROBE_LABELS, registered_part, registrable_under};
use crate::{HostPattern, Policy, Rule};

/// For the hole that chooses the owner, with those that make the plainest proof first.
const FILLINGS: [&str; 7] = ["attacker", ".attacker.xyz", "attacker.xyz", "xyz", "to", "x", "7"];
/// For the other holes. Many shared suffixes have a region in them.
const OTHER_FILLINGS: [&str; 2] = ["x", "us-east-1"];
const MAX_HOLES: usize = 8;

/// `intended` stands in for the text of the rule's regex.
pub(super) fn warn(
    policy: &Policy,
    rule: &Rule,
    intended: Option<&str>,
    source: &Source,
) -> Option<Problem> {
    rule.allow_options()?;
    let (names, hint) = match &rule.hosts {
        HostMatcher::Pattern(HostPattern::Exact(_)) => return None,
        HostMatcher::Pattern(HostPattern::Subdomains(domain)) => (
            registrable_under(domain).collect(),
            format!("{domain} is shared by many owners; name each host that you need"),
        ),
        HostMatcher::Regex(regex) => (
            Template::all(intended.unwrap_or(&regex.text))
                .iter()
                .flat_map(registrable_names)
                .collect::<Vec<_>>(),
            "end the pattern with \\. and a domain that has one owner, or use `host`".to_owned(),
        ),
    };
    let mut hosts = names.iter().filter_map(|name| matched(rule, name)).peekable();
    hosts.peek()?;
    let proof = hosts.find(|host| takes_effect(policy, rule, host));
    let proof = proof.map(|host| format!(", such as \"{host}\"")).unwrap_or_default();
    let message = format!("a stranger can register a name that this rule allows{proof}\n{hint}");
    Some(source.error(rule.span.clone(), &message))
}

/// Names in which a hole reaches into the registered part, so that it chooses the owner.
fn registrable_names(template: &Template) -> Vec<String> {
    let mut names = Vec::new();
    for hole in template.holes().take(MAX_HOLES) {
        let other_fillings = &OTHER_FILLINGS[..template.holes().count().min(OTHER_FILLINGS.len())];
        for (text, others) in (FILLINGS.iter().chain(&PROBE_LABELS))
            .flat_map(|text| other_fillings.iter().map(move |others| (text, others)))
        {
            let filled = template.with(hole, text, others);
            let chosen =
                filled.filter(|(name, end)| registered_part(name).is_some_and(|at| at < *end));
            names.extend(chosen.map(|(name, _)| name));
        }
    }
    names
}
