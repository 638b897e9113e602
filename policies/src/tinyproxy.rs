//! A policy that stands for a tinyproxy.conf, and the little of it that rules cannot say.

use std::net::IpAddr;
use std::sync::Arc;

use http::Uri;
use portcullis_files::{Invalid, Location, Problem};
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::address::{METADATA, embedded_v4};
use crate::file::Ports;
use crate::index::RuleSet;
use crate::pattern::HostRegex;
use crate::rule::{Effect, Hosts, Terms};
use crate::{Denial, HostPattern, Policy, PolicyLimits, Reason, Rule, Target};

const MAX_COMPILED: usize = 256 << 20;

/// One line of a filter file, as a regex that matches the whole of a host or URL.
pub struct FilterPattern {
    pub location: Location,
    pub regex: String,
    /// A `host` that matches the same hosts, and costs less.
    pub plain: Option<HostPattern>,
}

/// What a tinyproxy.conf says about destinations.
pub struct Filter<'p> {
    /// Stands for the rule that allows what no pattern denies.
    pub location: Location,
    pub patterns: &'p [FilterPattern],
    pub allowlist: bool,
    pub urls: bool,
    /// With none, a CONNECT may ask for any port.
    pub connect_ports: Vec<u16>,
}

/// Checked before the rules. It can only refuse.
#[derive(Debug)]
pub(crate) struct Prefilter {
    connect_ports: Vec<u16>,
    allowlist: bool,
    /// The patterns of `FilterURLs`, and a rule for each that says where it stands.
    urls: Option<(RegexSet, Vec<Arc<Rule>>)>,
}

impl Policy {
    pub fn from_tinyproxy(filter: Filter<'_>) -> Result<Self, Invalid> {
        let Filter { location, patterns, allowlist, urls, connect_ports } = filter;
        let whole = |error: String| fault(&location, &format!("cannot use the filter: {error}"));
        let mut rules = Vec::new();
        let mut url_rules = Vec::new();
        for FilterPattern { location, regex, plain } in patterns {
            match (urls, plain) {
                (true, _) => url_rules.push(Arc::new(by_regex(location, ".*", allowlist)?)),
                (_, Some(host)) => {
                    rules.push(rule(location, Hosts::Pattern(host.clone()), allowlist))
                }
                (_, None) => rules.push(by_regex(location, regex, allowlist)?),
            }
        }
        if urls || !allowlist {
            rules.push(by_regex(&location, ".*", true)?);
        }
        let urls = urls.then(|| url_set(patterns).map(|set| (set, url_rules))).transpose();
        let urls = urls.map_err(|error| whole(error.to_string()))?;
        let rules = RuleSet::new(rules).map_err(|error| whole(error.to_string()))?;
        let prefilter = Some(Prefilter { connect_ports, allowlist, urls });
        Ok(Self { rules: rules.into(), prefilter: prefilter.map(Arc::new), ..Self::default() })
    }
}

impl Prefilter {
    /// With no `url`, this is a CONNECT.
    pub(crate) fn check(&self, target: &Target, url: Option<&Uri>) -> Result<(), Denial> {
        let ports = &self.connect_ports;
        if url.is_none() && !ports.is_empty() && !ports.contains(&target.port) {
            return Err(Denial::new(Reason::PortNotAllowed, None));
        }
        let Some((set, rules)) = &self.urls else { return Ok(()) };
        // The host is the canonical one, so that another spelling cannot slip past a pattern.
        let text = match url.map(|url| (url.port(), url.path(), url.query())) {
            None => target.to_string(),
            Some((port, path, query)) => {
                let authority = port.map_or(target.host.to_string(), |_| target.to_string());
                let query = query.map(|query| format!("?{query}")).unwrap_or_default();
                format!("http://{authority}{path}{query}")
            }
        };
        match (set.matches(text.as_bytes()).iter().next(), self.allowlist) {
            (Some(first), false) => Err(Denial::new(Reason::HostDenied, rules.get(first))),
            (None, true) => Err(Denial::new(Reason::HostNotAllowed, None)),
            _ => Ok(()),
        }
    }
}

/// tinyproxy connects to any address. We hold back those where a cloud hands out credentials.
pub(crate) fn may_reach(ip: IpAddr) -> bool {
    match embedded_v4(ip) {
        ip if METADATA.contains(&ip) => false,
        IpAddr::V4(ip) => !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_unicast_link_local(),
    }
}

fn url_set(patterns: &[FilterPattern]) -> Result<RegexSet, regex::Error> {
    let mut set = RegexSetBuilder::new(patterns.iter().map(|it| format!("^(?:{})$", it.regex)));
    set.unicode(false).case_insensitive(true).size_limit(MAX_COMPILED).build()
}

fn by_regex(location: &Location, regex: &str, allow: bool) -> Result<Rule, Problem> {
    let limit = PolicyLimits::default().pattern;
    if regex.len() as u64 > limit.0 {
        let message = format!("this pattern is longer than the limit of {limit}\nsplit it");
        return Err(fault(location, &message));
    }
    let regex = HostRegex::new(regex).map_err(|message| fault(location, &message))?;
    Ok(rule(location, Hosts::Regex(regex), allow))
}

fn rule(location: &Location, hosts: Hosts, allow: bool) -> Rule {
    let effect = match allow {
        true => Effect::Allow(Terms { as_tinyproxy: true, ..Terms::default() }),
        false => Effect::Deny { alert: true },
    };
    Rule {
        location: location.clone(),
        span: 0..0,
        from_preset: false,
        hosts,
        ports: Ports::Any,
        effect,
    }
}

fn fault(location: &Location, message: &str) -> Problem {
    let mut problem = Problem::about_file(&location.file, format!("{location}: {message}"));
    problem.line = location.line.try_into().ok();
    problem
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_pass_but_never_metadata_services() {
        let location = Location { file: "tinyproxy.conf".into(), line: 1 };
        let open = Filter {
            location,
            patterns: &[],
            allowlist: false,
            urls: false,
            connect_ports: vec![],
        };
        let target = Target::parse("a.test:80", None).unwrap();
        let permit = Policy::from_tinyproxy(open).unwrap().decide(&target).unwrap();
        let passes = |ip: &str| permit.check_address(ip.parse().unwrap(), &[], |_| true).is_ok();
        for ip in ["10.1.2.3", "127.0.0.1", "::1", "fd12::1", "100.64.0.1", "1.1.1.1"] {
            assert!(passes(ip), "{ip}");
        }
        let held = "169.254.169.254 ::ffff:169.254.0.1 64:ff9b::a9fe:a9fe fe80::1 fd00:ec2::254";
        for ip in held.split(' ') {
            assert!(!passes(ip), "{ip}");
        }
    }
}
