//! The policy that `--learn` proposes.

use std::collections::{BTreeMap, BTreeSet};

use portcullis_api::summary::Summary;
use portcullis_policies::{HostPattern, Policy, Reason};

use super::text;
use crate::RunOptions;
use crate::additions::is_local;
use crate::gate::SessionRules;
use crate::options::split_port;

/// The hosts that a sandbox wanted and no rule lists, each with whether it needs `tunnel = "tcp"`.
pub(super) struct UnlistedHosts(BTreeMap<(String, bool), BTreeSet<u16>>);

pub(super) fn write(
    rules: &SessionRules,
    allowed: &[String],
    missing: &UnlistedHosts,
) -> anyhow::Result<String> {
    let mut text = rules.as_file()?;
    for host in allowed {
        let (host, port) = split_port(host).map_err(anyhow::Error::msg)?;
        text += &match port {
            Some(port) if is_local(&host) => rules.base.rules_for_local_service(&host, port),
            Some(port) => rules.base.rules_for_host(&host, &[port], false),
            None => rules.base.rules_for_host(&host, &[80, 443], false),
        };
    }
    if !missing.0.is_empty() {
        text += "\n# The sandbox chose the hosts below. Uncomment only those that you trust.\n";
    }
    for line in missing.rules(&rules.base).collect::<String>().lines() {
        text += &if line.is_empty() { "\n".to_owned() } else { format!("# {line}\n") };
    }
    Ok(text.trim_start().to_owned())
}

impl UnlistedHosts {
    pub(super) fn of(summary: &Summary, options: &RunOptions) -> Self {
        let traffic = &summary.traffic;
        let refused = traffic.refused_hosts.iter().map(|it| (&it.host, it.port, Some(it.reason)));
        let reached = traffic.allowed_hosts.iter().map(|it| (&it.host, Some(it.port), it.unlisted));
        let mut missing = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, port, reason) in refused.chain(reached) {
            let is_unlisted = matches!(
                reason,
                Some(Reason::HostNotAllowed | Reason::PortNotAllowed | Reason::ApprovalTimeout)
            );
            if is_unlisted
                && let Some(port) = port
                && let Ok(HostPattern::Exact(host)) = name.parse()
            {
                let target = text::target(&host.to_string(), Some(port));
                let is_forwarded = options.forwards.iter().any(|forward| forward.target == target);
                missing.entry((host.to_string(), is_forwarded)).or_default().insert(port);
            }
        }
        Self(missing)
    }

    /// For a policy that has its guards already.
    pub(super) fn first_rules(&self, count: usize) -> Option<String> {
        (!self.0.is_empty()).then(|| self.rules(&Policy::default()).take(count).collect())
    }

    fn rules(&self, guarding: &Policy) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|((host, is_tcp), ports)| {
            let ports = Vec::from_iter(ports.iter().copied());
            Some(guarding.rules_for_host(&host.parse().ok()?, &ports, *is_tcp))
        })
    }
}
