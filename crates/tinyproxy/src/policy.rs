//! The policy that stands for a conf and its filter.

use std::sync::Arc;

use portcullis_files::{Invalid, Location, Problem};
use portcullis_policies::{
    AddressMode, HostMatcher, HostRegex, Policy, PolicyLimits, Rule, Tunnel,
};

use crate::conf::Conf;
use crate::filter::FilterPattern;
use crate::prefilter::{self, ListKind, UrlFilter};

/// `conf_name` names the conf in messages and events.
pub(crate) fn build(
    conf_name: &str,
    conf: &Conf,
    patterns: &[FilterPattern],
) -> Result<Policy, Invalid> {
    let filter_line = match &conf.filter {
        Some((_, line)) => line.location(),
        None => Location { file: conf_name.into(), line: 1 },
    };
    let is_allowlist = conf.options.allowlist;
    let mut rules = Vec::new();
    let mut urls = None;
    if conf.options.urls {
        urls = Some(url_filter(patterns, is_allowlist, &filter_line)?);
    } else {
        for pattern in patterns {
            rules.push(host_rule(pattern, is_allowlist)?);
        }
    }
    if conf.options.urls || !is_allowlist {
        rules.push(allow(filter_line.clone(), regex(".*", &filter_line)?));
    }
    let connect_ports = conf.connect_ports.iter().map(|&(port, _)| port).collect();
    let policy = Policy::from_rules(rules, Some(prefilter::new(connect_ports, urls)));
    Ok(policy.map_err(|error| unusable(&filter_line, &error))?)
}

fn host_rule(pattern: &FilterPattern, is_allowlist: bool) -> Result<Rule, Problem> {
    let hosts = match &pattern.plain {
        Some(host) => HostMatcher::Pattern(host.clone()),
        None => regex(&pattern.regex, &pattern.location)?,
    };
    let location = pattern.location.clone();
    Ok(if is_allowlist { allow(location, hosts) } else { Rule::deny(location, hosts) })
}

/// tinyproxy limits neither addresses nor protocols. We still hold back the addresses where a cloud
/// hands out credentials, and TLS that names another host.
fn allow(location: Location, hosts: HostMatcher) -> Rule {
    Rule::allow(location, hosts, AddressMode::AnyButMetadata, Tunnel::CheckOnlyTls)
}

fn url_filter(
    patterns: &[FilterPattern],
    is_allowlist: bool,
    filter_line: &Location,
) -> Result<UrlFilter, Problem> {
    let kind = if is_allowlist {
        ListKind::Allowlist
    } else {
        let mut rules = Vec::new();
        for FilterPattern { location, .. } in patterns {
            rules.push(Arc::new(Rule::deny(location.clone(), regex(".*", location)?)));
        }
        ListKind::Blocklist(rules)
    };
    UrlFilter::new(patterns, kind).map_err(|error| unusable(filter_line, &error.to_string()))
}

fn regex(text: &str, location: &Location) -> Result<HostMatcher, Problem> {
    let limit = PolicyLimits::default().pattern;
    if text.len() as u64 > limit.0 {
        let message = format!("this pattern is longer than the limit of {limit}\nsplit it");
        return Err(Problem::about_line(location, &message));
    }
    let regex = HostRegex::new(text).map_err(|message| Problem::about_line(location, &message))?;
    Ok(HostMatcher::Regex(regex))
}

fn unusable(filter_line: &Location, cause: &str) -> Problem {
    Problem::about_line(filter_line, &format!("cannot use the filter: {cause}"))
}

#[cfg(test)]
mod tests {
    use portcullis_files::Source;
    use portcullis_policies::{Reason, Target};

    use super::*;
    use crate::filter;

    fn policy(conf: &str, filter: &str) -> Policy {
        let warnings = &mut Vec::new();
        let conf = Conf::parse(&Source::new("conf", conf), warnings).unwrap();
        let patterns = filter::parse(&Source::new("filter", filter), conf.options, warnings);
        build("conf", &conf, &patterns.unwrap()).unwrap()
    }

    fn target(authority: &str) -> Target {
        Target::parse(authority, None).unwrap()
    }

    #[test]
    fn private_addresses_pass_but_never_metadata_services() {
        let permit = policy("Port 8888", "").decide(&target("a.test:80")).unwrap();
        let passes = |ip: &str| permit.check_address(ip.parse().unwrap(), &[], |_| true).is_ok();
        for ip in ["10.1.2.3", "127.0.0.1", "::1", "fd12::1", "100.64.0.1", "1.1.1.1"] {
            assert!(passes(ip), "{ip}");
        }
        let held = "169.254.169.254 ::ffff:169.254.0.1 64:ff9b::a9fe:a9fe fe80::1 fd00:ec2::254";
        for ip in held.split(' ') {
            assert!(!passes(ip), "{ip}");
        }
    }

    #[test]
    fn another_protocol_passes_only_off_the_web_ports() {
        let policy = policy("Port 8888", "");
        for (port, passes) in [(22, true), (8443, true), (80, false), (443, false)] {
            let permit = policy.decide(&target(&format!("a.test:{port}"))).unwrap();
            assert_eq!(permit.checks_only_tls(), passes, "{port}");
            assert!(!permit.any_protocol());
        }
    }

    #[test]
    fn a_blocked_url_names_its_line_and_connect_ports_spare_plain_requests() {
        let policy = policy("Filter \"f\"\nFilterURLs On\nConnectPort 443", "/other\n/secret\n");
        let site = target("a.test:80");
        let get = |url: &str| policy.check_prefilter(&site, Some(&url.parse().unwrap()));
        assert!(get("http://a.test/open").is_ok());
        let denial = get("http://a.test/secret").unwrap_err();
        assert_eq!(denial.rule.unwrap().location().to_string(), "filter:2");
        assert_eq!(policy.check_prefilter(&site, None).unwrap_err().reason, Reason::PortNotAllowed);
    }
}
