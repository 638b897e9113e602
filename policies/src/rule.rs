//! One `[[allow]]` or `[[deny]]`, ready to match.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use portcullis_files::{Location, Size};

use crate::file::{Ports, Tunnel};
use crate::pattern::HostRegex;
use crate::request::{MethodName, PathPattern};
use crate::{HostPattern, Injection, Network};

#[derive(Debug)]
pub struct Rule {
    pub(crate) location: Location,
    /// Where the policy's own text names the hosts, or the preset that has this rule.
    pub(crate) span: Range<usize>,
    pub(crate) from_preset: bool,
    pub(crate) hosts: Hosts,
    pub(crate) ports: Ports,
    pub(crate) effect: Effect,
}

#[derive(Debug)]
pub(crate) enum Hosts {
    Pattern(HostPattern),
    Regex(HostRegex),
}

#[derive(Debug)]
pub(crate) enum Effect {
    Allow(Terms),
    Deny { alert: bool },
}

/// What an `[[allow]]` says beside host and port.
#[derive(Debug, Default)]
pub(crate) struct Terms {
    pub(crate) addresses: Vec<Network>,
    pub(crate) tunnel: Tunnel,
    pub(crate) methods: Vec<MethodName>,
    pub(crate) paths: Vec<PathPattern>,
    pub(crate) inject: Option<Injection>,
    pub(crate) scan: bool,
    pub(crate) upload_limit: Option<Size>,
    /// From a tinyproxy.conf, which limits neither addresses nor protocols.
    pub(crate) as_tinyproxy: bool,
}

impl Rule {
    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Its hosts and ports, spelled the same wherever it stands. Stored upload counts are keyed by this.
    pub fn reach(&self) -> String {
        let Ports::Listed(ports) = &self.ports else { return format!("{self}, ports = \"any\"") };
        let ports: BTreeSet<_> = ports.iter().collect();
        let ports: Vec<_> = ports.iter().map(ToString::to_string).collect();
        format!("{self}, ports = [{}]", ports.join(", "))
    }

    pub fn intercepts_tls(&self) -> bool {
        self.terms().is_some_and(Terms::needs_requests)
    }

    /// What it injects, and where the policy's text has it.
    pub fn injection(&self) -> Option<(&Injection, Range<usize>)> {
        Some((self.terms()?.inject.as_ref()?, self.span.clone()))
    }

    pub(crate) fn terms(&self) -> Option<&Terms> {
        match &self.effect {
            Effect::Allow(terms) => Some(terms),
            Effect::Deny { .. } => None,
        }
    }
}

/// The rule's host key, as a policy spells it.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hosts.fmt(f)
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pattern(pattern) => write!(f, "host = \"{pattern}\""),
            Self::Regex(regex) => write!(f, "host_regex = '{}'", regex.text),
        }
    }
}
