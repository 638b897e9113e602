//! Which session a pod should have. No I/O.

use std::net::IpAddr;

use portcullis_config::LiveConfig;
use portcullis_events::Severity;

use super::Pods;
use super::pod::Pod;

pub(super) struct Claim<'p> {
    pub(super) policy: &'p str,
    pub(super) address: IpAddr,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("its namespace may not name the policy '{0}'")]
    NotItsPolicy(String),
    #[error("it is on the host's network, so its address is not its own")]
    HostNetwork,
    #[error("none of its addresses is in proxy.clients")]
    NoClient,
    #[error("another pod shows its address too")]
    Contested,
    #[error("its last session ended in quarantine; release the address {0}")]
    Quarantined(String),
    #[error("{0}")]
    NotMade(String),
}

/// `None` for a pod that asks for nothing, has no address yet, or is on its way out.
pub(super) fn claim<'p>(
    pod: &'p Pod,
    all: &Pods,
    config: &LiveConfig,
) -> Result<Option<Claim<'p>>, Refusal> {
    let Some(policy) = pod.policy().filter(|_| pod.lives()) else { return Ok(None) };
    let permitted = config.namespaces.get(&pod.metadata.namespace);
    if !permitted.is_some_and(|names| names.contains(policy)) {
        return Err(Refusal::NotItsPolicy(policy.to_owned()));
    }
    if pod.spec.host_network {
        return Err(Refusal::HostNetwork);
    }
    if pod.addresses().next().is_none() {
        return Ok(None);
    }
    // One session even with two addresses, so that a pod has one set of limits and one quarantine.
    let is_client = |ip: &IpAddr| config.clients.iter().any(|it| it.contains(*ip));
    let address = pod.addresses().find(is_client).ok_or(Refusal::NoClient)?;
    match holds_alone(pod, address, all) {
        true => Ok(Some(Claim { policy, address })),
        false => Err(Refusal::Contested),
    }
}

/// Of two pods that show one address, one is out of date, and the order of their events does not say which.
pub(super) fn holds_alone(pod: &Pod, address: IpAddr, all: &Pods) -> bool {
    let holders = all.values().filter(|it| it.addresses().any(|ip| ip == address));
    holders.map(|it| &it.metadata.uid).eq([&pod.metadata.uid])
}

impl Refusal {
    pub(super) fn severity(&self) -> Severity {
        match self {
            Self::NotItsPolicy(_) | Self::HostNetwork | Self::Quarantined(_) => Severity::High,
            Self::NoClient | Self::NotMade(_) => Severity::Medium,
            Self::Contested => Severity::Low,
        }
    }
}
