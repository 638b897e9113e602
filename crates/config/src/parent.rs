//! `[[proxy.parents]]` and `[[proxy.users]]`: the proxies in front of ours, and who may use it.

use std::io;
use std::path::PathBuf;

use portcullis_files::read_secret;
use portcullis_policies::{Host, HostPattern, Network, Target};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

/// A name and a password for Basic authentication.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct User {
    pub name: String,
    #[serde(rename = "password_file")]
    pub password: Secret,
}

/// A file that holds a secret.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "PathBuf")]
#[schemars(with = "PathBuf")]
pub enum Secret {
    File(PathBuf),
    /// From a tinyproxy.conf. A native config cannot say this.
    Inline(SecretString),
}

/// The way out for some hosts. The first entry that matches wins.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Parent {
    pub via: Via,
    /// Hosts, wildcards, and networks for hosts that are addresses. Default: all.
    pub hosts: Option<Vec<Site>>,
    /// For Basic authentication at the parent.
    pub user: Option<String>,
    #[serde(rename = "password_file")]
    pub password: Option<Secret>,
}

/// An HTTP proxy's "host:port", or "direct".
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Via {
    Direct,
    Proxy(Target),
}

/// A host, a wildcard or a network.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum Site {
    Hosts(HostPattern),
    Network(Network),
}

impl Secret {
    pub fn read(&self) -> io::Result<SecretString> {
        match self {
            Self::File(path) => read_secret(path),
            Self::Inline(secret) => Ok(secret.clone()),
        }
    }

    pub(crate) fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::File(path) => Some(path),
            Self::Inline(_) => None,
        }
    }

    pub(crate) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match self {
            Self::File(path) => Some(path),
            Self::Inline(_) => None,
        }
    }
}

impl Parent {
    pub fn serves(&self, host: &Host) -> bool {
        let matches = |site: &Site| match (site, host) {
            (Site::Hosts(pattern), host) => pattern.matches(host),
            (Site::Network(network), Host::Ip(ip)) => network.contains(*ip),
            (Site::Network(_), Host::Name(_)) => false,
        };
        self.hosts.as_ref().is_none_or(|sites| sites.iter().any(matches))
    }
}

impl From<PathBuf> for Secret {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

impl TryFrom<String> for Via {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("direct") {
            return Ok(Self::Direct);
        }
        let authority = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
        Target::parse(authority, None).map(Self::Proxy).map_err(|cause| {
            format!("this is not an HTTP proxy's address: {cause}\nwrite one like \"proxy.yourcompany.com:3128\", or \"direct\"")
        })
    }
}

impl TryFrom<String> for Site {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self::Network).or_else(|_| text.parse().map(Self::Hosts))
    }
}
