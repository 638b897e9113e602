//! From a permit to the addresses that may be dialled for it.

mod dns;
mod guard;

use std::net::IpAddr;
use std::sync::Arc;

use portcullis_policies::{Host, HostPattern, Permit};
use portcullis_service::Config;
use prometheus::IntCounter;

use crate::refusal::Refusal;
use dns::Dns;
pub(crate) use guard::{CheckedAddr, Guard};

pub(crate) struct Resolver {
    config: Arc<Config>,
    dns: Dns,
    pub(crate) guard: Guard,
}

impl Resolver {
    pub(crate) fn new(
        config: Arc<Config>,
        guard: Guard,
        lookups: IntCounter,
    ) -> anyhow::Result<Self> {
        Ok(Self { dns: Dns::new(&config, lookups)?, config, guard })
    }

    /// At least one address, in the order to try them.
    pub(crate) async fn resolve(&self, permit: &Permit) -> Result<Vec<CheckedAddr>, Refusal> {
        match (fixed(&self.config, &permit.target().host), &permit.target().host) {
            (None, Host::Name(name)) => self.guard.check_all(permit, &self.dns.lookup(name).await?),
            (fixed, _) => self.guard.check_all(permit, fixed.unwrap_or_default()),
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
