//! Rules that load, but are unlikely to say what their author meant. Nothing here affects a decision.

mod cover;
mod dot;
mod line_break;
mod overridden;
mod redundant;
mod shared_suffix;
mod template;

pub(crate) use self::cover::covers;
use portcullis_files::{Problem, Source};

use crate::file::Ports;
use crate::rule::HostMatcher;
use crate::{Host, Policy, Rule, Target};

/// More would not be read, and a policy of many copies of one rule would take quadratic time.
const MAX_WARNINGS: usize = 100;

impl Policy {
    /// The warnings about this policy, which was parsed from `source`.
    pub fn lint(&self, source: &Source) -> Vec<Problem> {
        // A preset's rules share the span of its name, and every other rule has its own.
        let entries = self.rules().chunk_by(|a, b| a.span == b.span);
        let found = entries.flat_map(|rules| match rules {
            [rule] if !rule.from_preset => lint_rule(self, rule, source),
            preset => {
                let narrowed = preset.iter().find_map(|rule| overridden::warn(self, rule, source));
                Vec::from_iter(narrowed.or_else(|| redundant::preset(self, preset, source)))
            }
        });
        let found = line_break::warn(source).into_iter().chain(found);
        let mut warnings: Vec<_> = found.take(MAX_WARNINGS + 1).collect();
        if let Some(last) = warnings.get_mut(MAX_WARNINGS) {
            let message = format!("only the first {MAX_WARNINGS} warnings are shown");
            *last = Problem::about_file(source.name(), message);
        }
        warnings.into_iter().map(Problem::into_warning).collect()
    }
}

fn lint_rule(policy: &Policy, rule: &Rule, source: &Source) -> Vec<Problem> {
    let dots = dot::Unescaped::find(rule);
    // With its dots mended, so that one slip gets one warning.
    let meant = dots.as_ref().map(|dots| dots.mended.as_str());
    let stranger = shared_suffix::warn(policy, rule, meant, source);
    let dot = dots.map(|dots| dots.warn(policy, rule, source));
    let overruled =
        overridden::warn(policy, rule, source).or_else(|| redundant::rule(policy, rule, source));
    [dot, stranger, overruled].into_iter().flatten().collect()
}

/// `name` as a host, if `rule` matches it.
fn matched(rule: &Rule, name: &str) -> Option<Host> {
    let host = Host::parse(name).or_else(|_| Host::parse(&format!("[{name}]"))).ok()?;
    let matches = match &rule.hosts {
        HostMatcher::Pattern(pattern) => pattern.matches(&host),
        HostMatcher::Regex(regex) => regex.matches(&host.text()),
    };
    matches.then_some(host)
}

/// Whether the whole policy does to `host` what `rule` says. Only such a host is shown as proof.
fn takes_effect(policy: &Policy, rule: &Rule, host: &Host) -> bool {
    let ports = match &rule.ports {
        Ports::Any => &[443][..],
        Ports::Listed(ports) => ports,
    };
    let allowed = |port| policy.decide(&Target { host: host.clone(), port }).is_ok();
    ports.iter().any(|&port| allowed(port) == rule.terms().is_some())
}
