//! Sets a credential on a request in place of the sandbox's own, and keeps it out of the answer.

mod carriers;
mod forms;
mod framing;
mod keyring;
mod scrub;
mod socket;

use std::sync::Arc;

use http::header::{ACCEPT_ENCODING, CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS, SET_COOKIE};
use http::{HeaderMap, HeaderValue, StatusCode, request, response};
use hyper::ext::ReasonPhrase;

use crate::Proxy;
use crate::record::Passage;
use crate::refusal::Refusal;
use framing::Framing;
use keyring::Key;
pub(crate) use keyring::Keyring;
pub(crate) use scrub::Scrubber;
pub(crate) use socket::Scrubbed;

/// With these, a sandbox could have an echo compressed, or fetch it in pieces.
const DISGUISES: [&str; 7] = [
    "range",
    "if-range",
    "request-range",
    "x-ms-range",
    "sec-websocket-extensions",
    "grpc-accept-encoding",
    "connect-accept-encoding",
];
const ENCODINGS: [&str; 3] = ["content-encoding", "grpc-encoding", "connect-content-encoding"];

/// A credential that has been set on a request, whose answer must now pass [`Self::screen`].
pub(crate) struct Injected(Arc<Key>);

/// Does nothing unless the request's rule has `inject`.
pub(crate) async fn apply(
    proxy: &Proxy,
    passage: &Passage,
    head: &mut request::Parts,
) -> Result<Option<Injected>, Refusal> {
    let Some(injection) = passage.permit.injection() else { return Ok(None) };
    carriers::check(head)?;
    let keyring = &passage.caller().account.keyring;
    let key = Box::pin(keyring.get(proxy, passage, injection, head)).await?;
    let headers = &mut head.headers;
    carriers::remove(headers, &key.remove);
    for name in DISGUISES {
        headers.remove(name);
    }
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.insert(key.header.clone(), key.value.clone());
    Ok(Some(Injected(key)))
}

impl Injected {
    /// Blanks the secret from a response's head, and gives what does so for all that follows.
    pub(crate) fn screen(
        self,
        passage: &Passage,
        head: &mut response::Parts,
        has_body: bool,
    ) -> Result<Scrubber, Refusal> {
        let Self(key) = self;
        if head.status == StatusCode::UNAUTHORIZED {
            passage.caller().account.keyring.doubt(&key);
        }
        if (has_body && is_compressed(&head.headers))
            || head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
            || head.status == StatusCode::PARTIAL_CONTENT
        {
            let why =
                "it is compressed or partial, so it cannot be checked for the injected secret";
            return Err(Refusal::Origin(why.into()));
        }
        // A cookie could stand in for the secret, and outlast the session.
        head.headers.remove(SET_COOKIE);
        key.forms.blank_headers(&mut head.headers);
        if let Some(reason) = head.extensions.remove::<ReasonPhrase>() {
            let blanked = key.forms.blanked(reason.as_bytes());
            if let Ok(reason) = blanked.map_or(Ok(reason), ReasonPhrase::try_from) {
                head.extensions.insert(reason);
            }
        }
        let framing = match head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes) {
            _ if head.status == StatusCode::SWITCHING_PROTOCOLS => Some(Framing::websocket()),
            Some(kind) if is_grpc(kind) => Some(Framing::grpc()),
            _ => None,
        };
        Ok(Scrubber::new(key.forms.clone(), framing))
    }
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let mut codings = ENCODINGS.into_iter().flat_map(|name| headers.get_all(name));
    codings.any(|coding| !coding.is_empty() && !coding.as_bytes().eq_ignore_ascii_case(b"identity"))
}

/// gRPC-Web and Connect's streams frame their messages in the same way.
fn is_grpc(content_type: &[u8]) -> bool {
    let is = |start: &str| content_type.starts_with(start.as_bytes());
    (is("application/grpc") && !is("application/grpc-web-text")) || is("application/connect+")
}
