//! Finds secrets in what a sandbox sends, before they have left.
//!
//! `body` (gzip, holding back) → `decode` (escapes, base64) → `matcher` (prefixes) → `forms` and `token`

mod body;
mod decode;
mod forms;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod matcher;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use http::header::UPGRADE;
use http::{HeaderMap, Method, Uri};
use portcullis_policies::{Host, Permit};
use portcullis_service::Config;

use crate::refusal::Refusal;
pub(crate) use body::BodyScan;
use decode::Scanner;

/// What is looked for, and where it is going.
#[derive(Clone, Default)]
pub(crate) struct Search {
    /// With none, no secret is at home there.
    host: Option<String>,
    is_vault: bool,
    issuer: Option<Arc<str>>,
    only_tokens: bool,
}

/// The kind of secret that was found, and nothing of the secret itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leak(pub(crate) &'static str);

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
    let search = Search::toward(config, host);
    search.head(&head.method, &head.uri, &head.headers)?;
    let mut upgrades = head.headers.get_all(UPGRADE).iter().flat_map(|value| value.to_str());
    if upgrades.any(|value| value.to_ascii_lowercase().contains("websocket")) {
        return Err(Refusal::Protocol("a WebSocket cannot be scanned, and its rule says `scan`"));
    }
    Ok(Some(Box::new(BodyScan::new(search, &head.headers)?)))
}

/// The check that every plain head gets. Few have a part long enough to need a look.
pub(crate) fn own_tokens(
    config: &Config,
    host: &Host,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<(), Leak> {
    let fields = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    let mut long = fields.chain([rest(uri)]).filter(|part| part.len() >= token::SHORTEST);
    long.try_for_each(|part| {
        Search { only_tokens: true, ..Search::toward(config, host) }.whole(part)
    })
}

/// Whether text holds no secret of a form that we know.
pub fn is_clean(text: &str) -> bool {
    Search::default().whole(text.as_bytes()).is_ok()
}

impl Search {
    fn toward(config: &Config, host: &Host) -> Self {
        let vault = config.vault.as_ref().and_then(|vault| vault.address.host_str());
        Self {
            host: Some(host.text().into_owned()),
            is_vault: vault.is_some_and(|vault| Host::parse(vault).as_ref() == Ok(host)),
            issuer: config.mediator.issuer.as_deref().map(Arc::from),
            only_tokens: false,
        }
    }

    fn head(&self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<(), Leak> {
        self.whole(method.as_str().as_bytes())?;
        self.whole(rest(uri))?;
        self.fields(headers)
    }

    fn fields(&self, fields: &HeaderMap) -> Result<(), Leak> {
        fields.iter().try_for_each(|(name, value)| {
            self.whole(name.as_ref()).and_then(|()| self.whole(value.as_bytes()))
        })
    }

    fn whole(&self, text: &[u8]) -> Result<(), Leak> {
        if text.len() < forms::SHORTEST {
            return Ok(());
        }
        let mut scanner = Scanner::default();
        scanner.feed(text, self)?;
        scanner.finish(self)
    }
}

fn rest(uri: &Uri) -> &[u8] {
    uri.path_and_query().map_or(&[], |rest| rest.as_str().as_bytes())
}

impl From<Leak> for Refusal {
    fn from(Leak(kind): Leak) -> Self {
        Self::Leak(kind)
    }
}
