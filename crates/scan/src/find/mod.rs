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
    /// With none, a secret is a leak even if it is its provider's own.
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
    let mut long =
        fields.chain([path_and_query(uri)]).filter(|part| part.len() >= token::MIN_LENGTH);
    long.try_for_each(|part| Search { only_tokens: true, ..search() }.scan_text(part))
}

/// Whether text holds no secret of a format that we know.
pub fn is_clean(text: &str) -> bool {
    Search::default().scan_text(text.as_bytes()).is_ok()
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
        self.scan_text(method.as_str().as_bytes())?;
        self.scan_text(path_and_query(uri))?;
        self.fields(headers)
    }

    fn fields(&self, fields: &HeaderMap) -> Result<(), Leak> {
        for (name, value) in fields {
            self.scan_text(name.as_ref())?;
            self.scan_text(value.as_bytes())?;
        }
        Ok(())
    }

    fn scan_text(&self, text: &[u8]) -> Result<(), Leak> {
        if text.len() < formats::MIN_LENGTH {
            return Ok(());
        }
        let mut scanner = Scanner::default();
        scanner.feed(text, self)?;
        scanner.finish(self)
    }
}

fn path_and_query(uri: &Uri) -> &[u8] {
    uri.path_and_query().map_or(&[], |it| it.as_str().as_bytes())
}

impl From<Leak> for ScanError {
    fn from(leak: Leak) -> Self {
        Self::Leak(leak)
    }
}
