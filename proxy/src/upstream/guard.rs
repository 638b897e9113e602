//! The address guard: an allowed name must not lead into this host or its private networks.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context as _;
use arc_swap::ArcSwap;
use portcullis_config::Config;
use portcullis_policies::{Host, Permit};

use crate::refusal::Refusal;

/// No name gets more attempts than this.
const MAX_ADDRESSES: usize = 8;

/// Only [`Guard`] makes one, and `dial` takes nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CheckedAddr {
    socket: SocketAddr,
    is_parent: bool,
}

impl CheckedAddr {
    pub(crate) fn socket(self) -> SocketAddr {
        self.socket
    }

    /// The origin's address, which is unknown behind a parent.
    pub(crate) fn origin(self) -> Option<IpAddr> {
        (!self.is_parent).then(|| self.socket.ip())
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

    /// The addresses of a parent proxy. The config chose it, so it may be anywhere but here.
    pub(crate) fn check_parent(
        &self,
        permit: &Permit,
        addresses: &[IpAddr],
        port: u16,
    ) -> Result<Vec<CheckedAddr>, Refusal> {
        self.check_literal(permit)?;
        addresses
            .iter()
            .take(MAX_ADDRESSES)
            .map(|&ip| self.unless_own_listener(ip, port, true))
            .collect()
    }

    /// Whether a connection that is already open may serve this permit.
    pub(crate) fn recheck(&self, permit: &Permit, address: CheckedAddr) -> Result<(), Refusal> {
        address
            .origin()
            .map_or_else(|| self.check_literal(permit), |ip| self.check(permit, ip).map(drop))
    }

    /// A parent resolves names itself, so only a host that is an address can be checked.
    fn check_literal(&self, permit: &Permit) -> Result<(), Refusal> {
        match permit.target().host {
            Host::Ip(ip) => self.check(permit, ip).map(drop),
            Host::Name(_) => Ok(()),
        }
    }

    fn check(&self, permit: &Permit, ip: IpAddr) -> Result<CheckedAddr, Refusal> {
        let (ip, target) = (ip.to_canonical(), permit.target());
        let internal = self.config.proxy.internal_for(&target.host);
        permit
            .check_address(ip, &internal, |ip| self.is_own(ip))
            .map_err(|denial| Refusal::Address(denial, ip))?;
        self.unless_own_listener(ip, target.port, false)
    }

    /// Whatever a rule says: through the proxy's own door, a sandbox would come back as another caller.
    fn unless_own_listener(
        &self,
        ip: IpAddr,
        port: u16,
        is_parent: bool,
    ) -> Result<CheckedAddr, Refusal> {
        let is_here = || ip.is_loopback() || self.is_own(ip);
        let leads_to = |listener: IpAddr| {
            listener == ip || ip.is_unspecified() || listener.is_unspecified() && is_here()
        };
        if self.listeners.iter().any(|listener| listener.port() == port && leads_to(listener.ip()))
        {
            return Err(Refusal::Loop(ip));
        }
        Ok(CheckedAddr { socket: SocketAddr::new(ip, port), is_parent })
    }

    fn is_own(&self, ip: IpAddr) -> bool {
        self.own.load().contains(&ip)
    }
}

fn own_addresses() -> io::Result<HashSet<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect())
}
