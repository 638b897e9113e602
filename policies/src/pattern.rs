//! What `host` matches.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Host, HostName, Target};

/// A host such as "api.openai.com", or "*.yourcompany.com" for its subdomains at any depth.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum HostPattern {
    Exact(Host),
    Subdomains(HostName),
}

impl HostPattern {
    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exact(exact), host) => exact == host,
            (Self::Subdomains(domain), Host::Name(name)) => {
                name.as_str().strip_suffix(domain.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            (Self::Subdomains(_), Host::Ip(_)) => false,
        }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = match (text.strip_prefix("*."), text.parse::<Ipv6Addr>()) {
            (Some(domain), _) => HostName::parse(domain).map(Self::Subdomains),
            (None, Ok(ip)) => Ok(Self::Exact(Host::Ip(ip.to_canonical()))),
            (None, Err(_)) => Host::parse(text).map(Self::Exact),
        };
        parsed.map_err(|cause| {
            hint(text).unwrap_or_else(|| format!("{text:?} is not a host\n{cause}"))
        })
    }
}

/// Recognises what people write where a host belongs.
fn hint(text: &str) -> Option<String> {
    if text.contains(['^', '$', '\\', '(', '|']) {
        return Some(format!("this is a regex, not a host\nwrite host_regex = '{text}'"));
    }
    if text.parse::<ipnet::IpNet>().is_ok() {
        return Some(
            "this is a network, not a host\nname the host, and put the network in `addresses`"
                .into(),
        );
    }
    if let Some(domain) = text.strip_prefix('.') {
        return Some(format!(
            "a host cannot start with a dot\nfor its subdomains, write host = \"*.{domain}\""
        ));
    }
    if text.contains([',', ' ']) {
        return Some("a rule has one host\nwrite a rule for each".into());
    }
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let (star, authority) =
        authority.strip_prefix("*.").map_or(("", authority), |domain| ("*.", domain));
    if authority.contains('*') {
        return Some(
            "a `*` can only be the whole first label\nwrite \"*.example.com\", or use host_regex"
                .into(),
        );
    }
    let host = Target::parse(authority, Some(443)).ok()?.host;
    let ports =
        Target::parse(authority, None).map(|target| format!(" and ports = [{}]", target.port));
    let what = if text.contains('/') { "a URL" } else { "a host with a port" };
    Some(format!(
        "this is {what}, where a host belongs\nwrite host = \"{star}{host}\"{}",
        ports.unwrap_or_default()
    ))
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Serialize for HostPattern {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(host) => host.fmt(f),
            Self::Subdomains(domain) => write!(f, "*.{domain}"),
        }
    }
}
