//! Finds secrets in what a sandbox sends, before they have left.
//!
//! `body` (gzip, holding back) → `decode` (escapes, base64) → `matcher` (prefixes) → `formats` and `token`

mod body;
mod decode;
mod formats;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod matcher;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use http::{HeaderMap, Method, Uri};
use portcullis_policies::Host;

pub use body::BodyScan;
use decode::Scanner;

/// What is looked for, and where it is going.
#[derive(Clone, Default)]
pub struct Search {
    /// With none, no secret is at home there.
    host: Option<String>,
    is_vault: bool,
    issuer: Option<Arc<str>>,
    only_tokens: bool,
}

/// The kind of secret that was found, and nothing of the secret itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leak(pub &'static str);

/// Why a stream must not pass.
#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("it carries {}", .0.0)]
    Leak(Leak),
    #[error("{0}")]
    Unreadable(&'static str),
}

/// Looks only for our own tokens. Few heads have a part long enough to need `search`.
pub fn own_tokens(uri: &Uri, headers: &HeaderMap, search: impl Fn() -> Search) -> Result<(), Leak> {
    let fields = headers.iter().flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
    let mut long = fields.chain([rest(uri)]).filter(|part| part.len() >= token::SHORTEST);
    long.try_for_each(|part| Search { only_tokens: true, ..search() }.whole(part))
}

/// Whether text holds no secret of a form that we know.
pub fn is_clean(text: &str) -> bool {
    Search::default().whole(text.as_bytes()).is_ok()
}

impl Search {
    /// `issuer` is that of our own tokens, if it is known.
    pub fn toward(host: &Host, is_vault: bool, issuer: Option<&str>) -> Self {
        Self {
            host: Some(host.text().into_owned()),
            is_vault,
            issuer: issuer.map(Arc::from),
            only_tokens: false,
        }
    }

    pub fn head(&self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Result<(), Leak> {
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
        if text.len() < formats::SHORTEST {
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

impl From<Leak> for ScanError {
    fn from(leak: Leak) -> Self {
        Self::Leak(leak)
    }
}
