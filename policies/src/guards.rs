//! The guards that a policy keeps on a host that a session adds, and such hosts written out as rules.
//!
//! A guard is an allow with `methods`, `paths`, `anonymous`, `scan`, `ask`, `api` or a limit.

use std::fmt::Write as _;
use std::sync::Arc;

use portcullis_files::Size;

use crate::address::Network;
use crate::file::{Ports, Tunnel};
use crate::lint::covers;
use crate::request::PathPattern;
use crate::rule::{AllowOptions, HostMatcher};
use crate::{HostPattern, Policy, Presets, Rule};

/// Among a policy's allows for one host, those whose guards hold on `port`. A port that the policy
/// does not list gets those of the other ports, or it would be a way around them.
pub(crate) fn on_port<'r>(allows: &[&'r Arc<Rule>], port: u16) -> Vec<&'r Arc<Rule>> {
    let is_listed = allows.iter().any(|rule| rule.ports.contains(port));
    let applies = |rule: &&Arc<Rule>| is_guard(rule) && (!is_listed || rule.ports.contains(port));
    allows.iter().copied().filter(applies).collect()
}

fn is_guard(rule: &Rule) -> bool {
    rule.allow_options().is_some_and(|it| {
        let has_limit = it.upload_limit.is_some() || it.requests_per_minute.is_some();
        it.inspects_requests() || it.ask || it.scan.is_some() || it.api.is_some() || has_limit
    })
}

/// See [`Policy::rules_for_host`].
pub(crate) fn rules_for_host(
    policy: &Policy,
    host: &HostPattern,
    ports: &[u16],
    is_tcp: bool,
    addresses: Vec<Network>,
) -> String {
    let hosts = HostMatcher::Pattern(host.clone());
    let tunnel = if is_tcp { Tunnel::Tcp } else { Tunnel::Web };
    let options = AllowOptions { tunnel, addresses, ..AllowOptions::default() };
    let mut text = guarded_rules(policy, &hosts, ports, &options);
    if matches!(host, HostPattern::Exact(_)) {
        return text;
    }
    for guard in
        policy.resolve(policy.rules()).filter(|it| is_guard(it) && !covers(&it.hosts, &hosts))
    {
        if covers(&hosts, &guard.hosts) {
            text += &guarded_rules(policy, &guard.hosts, ports, &options);
        } else if matches!(guard.hosts, HostMatcher::Regex(_)) {
            let location = &guard.location;
            return format!("\n# {host} is left out: it might undo the guards of {location}\n");
        }
    }
    text
}

/// See [`Policy::rules_for_preset`].
pub(crate) fn rules_for_preset(policy: &Policy, preset: &Presets) -> Option<String> {
    let is_guarded =
        |rule: &Arc<Rule>| allows_for(policy, &rule.hosts).into_iter().any(|it| is_guard(it));
    if !preset.rules().iter().any(is_guarded) {
        return None;
    }
    let written =
        policy.resolve(preset.rules()).map(|rule| match (rule.allow_options(), &rule.ports) {
            (Some(options), Ports::Listed(ports)) => {
                guarded_rules(policy, &rule.hosts, ports, options)
            }
            (Some(options), Ports::Any) => guarded_rules(policy, &rule.hosts, &[80, 443], options),
            (None, _) => format!("\n[[deny]]\n{rule}\n"),
        });
    Some(written.collect())
}

fn allows_for<'p>(policy: &'p Policy, hosts: &HostMatcher) -> Vec<&'p Arc<Rule>> {
    let rules: Vec<_> = match hosts {
        HostMatcher::Pattern(HostPattern::Exact(host)) => policy.rules.matching(host).collect(),
        _ => policy.rules().iter().filter(|rule| covers(&rule.hosts, hosts)).collect(),
    };
    policy.resolve(rules).filter(|rule| rule.is_allow()).collect()
}

fn guarded_rules(
    policy: &Policy,
    hosts: &HostMatcher,
    ports: &[u16],
    options: &AllowOptions,
) -> String {
    let allows = allows_for(policy, hosts);
    // Ports with the same options share their rules.
    let mut groups: Vec<(Vec<String>, Vec<u16>)> = Vec::new();
    for &port in ports {
        let guards: Vec<_> =
            on_port(&allows, port).iter().filter_map(|it| it.allow_options()).collect();
        let bodies = bodies(options, &guards);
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

/// The keys after `ports`, for each rule that it takes to say "`options`, within `guards`".
fn bodies(options: &AllowOptions, guards: &[&AllowOptions]) -> Vec<String> {
    let all = || guards.iter().copied().chain([options]);
    let mut shared = String::new();
    if options.tunnel == Tunnel::Tcp {
        shared += "tunnel = \"tcp\"\n";
    }
    shared += &toml_list("addresses", options.addresses.iter().map(ToString::to_string));
    if let Some(injection) = &options.inject {
        let _ = writeln!(shared, "inject = {:?}", injection.credential);
        if injection.bearer {
            shared += "bearer = true\n";
        }
    }
    if all().any(|it| it.anonymous) {
        shared += "anonymous = true\n";
    }
    if let Some(scan) = all().filter_map(|it| it.scan).max().filter(|scan| scan.is_on()) {
        let _ = writeln!(shared, "scan = {scan}");
    }
    if let Some(limit) = all().filter_map(|it| it.upload_limit).min() {
        let _ = writeln!(shared, "upload_limit = \"{}\"", exact_size(limit));
    }
    let any_request = AllowOptions::default();
    let mut narrow: Vec<_> = guards.iter().copied().filter(|it| it.is_narrow()).collect();
    if narrow.is_empty() {
        narrow.push(&any_request);
    }
    let body = |guard: &AllowOptions| {
        let methods = intersect(&options.methods, &guard.methods, PartialEq::eq)?;
        let paths = intersect(&options.paths, &guard.paths, PathPattern::covers)?;
        let methods = toml_list("methods", methods.iter().map(|method| method.0.to_string()));
        let paths = toml_list("paths", paths.iter().map(|path| path.text()));
        let asks = guard.ask || all().any(|it| it.ask && !it.is_narrow());
        Some(methods + &paths + &shared + if asks { "ask = true\n" } else { "" })
    };
    // These keys do not merge, so each rule that has them is repeated for the routes that it concerns.
    let has_say = guards.iter().any(|it| it.api.is_some());
    let own = api_and_rate(options, !has_say);
    let mut bodies = Vec::new();
    for route in narrow {
        let Some(body) = body(route) else { continue };
        let concerning = guards.iter().filter(|it| !it.is_narrow() || it.overlaps(route));
        let mut keys =
            Vec::from_iter(concerning.map(|it| api_and_rate(it, true)).chain([own.clone()]));
        keys.retain(|it| !it.is_empty());
        keys.dedup();
        if keys.is_empty() {
            keys.push(String::new());
        }
        bodies.extend(keys.iter().map(|keys| format!("{body}{keys}")));
    }
    bodies
}

fn api_and_rate(options: &AllowOptions, with_api: bool) -> String {
    let api = options.api.as_ref().filter(|_| with_api).map(|it| it.to_toml());
    let rate = options.requests_per_minute.map(|it| format!("requests_per_minute = {it}\n"));
    api.into_iter().chain(rate).collect()
}

/// An empty list admits anything, so `None` is what admits nothing.
fn intersect<'t, T>(
    one: &'t [T],
    other: &'t [T],
    covers: fn(&T, &T) -> bool,
) -> Option<Vec<&'t T>> {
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

fn toml_list(key: &str, items: impl Iterator<Item = String>) -> String {
    match Vec::from_iter(items) {
        items if items.is_empty() => String::new(),
        items => format!("{key} = {}\n", toml::Value::from(items)),
    }
}

/// A size's usual spelling is rounded.
fn exact_size(size: Size) -> String {
    match size.to_string() {
        usual if usual.parse() == Ok(size) => usual,
        _ => format!("{} B", size.0),
    }
}
