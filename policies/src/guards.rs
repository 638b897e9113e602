//! The guards that a policy keeps on a host that a session adds, and such hosts written out as rules.

use std::fmt::Write as _;
use std::sync::Arc;

use portcullis_files::Size;

use crate::file::{Ports, Tunnel};
use crate::lint::covers;
use crate::request::PathPattern;
use crate::rule::{HostMatcher, Terms};
use crate::{HostPattern, Policy, Presets, Rule};

/// Among a policy's allows for one host, those whose guards hold on `port`. A port that the policy
/// does not list gets those of the other ports, or it would be a way around them.
pub(crate) fn on_port<'r>(allows: &[&'r Arc<Rule>], port: u16) -> Vec<&'r Arc<Rule>> {
    let is_listed = allows.iter().any(|rule| rule.ports.contains(port));
    let applies = |rule: &&Arc<Rule>| is_guard(rule) && (!is_listed || rule.ports.contains(port));
    allows.iter().copied().filter(applies).collect()
}

fn is_guard(rule: &Rule) -> bool {
    rule.terms().is_some_and(|it| it.is_narrow() || it.scan || it.upload_limit.is_some())
}

impl Policy {
    /// The `[[allow]]`s that give a file this host as a session would have it. They never allow more.
    pub fn rules_for_host(&self, host: &HostPattern, ports: &[u16], is_tcp: bool) -> String {
        let hosts = HostMatcher::Pattern(host.clone());
        let tunnel = if is_tcp { Tunnel::Tcp } else { Tunnel::Web };
        let terms = Terms { tunnel, ..Terms::default() };
        let mut text = self.guarded(&hosts, ports, &terms);
        if matches!(host, HostPattern::Exact(_)) {
            return text;
        }
        for guard in self.rules().iter().filter(|it| is_guard(it) && !covers(&it.hosts, &hosts)) {
            if covers(&hosts, &guard.hosts) {
                text += &self.guarded(&guard.hosts, ports, &terms);
            } else if matches!(guard.hosts, HostMatcher::Regex(_)) {
                let location = &guard.location;
                return format!("\n# {host} is left out: it might undo the guards of {location}\n");
            }
        }
        text
    }

    /// The same for a preset. `None` if this policy guards none of its hosts, so that its name will do.
    pub fn rules_for_preset(&self, preset: &Presets) -> Option<String> {
        let is_guarded =
            |rule: &Arc<Rule>| self.allows_for(&rule.hosts).into_iter().any(|it| is_guard(it));
        if !preset.rules().iter().any(is_guarded) {
            return None;
        }
        let written = preset.rules().iter().map(|rule| match (rule.terms(), &rule.ports) {
            (Some(terms), Ports::Listed(ports)) => self.guarded(&rule.hosts, ports, terms),
            (Some(terms), Ports::Any) => self.guarded(&rule.hosts, &[80, 443], terms),
            (None, _) => format!("\n[[deny]]\n{rule}\n"),
        });
        Some(written.collect())
    }

    fn allows_for(&self, hosts: &HostMatcher) -> Vec<&Arc<Rule>> {
        let mut rules: Vec<_> = match hosts {
            HostMatcher::Pattern(HostPattern::Exact(host)) => self.rules.matching(host).collect(),
            _ => self.rules().iter().filter(|rule| covers(&rule.hosts, hosts)).collect(),
        };
        rules.retain(|rule| rule.terms().is_some());
        rules
    }

    fn guarded(&self, hosts: &HostMatcher, ports: &[u16], terms: &Terms) -> String {
        let allows = self.allows_for(hosts);
        // Ports with the same terms share their rules.
        let mut groups: Vec<(Vec<String>, Vec<u16>)> = Vec::new();
        for &port in ports {
            let guards: Vec<_> =
                on_port(&allows, port).iter().filter_map(|it| it.terms()).collect();
            let bodies = bodies(terms, &guards);
            match groups.iter_mut().find(|(known, _)| *known == bodies) {
                Some((_, ports)) => ports.push(port),
                None => groups.push((bodies, vec![port])),
            }
        }
        let mut text = String::new();
        for (bodies, ports) in groups {
            for body in bodies {
                let _ = write!(text, "\n[[allow]]\n{hosts}\nports = {ports:?}\n{body}");
            }
        }
        text
    }
}

/// The keys after `ports`, for each rule that it takes to say "`terms`, within `guards`".
fn bodies(terms: &Terms, guards: &[&Terms]) -> Vec<String> {
    let all = || guards.iter().copied().chain([terms]);
    let mut shared = String::new();
    if terms.tunnel == Tunnel::Tcp {
        shared += "tunnel = \"tcp\"\n";
    }
    if let Some(injection) = &terms.inject {
        let _ = writeln!(shared, "inject = {:?}", injection.credential);
    }
    if all().any(|it| it.scan) {
        shared += "scan = true\n";
    }
    if let Some(limit) = all().filter_map(|it| it.upload_limit).min() {
        let _ = writeln!(shared, "upload_limit = \"{}\"", exactly(limit));
    }
    let any_request = Terms::default();
    let mut narrow: Vec<_> = guards.iter().copied().filter(|it| it.is_narrow()).collect();
    if narrow.is_empty() {
        narrow.push(&any_request);
    }
    let body = |guard: &Terms| {
        let methods = in_both(&terms.methods, &guard.methods, PartialEq::eq)?;
        let paths = in_both(&terms.paths, &guard.paths, PathPattern::covers)?;
        let methods = list("methods", methods.iter().map(|method| method.0.to_string()));
        Some(methods + &list("paths", paths.iter().map(|path| path.spelling())) + &shared)
    };
    narrow.into_iter().filter_map(body).collect()
}

/// An empty list admits anything, so `None` is what admits nothing.
fn in_both<'t, T>(one: &'t [T], other: &'t [T], covers: fn(&T, &T) -> bool) -> Option<Vec<&'t T>> {
    if one.is_empty() || other.is_empty() {
        return Some(one.iter().chain(other).collect());
    }
    let mut both: Vec<&T> = Vec::new();
    for (items, outers) in [(one, other), (other, one)] {
        for item in items.iter().filter(|item| outers.iter().any(|outer| covers(outer, item))) {
            if !both.iter().any(|kept| covers(kept, item)) {
                both.push(item);
            }
        }
    }
    (!both.is_empty()).then_some(both)
}

fn list(key: &str, items: impl Iterator<Item = String>) -> String {
    match Vec::from_iter(items) {
        items if items.is_empty() => String::new(),
        items => format!("{key} = {}\n", toml::Value::from(items)),
    }
}

/// A size's usual spelling is rounded.
fn exactly(size: Size) -> String {
    match size.to_string() {
        usual if usual.parse() == Ok(size) => usual,
        _ => format!("{} B", size.0),
    }
}
