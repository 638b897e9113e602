//! The refusal for a head that hyper gave up on.

use portcullis_policies::{InvalidHost, Target};

use super::{Scope, default_port, shown};
use crate::account::Attempt;
use crate::refusal::{NOT_WEB, Refusal};

/// `head` is as much of it as came. `None` if the connection merely ended.
pub(super) fn refusal_for(
    error: &hyper::Error,
    head: &[u8],
    scope: Scope<'_>,
) -> Option<(Attempt, Refusal)> {
    let is_unfinished = error.is_timeout() && !head.is_empty();
    if !error.is_parse() && !is_unfinished {
        return None;
    }
    // A sandbox's bytes, for the log alone.
    let line =
        String::from_utf8_lossy(head.split(|&byte| byte == b'\n').next().unwrap_or_default());
    let request = line.rsplit_once(" HTTP/1.").and_then(|(request, _)| request.split_once(' '));
    let mut attempt = Attempt {
        method: request.and_then(|(method, _)| method.parse().ok()),
        target: scope.tunnel_target().cloned(),
        ..Attempt::default()
    };
    let mut invalid_host = None;
    if let (Scope::Proxy, Some((method, url))) = (scope, request) {
        let (authority, target) = parse_url(method, url);
        attempt.invalid_host = Some(shown(authority));
        invalid_host = target.as_ref().err().copied();
        attempt.target = target.ok();
    }
    let refusal = match invalid_host {
        _ if error.is_parse_too_large() => Refusal::HeadTooLarge,
        _ if request.is_none() && scope.tunnel_target().is_some() => Refusal::Protocol(NOT_WEB),
        _ if error.is_timeout() => Refusal::HeadTimeout,
        Some(invalid) => invalid.into(),
        None if request.is_some() => {
            Refusal::Ambiguous("the request's URL, a header or its framing is malformed")
        }
        None => Refusal::Malformed("this is not an HTTP/1 request"),
    };
    Some((attempt, refusal))
}

/// The authority of a URL that hyper may have refused, and the target that it names.
fn parse_url<'u>(method: &str, url: &'u str) -> (&'u str, Result<Target, InvalidHost>) {
    let (scheme, rest) = match url.split_once("://") {
        Some((scheme, rest)) => (Some(scheme), rest),
        None => (None, url),
    };
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    let is_plain = authority.is_ascii() && (method != "CONNECT" || authority == url);
    match Target::parse(authority, Some(default_port(scheme))) {
        Ok(_) if !is_plain => (authority, Err(InvalidHost::Character)),
        parsed => (authority, parsed),
    }
}
