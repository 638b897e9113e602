//! What a proxy changes in a message's head (RFC 9110, section 7.6), and nothing else.

use http::header::{
    self, CONNECTION, CONTENT_LENGTH, COOKIE, HOST, MAX_FORWARDS, TE, TRANSFER_ENCODING, UPGRADE,
    VIA,
};
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, Version, request, response,
};

use crate::refusal::Refusal;
use crate::upstream::Transport;

/// Marks an OPTIONS whose URL has no path, which `http::Uri` cannot tell from `/`.
#[derive(Clone)]
pub(crate) struct WholeServer;

/// Makes a client's head the one for the origin. Says whether it asks for a WebSocket.
pub(super) fn for_origin(head: &mut request::Parts, transport: Transport) -> Result<bool, Refusal> {
    const BAD_URL: Refusal = Refusal::Malformed("the request's URL is malformed");
    let headers = &mut head.headers;
    // Any other upgrade, such as h2c, could carry requests for another host unseen.
    let websocket = head.method == Method::GET
        && head.version == Version::HTTP_11
        && lists(headers, UPGRADE, "websocket");
    let chunked = headers.contains_key(TRANSFER_ENCODING);
    let trailers = lists(headers, TE, "trailers");
    strip_hop_by_hop(headers);
    if let Some(authority) = head.uri.authority().filter(|_| !headers.contains_key(HOST)) {
        headers.insert(HOST, HeaderValue::from_str(authority.as_str()).map_err(|_| BAD_URL)?);
    }
    if head.version == Version::HTTP_2 {
        join_cookies(headers);
    }
    if chunked {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    if trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.append(CONNECTION, HeaderValue::from_static("TE"));
    }
    if websocket {
        offer_websocket(headers);
    }
    add_via(headers, head.version, transport);
    head.version = Version::HTTP_11;
    head.uri = match head.uri.path_and_query().ok_or(BAD_URL)? {
        _ if head.extensions.get::<WholeServer>().is_some() => Uri::from_static("*"),
        rest if rest.as_str().starts_with('?') => {
            Uri::try_from(format!("/{}", rest.as_str())).map_err(|_| BAD_URL)?
        }
        rest => rest.clone().into(),
    };
    Ok(websocket)
}

/// Counts this hop against `Max-Forwards`, and says whether the request must end here.
pub(super) fn is_last_hop(head: &mut request::Parts) -> bool {
    if head.method != Method::OPTIONS && head.method != Method::TRACE {
        return false;
    }
    let hops =
        head.headers.get(MAX_FORWARDS).and_then(|hops| hops.to_str().ok()?.parse::<u64>().ok());
    if let Some(left) = hops.and_then(|hops| hops.checked_sub(1)) {
        head.headers.insert(MAX_FORWARDS, left.into());
    }
    hops == Some(0)
}

/// Makes an origin's head the one for the client.
pub(super) fn for_client(
    head: &mut response::Parts,
    asked_for_websocket: bool,
    transport: Transport,
) -> Result<(), Refusal> {
    let headers = &mut head.headers;
    let switches = head.status == StatusCode::SWITCHING_PROTOCOLS;
    if switches && !(asked_for_websocket && lists(headers, UPGRADE, "websocket")) {
        return Err(Refusal::Origin("it switches to a protocol that was not asked for".into()));
    }
    if tokens(headers, TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case("chunked")) {
        return Err(Refusal::Origin("it has a Transfer-Encoding other than chunked".into()));
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    strip_hop_by_hop(headers);
    if switches {
        offer_websocket(headers);
    }
    add_via(headers, head.version, transport);
    head.version = Version::HTTP_11;
    Ok(())
}

/// The size of a request's head, since a sandbox can send data in it as well as in a body.
pub(super) fn size(head: &request::Parts) -> u64 {
    let rest = head.uri.path_and_query().map_or(0, |rest| rest.as_str().len());
    (head.method.as_str().len() + rest) as u64 + fields_size(&head.headers)
}

/// As HTTP/1.1 writes them.
pub(super) fn fields_size(fields: &HeaderMap) -> u64 {
    fields.iter().map(|(name, value)| (name.as_str().len() + value.len() + 4) as u64).sum()
}

pub(super) fn lists(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    tokens(headers, name).any(|listed| listed.eq_ignore_ascii_case(token))
}

fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.to_str().unwrap_or("?").split(','))
        .map(str::trim)
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let always = |name: &HeaderName| {
        matches!(
            *name,
            CONNECTION
                | TE
                | TRANSFER_ENCODING
                | UPGRADE
                | header::PROXY_AUTHENTICATE
                | header::PROXY_AUTHORIZATION
        ) || matches!(name.as_str(), "keep-alive" | "proxy-connection")
    };
    let mut removed: Vec<HeaderName> =
        headers.keys().filter(|name| always(name)).cloned().collect();
    // `Connection: Host` must not remove the header that was checked.
    let listed = tokens(headers, CONNECTION).filter(|name| headers.contains_key(*name));
    removed.extend(
        listed
            .filter_map(|name| name.parse().ok())
            .filter(|name| name != HOST && name != CONTENT_LENGTH),
    );
    for name in removed {
        headers.remove(name);
    }
}

fn offer_websocket(headers: &mut HeaderMap) {
    headers.append(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Inside intercepted TLS, each end sees what the other sent.
fn add_via(headers: &mut HeaderMap, received: Version, transport: Transport) {
    let via = if received == Version::HTTP_10 { "1.0 portcullis" } else { "1.1 portcullis" };
    if transport == Transport::Plain {
        headers.append(VIA, HeaderValue::from_static(via));
    }
}

/// HTTP/2 may split the cookies, and an HTTP/1.1 origin expects one header.
fn join_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        headers.insert(COOKIE, joined);
    }
}
