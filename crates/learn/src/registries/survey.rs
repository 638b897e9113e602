//! The hosts that registries have led to, and their addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use portcullis_config::Config;
use portcullis_files::read_certificates;
use portcullis_policies::{Host, HostPattern, Target, is_public};
use reqwest::Certificate;

use crate::proposal::ProposedAllow;

pub(super) struct Survey<'c> {
    config: &'c Config,
    pub(super) offline: bool,
    pub(super) roots: Vec<Certificate>,
    rules: BTreeMap<String, ProposedAllow>,
}

impl<'c> Survey<'c> {
    pub(super) fn new(config: &'c Config, offline: bool) -> anyhow::Result<Self> {
        let mut roots = Vec::new();
        if let Some(file) = &config.live.upstream_ca {
            for certificate in read_certificates(file)? {
                roots.push(Certificate::from_der(&certificate)?);
            }
        }
        Ok(Self { config, offline, roots, rules: BTreeMap::new() })
    }

    pub(super) fn into_rules(self) -> Vec<ProposedAllow> {
        self.rules.into_values().collect()
    }

    /// Empty if the name is unknown here, as it may be behind a proxy.
    #[expect(clippy::disallowed_methods, reason = "the host's own tools resolve this way")]
    pub(super) async fn resolve(&self, target: &Target) -> Vec<IpAddr> {
        let fixed = self.config.live.dns.hosts.iter().filter(|entry| entry.0.matches(&target.host));
        let fixed = fixed.max_by_key(|(pattern, _)| match pattern {
            HostPattern::Exact(_) => usize::MAX,
            HostPattern::Subdomains(domain) => domain.as_str().len(),
        });
        match (&target.host, fixed) {
            (Host::Ip(ip), _) => vec![*ip],
            (_, Some((_, addresses))) => addresses.clone(),
            _ if self.offline => Vec::new(),
            _ => {
                let found = tokio::net::lookup_host(target.to_string()).await;
                found.into_iter().flatten().map(|socket| socket.ip()).collect()
            }
        }
    }

    pub(super) fn keep(&mut self, target: &Target, addresses: &[IpAddr], why: String) {
        let rule = self.rules.entry(target.host.to_string()).or_default();
        rule.host = target.host.to_string();
        rule.ports.insert(target.port);
        rule.addresses.extend(addresses.iter().filter(|&&ip| !is_public(ip)));
        if !rule.comments.contains(&why) {
            rule.comments.push(why);
        }
    }
}
