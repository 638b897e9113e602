//! Turns what an operator wrote into terms, or says what is wrong with it.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use portcullis_api::link::{Allowance, Base, Terms};
use portcullis_api::session::{NewSession, OwnPolicy};
use portcullis_config::{LiveConfig, SessionRules, Snapshot};
use portcullis_events::Event;
use portcullis_files::{Source, nearest};
use portcullis_policies::{Host, HostPattern, Policy, Presets, Reason, Target};

use super::{Error, Labels};

const MAX_TTL: i64 = 366 * 24 * 3600;
const MAX_ALLOWANCES: usize = 10_000;
const MAX_LABELS: usize = 32;

pub(super) fn base(new: &NewSession, policies: &Snapshot) -> Result<Base, Error> {
    if let Some(own) = &new.own_policy {
        if new.policy.is_some() {
            return Err(Error::Invalid("give policy or own_policy, not both".into()));
        }
        return Ok(Base::Own(OwnPolicy {
            name: Event::untrusted(&own.name),
            text: own.text.clone(),
        }));
    }
    match new.policy.clone() {
        None if new.allow.is_some() || !new.presets.is_empty() => Ok(Base::DeniesOnly),
        None => Ok(Base::Default),
        Some(name) if policies.named.contains_key(&name) => Ok(Base::Named(name)),
        Some(name) => {
            let name = Event::untrusted(&name);
            let mend = match nearest(&name, policies.named.keys().map(String::as_str)) {
                Some(near) => format!("did you mean '{near}'?"),
                None => "name one under [policies] in the config".to_owned(),
            };
            Err(Error::Invalid(format!("there is no policy '{name}'; {mend}")))
        }
    }
}

pub(super) fn presets(names: &[String]) -> Vec<String> {
    let names = names.iter().map(|name| name.trim().to_ascii_lowercase());
    BTreeSet::from_iter(names).into_iter().collect()
}

/// Rules whose every grant and injection the config or the session's keys can honour.
pub(super) fn rules(terms: &Terms, config: &LiveConfig) -> Result<SessionRules, Error> {
    if let Base::Own(own) = &terms.base {
        portcullis_config::parse_policy(&Source::new(&own.name, &own.text), config, &terms.keys)
            .map_err(|invalid| Error::Invalid(invalid.to_string()))?;
    }
    let presets = Presets::named(&terms.presets).map_err(Error::Invalid)?;
    for (injection, _) in presets.rules().iter().filter_map(|rule| rule.injection()) {
        let name = &injection.credential;
        if !terms.keys.contains(name) && !config.credentials.contains_key(name) {
            return Err(Error::Invalid(format!(
                "a preset injects {name}; give it in `keys`, or add [credentials.{name}] to the config"
            )));
        }
    }
    SessionRules::parse(terms, config.limits.policy()).map_err(Error::Invalid)
}

pub(super) fn deadline(ttl: u64) -> Result<Timestamp, Error> {
    let ttl = i64::try_from(ttl).ok().filter(|ttl| (1..=MAX_TTL).contains(ttl));
    ttl.and_then(|ttl| Timestamp::now().checked_add(SignedDuration::from_secs(ttl)).ok())
        .ok_or_else(|| Error::Invalid(format!("ttl is in seconds, from 1 to {MAX_TTL}")))
}

pub(super) fn address(ip: IpAddr) -> Result<IpAddr, Error> {
    match ip.to_canonical() {
        ip if ip.is_unspecified() || ip.is_multicast() => Err(Error::Invalid(format!(
            "no connection comes from {ip}; give the sandbox's address"
        ))),
        ip => Ok(ip),
    }
}

pub(super) fn labels(labels: Labels) -> Result<Labels, Error> {
    if labels.len() > MAX_LABELS {
        return Err(Error::Invalid(format!("a session has at most {MAX_LABELS} labels")));
    }
    for (name, value) in &labels {
        let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-./:".contains(&it));
        let rule = if !is_plain || !(1..=64).contains(&name.len()) {
            "a name of 1 to 64 letters, digits and _-./:"
        } else if value.len() > 256 || value.contains(char::is_control) {
            "a value of at most 256 bytes, with no control characters"
        } else {
            continue;
        };
        return Err(Error::Invalid(format!("the label '{}' needs {rule}", Event::untrusted(name))));
    }
    Ok(labels)
}

pub(super) fn allowances(hosts: &[String]) -> Result<Vec<Allowance>, Error> {
    let mut all = hosts.iter().map(|host| allowance(host, None)).collect::<Result<Vec<_>, _>>()?;
    let mut seen = HashSet::new();
    all.retain(|it| seen.insert((it.host.clone(), it.port)));
    bounded(&all).map(|()| all)
}

pub(super) fn bounded(allowances: &[Allowance]) -> Result<(), Error> {
    match allowances.len() {
        ..=MAX_ALLOWANCES => Ok(()),
        _ => Err(Error::Invalid(format!(
            "a session allows at most {MAX_ALLOWANCES} hosts of its own"
        ))),
    }
}

pub(super) fn allowance(text: &str, until: Option<Timestamp>) -> Result<Allowance, Error> {
    let with_port = || {
        let (host, port) = text.rsplit_once(':')?;
        let port = port.parse().ok().filter(|&port| port != 0)?;
        Some((host.parse().ok()?, Some(port)))
    };
    let Some((host, port)) = text.parse().ok().map(|host| (host, None)).or_else(with_port) else {
        return Err(Error::Invalid(format!(
            "'{}' is not a host; write one like api.example.com, *.example.com or example.com:8443",
            Event::untrusted(text)
        )));
    };
    Ok(Allowance { host, port, until })
}

/// As [`allowance`] reads it.
pub(super) fn spelling(allowance: &Allowance) -> String {
    match allowance.port {
        Some(port) => format!("{}:{port}", allowance.host),
        None => allowance.host.to_string(),
    }
}

pub(super) fn ports(allowance: &Allowance) -> Vec<u16> {
    allowance.port.map_or(vec![80, 443], |port| vec![port])
}

/// Says so if a deny beats this allowance. A wildcard is tried with one name that no rule would single out.
pub(super) fn warning(allowance: &Allowance, policy: &Policy) -> Option<String> {
    let host = match &allowance.host {
        HostPattern::Exact(host) => host.clone(),
        HostPattern::Subdomains(domain) => Host::parse(&format!("any-name-0.{domain}")).ok()?,
    };
    ports(allowance).into_iter().find_map(|port| {
        let denial = policy.decide(&Target { host: host.clone(), port }).err()?;
        let rule = denial.rule.filter(|_| denial.reason == Reason::HostDenied)?;
        Some(format!(
            "{} stays refused on port {port}: the deny at {} beats any allow",
            allowance.host,
            rule.location()
        ))
    })
}

pub(super) fn random_hex(bytes: usize) -> anyhow::Result<String> {
    let mut random = vec![0; bytes];
    aws_lc_rs::rand::fill(&mut random).map_err(|_| anyhow::anyhow!("there is no randomness"))?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allowance_is_a_host_or_a_wildcard_with_at_most_one_port() {
        for text in ["a.test", "*.a.test", "a.test:22", "*.a.test:8443", "[::1]", "[::1]:22"] {
            assert_eq!(spelling(&allowance(text, None).unwrap()), text);
        }
        for text in ["", "*", "a.test:", "a.test:0", "a.test:1:2", "https://a.test", "a.test/x"] {
            assert!(allowance(text, None).is_err(), "{text}");
        }
    }
}
