//! From a permit to the addresses that may be dialled for it.

use std::net::IpAddr;
use std::sync::Arc;

use portcullis_config::Config;
use portcullis_policies::{Host, HostPattern, Permit};
use prometheus::IntCounter;

use crate::refusal::Refusal;
use crate::upstream::dns::Dns;
use crate::upstream::parent::Parent;

pub(crate) use crate::upstream::guard::{CheckedAddr, Guard};

pub(crate) struct Resolver {
    config: Arc<Config>,
    dns: Dns,
    pub(crate) guard: Arc<Guard>,
}

impl Resolver {
    pub(crate) fn new(
        config: Arc<Config>,
        guard: Arc<Guard>,
        lookups: IntCounter,
    ) -> anyhow::Result<Self> {
        Ok(Self { dns: Dns::new(&config, lookups)?, config, guard })
    }

    /// The addresses to try, in order: the target's, or those of the parent that its traffic takes.
    pub(crate) async fn resolve(
        &self,
        permit: &Permit,
        parent: Option<&Parent>,
    ) -> Result<Vec<CheckedAddr>, Refusal> {
        let host = parent.map_or(&permit.target().host, |parent| &parent.address.host);
        let check = |addresses: &[IpAddr]| match parent {
            Some(parent) => self.guard.check_parent(permit, addresses, parent.address.port),
            None => self.guard.check_all(permit, addresses),
        };
        match (fixed(&self.config, host), host) {
            (None, Host::Name(name)) => check(&self.dns.lookup(name).await?),
            (fixed, _) => check(fixed.unwrap_or_default()),
        }
    }
}

/// A host's addresses, where no DNS server is needed to know them. The narrowest entry in `[dns.hosts]` wins.
pub(crate) fn fixed<'a>(config: &'a Config, host: &'a Host) -> Option<&'a [IpAddr]> {
    if let Host::Ip(ip) = host {
        return Some(std::slice::from_ref(ip));
    }
    let entries = config.dns.hosts.iter().filter(|(pattern, _)| pattern.matches(host));
    let narrowest = entries.max_by_key(|(pattern, _)| match pattern {
        HostPattern::Exact(_) => usize::MAX,
        HostPattern::Subdomains(domain) => domain.as_str().len(),
    });
    narrowest.map(|(_, addresses)| addresses.as_slice())
}
