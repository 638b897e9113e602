//! Sets a credential on a request in place of the sandbox's own, and keeps it out of the answer.

mod carriers;
mod keyring;
mod socket;

use std::sync::Arc;

use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_TYPE, SEC_WEBSOCKET_EXTENSIONS,
    SET_COOKIE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, request, response};
use hyper::ext::ReasonPhrase;
use portcullis_scan::Framing;

use crate::Proxy;
use crate::account::record::Passage;
use crate::refusal::Refusal;
use keyring::Key;

pub(crate) use keyring::Keyring;
pub(crate) use portcullis_scan::{Inflater, Scrubber};
pub(crate) use socket::Scrubbed;

/// With these, a sandbox could have an echo compressed, or fetch it in pieces.
static DISGUISES: [HeaderName; 7] = [
    HeaderName::from_static("range"),
    HeaderName::from_static("if-range"),
    HeaderName::from_static("request-range"),
    HeaderName::from_static("x-ms-range"),
    HeaderName::from_static("sec-websocket-extensions"),
    HeaderName::from_static("grpc-accept-encoding"),
    HeaderName::from_static("connect-accept-encoding"),
];
/// These compress each message by itself.
static MESSAGE_ENCODINGS: [HeaderName; 2] =
    [HeaderName::from_static("grpc-encoding"), HeaderName::from_static("connect-content-encoding")];
/// What describes a body's compressed bytes. Their length would also help to guess an echo.
const OF_COMPRESSED: [&str; 6] = [
    "content-encoding",
    "content-length",
    "content-md5",
    "content-digest",
    "repr-digest",
    "digest",
];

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
    for name in &DISGUISES {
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
    ) -> Result<(Scrubber, Option<Inflater>), Refusal> {
        let Self(key) = self;
        if head.status == StatusCode::UNAUTHORIZED {
            passage.caller().account.keyring.doubt(&key);
        }
        let mut unread = codings(&head.headers, &CONTENT_ENCODING);
        let inflater = match &unread[..] {
            [coding] => Inflater::of(coding),
            _ => None,
        };
        if inflater.is_some() {
            unread.clear();
            for name in OF_COMPRESSED {
                head.headers.remove(name);
            }
        }
        unread.extend(MESSAGE_ENCODINGS.iter().flat_map(|name| codings(&head.headers, name)));
        if (has_body && !unread.is_empty())
            || head.headers.contains_key(SEC_WEBSOCKET_EXTENSIONS)
            || head.status == StatusCode::PARTIAL_CONTENT
        {
            let why =
                "it is partial, or in an encoding that cannot be checked for the injected secret";
            return Err(Refusal::Origin(why.into()));
        }
        // A client that believed it would ask for parts, and get the whole each time.
        head.headers.remove(ACCEPT_RANGES);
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
        Ok((Scrubber::new(key.forms.clone(), framing), inflater.filter(|_| has_body)))
    }
}

fn codings(headers: &HeaderMap, name: &HeaderName) -> Vec<String> {
    let values = headers.get_all(name).iter().map(|value| value.to_str().unwrap_or("?"));
    let listed = values.flat_map(|value| value.split(',')).map(|it| it.trim().to_ascii_lowercase());
    listed.filter(|coding| !matches!(&**coding, "" | "identity")).collect()
}

/// gRPC-Web and Connect's streams frame their messages in the same way.
fn is_grpc(content_type: &[u8]) -> bool {
    let is = |start: &str| content_type.starts_with(start.as_bytes());
    (is("application/grpc") && !is("application/grpc-web-text")) || is("application/connect+")
}
