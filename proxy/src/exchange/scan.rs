//! Which scan a request gets.

use http::header::UPGRADE;
use http::{HeaderMap, Uri};
use portcullis_config::Config;
use portcullis_policies::{Host, Permit};
pub(crate) use portcullis_scan::{BodyScan, is_clean};
use portcullis_scan::{Leak, ScanError, Search};

use crate::refusal::Refusal;

/// Checks an allowed request's head, and gives the scan that its body must pass, if any.
pub(crate) fn request(
    config: &Config,
    permit: &Permit,
    head: &http::request::Parts,
    over_tls: bool,
) -> Result<Option<Box<BodyScan>>, Refusal> {
    let host = &permit.target().host;
    if !permit.scans() {
        if !over_tls {
            own_tokens(config, host, &head.uri, &head.headers)?;
        }
        return Ok(None);
    }
    let search = search_toward(config, host);
    search.head(&head.method, &head.uri, &head.headers)?;
    let mut upgrades = head.headers.get_all(UPGRADE).iter().flat_map(|value| value.to_str());
    if upgrades.any(|value| value.to_ascii_lowercase().contains("websocket")) {
        return Err(Refusal::Protocol("a WebSocket cannot be scanned, and its rule says `scan`"));
    }
    Ok(Some(Box::new(BodyScan::new(search, &head.headers)?)))
}

pub(crate) fn own_tokens(
    config: &Config,
    host: &Host,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<(), Leak> {
    portcullis_scan::own_tokens(uri, headers, || search_toward(config, host))
}

fn search_toward(config: &Config, host: &Host) -> Search {
    let vault = config.vault.as_ref().and_then(|vault| vault.address.host_str());
    let is_vault = vault.is_some_and(|vault| Host::parse(vault).as_ref() == Ok(host));
    Search::toward(host, is_vault, config.mediator.issuer.as_deref())
}

impl From<Leak> for Refusal {
    fn from(Leak(kind): Leak) -> Self {
        Self::Leak(kind)
    }
}

impl From<ScanError> for Refusal {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Leak(leak) => leak.into(),
            ScanError::Unreadable(why) => Self::Protocol(why),
        }
    }
}
