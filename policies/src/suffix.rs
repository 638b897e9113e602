//! Who can get a name, going by the Public Suffix List.

use crate::HostName;

/// Labels to try in front of a domain. The list can be asked about a name but not searched, so a
/// suffix that lies deeper (`s3.amazonaws.com` under `amazonaws.com`) is found only by asking for it.
pub(crate) const PROBE_LABELS: [&str; 9] = [
    "attacker",
    "attacker.s3",
    "attacker.s3.us-east-1",
    "attacker.lambda-url.us-east-1",
    "attacker.auth.us-east-1",
    "attacker.blob",
    "attacker.blob.core",
    "attacker.eastus.cloudapp",
    "attacker.map",
];

/// Whether strangers can get names under `domain`, as under `com`, `github.io` or `amazonaws.com`.
/// A private name such as `test` or `corp.internal` is not shared.
pub fn is_shared_suffix(domain: &HostName) -> bool {
    registrable_under(domain).next().is_some()
}

/// Names under `domain` that anyone could hold.
pub(crate) fn registrable_under(domain: &HostName) -> impl Iterator<Item = String> {
    let names = PROBE_LABELS.iter().map(move |labels| format!("{labels}.{domain}"));
    names.filter(|name| {
        registered_part(name).is_some_and(|at| at < name.len() - domain.as_str().len())
    })
}

/// Where in `name` the part starts that its holder registered. `None` for a private name.
pub(crate) fn registered_part(name: &str) -> Option<usize> {
    let suffix = psl::suffix(name.as_bytes())?;
    // The list has home.arpa, which RFC 8375 keeps for private networks.
    if !suffix.is_known() || suffix.as_bytes() == b"home.arpa" {
        return None;
    }
    Some(psl::domain_str(name).map_or(0, |domain| name.len() - domain.len()))
}
