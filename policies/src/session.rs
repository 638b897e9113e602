//! A session's policy: one that many share, and the few hosts that are the session's own.

use std::num::NonZeroU32;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::file::{Mode, Ports};
use crate::index::RuleSet;
use crate::rule::{Effect, Hosts, Terms};
use crate::{HostPattern, Location, Policy, Rule};

/// When a caller loses its network and its credentials without an operator's word.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Quarantine {
    /// So many denials within a minute, at the proxy and the mediator together. Default: never.
    pub after_denials: Option<NonZeroU32>,
    /// At the first `secret_leak`. Default: false.
    pub on_leak: bool,
}

/// What a session adds to a policy, and takes from it.
#[derive(Debug, Default)]
pub(crate) struct Overlay {
    pub(crate) allows: RuleSet,
    /// The shared rules' allows count for nothing.
    pub(crate) denies_only: bool,
}

impl Policy {
    /// This policy with more hosts, each on its one port or else on 80 and 443. With `denies_only`,
    /// they are all that it allows, whatever its mode, and it grants nothing.
    pub fn for_session(
        &self,
        hosts: impl Iterator<Item = (HostPattern, Option<u16>)>,
        denies_only: bool,
    ) -> Self {
        let file: Arc<str> = "session".into();
        let rules = hosts.zip(1..).map(|((host, port), line)| Rule {
            location: Location { file: file.clone(), line },
            span: 0..0,
            from_preset: false,
            hosts: Hosts::Pattern(host),
            ports: port.map_or(Ports::WEB, |port| Ports::Listed(vec![port].into())),
            effect: Effect::Allow(Terms::default()),
        });
        // Only a regex can fail to be indexed.
        let allows = RuleSet::new(rules.collect()).unwrap_or_default();
        let grants = if denies_only { Arc::default() } else { self.grants.clone() };
        let mode = if denies_only { Mode::Enforce } else { self.mode };
        Self {
            mode,
            overlay: Some(Arc::new(Overlay { allows, denies_only })),
            grants,
            ..self.clone()
        }
    }

    pub fn quarantine(&self) -> Quarantine {
        self.quarantine
    }
}
