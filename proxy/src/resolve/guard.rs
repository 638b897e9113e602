//! The address guard: an allowed name must not lead into this host or its private networks.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context as _;
use arc_swap::ArcSwap;
use portcullis_policies::Permit;
use portcullis_service::Config;

use crate::refusal::Refusal;

/// No name gets more attempts than this.
const MAX_ADDRESSES: usize = 8;

/// Only [`Guard`] makes one, and `dial` takes nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CheckedAddr(SocketAddr);

impl CheckedAddr {
    pub(crate) fn socket(self) -> SocketAddr {
        self.0
    }
}

pub(crate) struct Guard {
    config: Arc<Config>,
    listeners: Vec<SocketAddr>,
    own: ArcSwap<HashSet<IpAddr>>,
}

impl Guard {
    pub(crate) fn new(config: Arc<Config>, listeners: Vec<SocketAddr>) -> anyhow::Result<Self> {
        let own = own_addresses().context("cannot list this host's addresses")?;
        Ok(Self { config, listeners, own: ArcSwap::from_pointee(own) })
    }

    /// Interfaces come and go. If they cannot be listed just now, the last list stands.
    pub(crate) fn refresh(&self) {
        if let Ok(own) = own_addresses() {
            self.own.store(Arc::new(own));
        }
    }

    /// The addresses that pass, or if none does, why the first did not.
    pub(crate) fn check_all(
        &self,
        permit: &Permit,
        addresses: &[IpAddr],
    ) -> Result<Vec<CheckedAddr>, Refusal> {
        let mut refusal = None;
        let checked = addresses.iter().filter_map(|&ip| {
            self.check(permit, ip).map_err(|refused| _ = refusal.get_or_insert(refused)).ok()
        });
        let checked: Vec<_> = checked.take(MAX_ADDRESSES).collect();
        if checked.is_empty() {
            Err(refusal.unwrap_or(Refusal::Dns("it has no address")))
        } else {
            Ok(checked)
        }
    }

    pub(crate) fn check(&self, permit: &Permit, ip: IpAddr) -> Result<CheckedAddr, Refusal> {
        let (ip, target) = (ip.to_canonical(), permit.target());
        let is_own = |ip: IpAddr| self.own.load().contains(&ip);
        let internal = self.config.proxy.internal_for(&target.host);
        permit
            .check_address(ip, &internal, is_own)
            .map_err(|denial| Refusal::Address(denial, ip))?;
        // Whatever a rule says: through the proxy's own door, a sandbox would come back as another caller.
        let leads_to = |listener: &SocketAddr| {
            listener.ip() == ip
                || ip.is_unspecified()
                || listener.ip().is_unspecified() && (ip.is_loopback() || is_own(ip))
        };
        if self
            .listeners
            .iter()
            .any(|listener| listener.port() == target.port && leads_to(listener))
        {
            return Err(Refusal::Loop(ip));
        }
        Ok(CheckedAddr(SocketAddr::new(ip, target.port)))
    }
}

fn own_addresses() -> io::Result<HashSet<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}
