//! `Upstream` lines. No message here quotes a word, since any of them may be a misplaced password.

use portcullis_policies::{HostName, Target};
use secrecy::SecretString;

use crate::clients;

const USAGE: &str = "write Upstream http [user:password@]host:port [\"site\"], \
    or Upstream none \"site\"";

pub(crate) struct Login {
    pub(crate) user: String,
    pub(crate) password: SecretString,
}

/// In the words of `[[proxy.parents]]`.
pub(crate) struct Upstream {
    pub(crate) via: String,
    pub(crate) login: Option<Login>,
    /// Empty for the default parent.
    pub(crate) hosts: Vec<String>,
}

impl Login {
    pub(crate) fn new(user: &str, password: &str) -> Result<Self, String> {
        if user.is_empty() || password.is_empty() || user.contains(':') {
            return Err("this needs a user with no colon in it, and a password".into());
        }
        Ok(Self { user: user.into(), password: password.into() })
    }
}

impl Upstream {
    pub(crate) fn parse(words: &[&str]) -> Result<Self, String> {
        let kind = words.first().unwrap_or(&"").to_ascii_lowercase();
        match (kind.as_str(), words) {
            ("none", [_, site]) => {
                Ok(Self { via: "direct".into(), login: None, hosts: hosts(site)? })
            }
            ("http", [_, parent]) => Self::through(parent, Vec::new()),
            ("http", [_, parent, site]) => Self::through(parent, hosts(site)?),
            ("socks4" | "socks5", _) => {
                Err("Portcullis does not chain to a SOCKS proxy\nuse an HTTP parent".into())
            }
            _ => Err(format!("this is not a parent proxy\n{USAGE}")),
        }
    }

    fn through(parent: &str, hosts: Vec<String>) -> Result<Self, String> {
        let (login, address) = match parent.rsplit_once('@') {
            Some((login, address)) => {
                let (user, password) = login.split_once(':').unwrap_or((login, ""));
                (Some(Login::new(user, password)?), address)
            }
            None => (None, parent),
        };
        let target = Target::parse(address, None).ok().filter(|_| !parent.contains("://"));
        let target =
            target.ok_or_else(|| format!("the parent is not a host and a port\n{USAGE}"))?;
        Ok(Self { via: target.to_string(), login, hosts })
    }
}

/// Orders the lines so that the first match wins. In tinyproxy the last matching site wins, and
/// only then the first default, wherever it stands.
pub(crate) fn by_priority(upstreams: &[Upstream]) -> impl Iterator<Item = &Upstream> {
    let sites = upstreams.iter().rev().filter(|upstream| !upstream.hosts.is_empty());
    sites.chain(upstreams.iter().find(|upstream| upstream.hosts.is_empty()))
}

fn hosts(site: &str) -> Result<Vec<String>, String> {
    if let Some(networks) = clients::networks(site) {
        return Ok(networks.iter().map(ToString::to_string).collect());
    }
    if site == "." {
        return Err("Portcullis has no pattern for all names without a dot\n\
            write a line for each such name"
            .into());
    }
    let (star, name) = site.strip_prefix('.').map_or(("", site), |domain| ("*.", domain));
    match HostName::parse(name) {
        Ok(name) => Ok(vec![format!("{star}{name}")]),
        Err(_) => Err("the site is not a name, a .suffix or a network".into()),
    }
}
