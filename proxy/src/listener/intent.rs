//! What a request asks for, and whether it says so beyond doubt. The policy decides the rest.

use http::header::{HOST, TRANSFER_ENCODING};
use http::uri::Scheme;
use http::{HeaderMap, HeaderName, Method, Request, Uri};
use hyper::body::{Body, Incoming};
use percent_encoding::percent_decode_str;
use portcullis_events::Event;
use portcullis_policies::{InvalidHost, Permit, Policy, Target};

use crate::account::record::Subject;
use crate::listener::connection::Scope;
use crate::listener::tap::Heads;
use crate::refusal::Refusal;

pub(crate) const NOT_WEB: &str =
    "a tunnel carries only TLS or HTTP/1, unless its rule says tunnel = \"tcp\"";

/// Headers with which frameworks let a request name another method or path than its own.
const OVERRIDES: [&str; 5] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// What the policy is asked beside the target, kept so that a new policy can be asked again.
#[derive(Clone)]
pub(crate) struct Question {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) in_tunnel: bool,
    pub(crate) over_tls: bool,
    pub(crate) overrides: bool,
}

impl Question {
    pub(crate) fn of(request: &Request<Incoming>, scope: Scope<'_>) -> Self {
        let is_tunnel = request.method() == Method::CONNECT;
        Self {
            method: request.method().clone(),
            // A clone would hold hyper's whole read buffer for as long as the tunnel lasts.
            uri: if is_tunnel { Uri::default() } else { request.uri().clone() },
            in_tunnel: !matches!(scope, Scope::Proxy),
            over_tls: matches!(scope, Scope::Opened(..)),
            overrides: request.headers().keys().any(is_override)
                || request.uri().query().is_some_and(names_method),
        }
    }

    pub(crate) fn put_to(&self, policy: &Policy, target: &Target) -> Result<Permit, Refusal> {
        if self.method == Method::CONNECT {
            return Ok(policy.decide(target)?);
        }
        let permit = policy.decide_url(target, Some(&self.uri).filter(|_| !self.in_tunnel))?;
        if self.overrides && permit.is_narrow() {
            return Err(Refusal::Override);
        }
        Ok(permit.admit(&self.method, self.uri.path(), self.over_tls)?)
    }
}

/// CGI and its heirs read an underscore in a name as a hyphen.
fn is_override(name: &HeaderName) -> bool {
    let spelling = || name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
    OVERRIDES.iter().any(|known| spelling().eq(known.bytes()))
}

/// Laravel, Symfony and Spring take `_method` from a query. PHP reads a dot in a name as `_`.
fn names_method(query: &str) -> bool {
    query.split(['&', ';']).filter_map(|pair| pair.split_once('=')).any(|(name, _)| {
        let name = percent_decode_str(name).decode_utf8_lossy();
        matches!(name.trim_start_matches([' ', '+']), "_method" | ".method")
    })
}

/// The target to ask the policy about. `subject` keeps it, or what stood in its place.
pub(crate) fn target<'s>(
    request: &Request<Incoming>,
    scope: Scope<'_>,
    subject: &'s mut Subject,
) -> Result<&'s Target, Refusal> {
    let uri = request.uri();
    let authority = uri.authority().map(|authority| authority.as_str());
    let parsed = match (scope, authority) {
        (Scope::Tunnel(_, target) | Scope::Opened(_, target), _) => Ok(target.clone()),
        // hyper takes any URI for a CONNECT target.
        (_, Some(authority)) if request.method() == Method::CONNECT && uri.scheme().is_none() => {
            Target::parse(authority, None)
        }
        _ if request.method() == Method::CONNECT => Err(InvalidHost::Character),
        (_, Some(authority)) if uri.scheme().is_some() => {
            Target::parse(authority, Some(default_port(uri.scheme_str())))
        }
        _ => {
            return Err(Refusal::Malformed(
                "this is a proxy, so a request needs a whole URL; set HTTP_PROXY to it",
            ));
        }
    };
    match parsed {
        Ok(target) => Ok(subject.target.insert(target)),
        Err(invalid) => {
            subject.invalid_host = authority.map(shown);
            Err(invalid.into())
        }
    }
}

pub(crate) fn default_port(scheme: Option<&str>) -> u16 {
    if matches!(scheme, Some("https" | "wss")) { 443 } else { 80 }
}

/// Refuses a request that an origin could read as one for another host, or as two requests.
pub(crate) fn form(
    request: &Request<Incoming>,
    framed_twice: bool,
    scope: Scope<'_>,
    target: &Target,
) -> Result<(), Refusal> {
    let (uri, headers) = (request.uri(), request.headers());
    let in_tunnel = !matches!(scope, Scope::Proxy);
    if framed_twice {
        return Err(Refusal::Ambiguous(
            "a request cannot have both Content-Length and Transfer-Encoding",
        ));
    }
    if has_odd_coding(headers) {
        return Err(Refusal::Ambiguous(
            "the only Transfer-Encoding that passes is a single `chunked`",
        ));
    }
    if request.method() == Method::CONNECT {
        return match (in_tunnel, request.body().is_end_stream()) {
            (true, _) => Err(Refusal::Protocol("a tunnel cannot carry another CONNECT")),
            (false, false) => Err(Refusal::Ambiguous("a CONNECT cannot have a body")),
            (false, true) => Ok(()),
        };
    }
    if uri.path_and_query().is_some_and(|rest| rest != "*" && !rest.path().starts_with('/')) {
        return Err(Refusal::Ambiguous("a request's path must start with a slash"));
    }
    let expected = if matches!(scope, Scope::Opened(..)) { Scheme::HTTPS } else { Scheme::HTTP };
    if uri.scheme().is_some_and(|scheme| *scheme != expected) {
        return Err(Refusal::Protocol(
            "only http:// URLs are forwarded; for https://, the client must use CONNECT",
        ));
    }
    let mut hosts = headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or("?"));
    let (host, another) = (hosts.next(), hosts.next());
    let in_url = uri.authority().map(|authority| authority.as_str()).filter(|_| in_tunnel);
    for named in [host, another, in_url].into_iter().flatten() {
        if Target::parse(named, Some(target.port)).as_ref() != Ok(target) {
            return Err(Refusal::HostMismatch(shown(named)));
        }
    }
    match (host, another) {
        (None, _) if uri.authority().is_none() => Err(Refusal::HostMismatch("missing".into())),
        (_, Some(_)) => Err(Refusal::Ambiguous("a request cannot have two Host headers")),
        _ => Ok(()),
    }
}

/// Whether there is any `Transfer-Encoding` but a single `chunked`.
pub(crate) fn has_odd_coding(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
    codings.next().is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
        || codings.next().is_some()
}

/// The refusal for a head that hyper gave up on, or `None` if the connection merely ended.
pub(crate) fn unreadable(
    error: &hyper::Error,
    heads: &Heads,
    scope: Scope<'_>,
) -> Option<(Subject, Refusal)> {
    let head = heads.pending();
    if !(error.is_parse() || error.is_timeout() && !head.is_empty()) {
        return None;
    }
    let mut subject = Subject::default();
    let line =
        String::from_utf8_lossy(head.split(|&byte| byte == b'\n').next().unwrap_or_default());
    let request = line.rsplit_once(" HTTP/1.").and_then(|(request, _)| request.split_once(' '));
    subject.method = request.and_then(|(method, _)| method.parse().ok());
    let invalid_host = match scope {
        Scope::Tunnel(_, target) | Scope::Opened(_, target) => {
            subject.target = Some(target.clone());
            None
        }
        Scope::Proxy => request.and_then(|(method, url)| {
            let (scheme, rest) =
                url.split_once("://").map_or((None, url), |(scheme, rest)| (Some(scheme), rest));
            let authority = rest.split(['/', '?']).next()?;
            let parsed = Target::parse(authority, Some(default_port(scheme)));
            subject.invalid_host = Some(shown(authority));
            let bare = method != "CONNECT" || authority == url;
            subject.target = parsed.clone().ok().filter(|_| bare && authority.is_ascii());
            subject.target.is_none().then(|| parsed.err().unwrap_or(InvalidHost::Character))
        }),
    };
    let refusal = match (invalid_host, scope) {
        _ if error.is_parse_too_large() => Refusal::HeadTooLarge,
        (_, Scope::Tunnel(..) | Scope::Opened(..)) if request.is_none() => {
            Refusal::Protocol(NOT_WEB)
        }
        _ if error.is_timeout() => Refusal::HeadTimeout,
        (Some(invalid), _) => invalid.into(),
        _ if request.is_some() => {
            Refusal::Ambiguous("the request's URL, a header or its framing is malformed")
        }
        _ => Refusal::Malformed("this is not an HTTP/1 request"),
    };
    Some((subject, refusal))
}

/// What stood for a host, fit for a log: no password, and too short to hold a token.
pub(crate) fn shown(authority: &str) -> String {
    let host = authority.rsplit('@').next().unwrap_or_default();
    Event::untrusted(&host.chars().take(64).collect::<String>())
}
