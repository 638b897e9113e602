//! Our own tokens, known by their header and claims. The signature is not checked: the proxy has no
//! key, and a forged token harms only its sender.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Uri;
use portcullis_policies::Host;
use serde::Deserialize;

use super::Search;

pub(super) const KIND: &str = "a Portcullis token for another audience";
/// Its header and claims alone are longer.
pub(super) const MIN_LENGTH: usize = 256;
pub(super) const MAX_LENGTH: usize = 32 << 10;

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    aud: String,
    client_id: String,
    jti: String,
}

/// How the mediator's headers start. Each is 36 bytes, so it encodes the same whatever follows.
pub(super) fn prefixes() -> [String; 3] {
    ["ES256", "EdDSA", "RS256"]
        .map(|alg| URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"{alg}","typ":"at+jwt","kid":"#)))
}

/// Whether these encoded claims are ours, and name another host than the one they are going to.
pub(super) fn is_for_other_audience(claims: &[u8], search: &Search) -> bool {
    let claims = URL_SAFE_NO_PAD.decode(claims).unwrap_or_default();
    let Ok(Claims { iss, sub, aud, client_id, jti }) = serde_json::from_slice(&claims) else {
        return false;
    };
    let is_uuid_v7 = jti.len() == 36 && jti.get(13..15) == Some("-7");
    let is_ours =
        is_uuid_v7 && sub == client_id && search.issuer.as_deref().is_none_or(|ours| ours == iss);
    let is_elsewhere =
        |host: &String| host_of(&aud).is_some_and(|audience_host| audience_host.text() != **host);
    is_ours && search.host.as_ref().is_none_or(is_elsewhere)
}

/// An audience such as `billing` or `api://billing` names no host.
fn host_of(audience: &str) -> Option<Host> {
    let uri: Uri = audience.parse().ok()?;
    let is_web = matches!(uri.scheme_str(), Some("http" | "https"));
    Host::parse(uri.host().filter(|host| is_web || host.contains('.'))?).ok()
}
