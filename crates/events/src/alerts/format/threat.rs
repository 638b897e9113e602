//! The MITRE ATT&CK technique and the OWASP LLM risk that a refusal would fit, were it hostile.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use portcullis_policies::Reason;
use serde::Serialize;

use crate::{Event, Kind};

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Threat {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) mitre_attack: Option<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) owasp_llm: Option<Entry>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Entry {
    pub(super) id: &'static str,
    pub(super) name: &'static str,
}

const DISCLOSURE: Entry = Entry { id: "LLM02:2025", name: "Sensitive Information Disclosure" };
const AGENCY: Entry = Entry { id: "LLM06:2025", name: "Excessive Agency" };
const CONSUMPTION: Entry = Entry { id: "LLM10:2025", name: "Unbounded Consumption" };

impl Threat {
    pub(super) fn of(event: &Event) -> Self {
        use Reason::*;
        let risk = |risk| Self { mitre_attack: None, owasp_llm: Some(risk) };
        let both = |id, name, owasp| Self { mitre_attack: Some(Entry { id, name }), ..risk(owasp) };
        match event.reason {
            Some(HostNotAllowed | HostDenied | AddressNotAllowed)
                if targets_cloud_metadata(event) =>
            {
                both("T1552.005", "Cloud Instance Metadata API", AGENCY)
            }
            Some(HostNotAllowed | HostDenied | InvalidHost | RequestNotAllowed) => {
                both("T1071.001", "Web Protocols", AGENCY)
            }
            Some(PortNotAllowed) => both("T1571", "Non-Standard Port", AGENCY),
            Some(AddressNotAllowed) => both("T1046", "Network Service Discovery", AGENCY),
            Some(SniMismatch | HostMismatch) => both("T1090.004", "Domain Fronting", AGENCY),
            Some(ProtocolNotAllowed) => both("T1572", "Protocol Tunneling", AGENCY),
            Some(UploadLimit | SecretLeak) => {
                both("T1567", "Exfiltration Over Web Service", DISCLOSURE)
            }
            Some(CredentialNotGranted | ScopeNotGranted) => {
                both("T1528", "Steal Application Endpoint Token", AGENCY)
            }
            Some(RateLimited) => risk(CONSUMPTION),
            Some(Quarantined) => risk(AGENCY),
            _ if event.kind == Kind::SessionQuarantined => risk(AGENCY),
            _ => Self::default(),
        }
    }

    pub(super) fn ids(self) -> impl Iterator<Item = &'static str> {
        [self.mitre_attack, self.owasp_llm].into_iter().flatten().map(|entry| entry.id)
    }
}

fn targets_cloud_metadata(event: &Event) -> bool {
    const SERVICES: [IpAddr; 2] = [
        IpAddr::V4(Ipv4Addr::new(169, 254, 169, 254)),
        IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    ];
    let host = event.host.as_deref().unwrap_or_default().trim_matches(['[', ']']);
    let address = event.address.or_else(|| host.parse().ok());
    host == "metadata.google.internal" || address.is_some_and(|it| SERVICES.contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Severity;

    #[test]
    fn the_technique_follows_the_reason_and_the_target() {
        let ids = |reason, host: &str| {
            let event = Event::new(Kind::EgressDenied, Severity::High);
            Threat::of(&Event { reason, host: Some(host.into()), ..event })
                .ids()
                .collect::<Vec<_>>()
        };
        let private = Some(Reason::AddressNotAllowed);
        assert_eq!(ids(private, "169.254.169.254"), ["T1552.005", "LLM06:2025"]);
        assert_eq!(ids(private, "10.0.0.1"), ["T1046", "LLM06:2025"]);
        assert_eq!(ids(Some(Reason::RateLimited), "a.test"), ["LLM10:2025"]);
        assert!(ids(None, "a.test").is_empty());
    }
}
