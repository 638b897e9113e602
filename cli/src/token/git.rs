//! Git's credential helper: `key=value` lines in, and the same out.

use std::io::{self, BufRead};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use portcullis_api::{ErrorBody, ErrorCode, TokenRequest};
use reqwest::Url;
use secrecy::ExposeSecret;

use super::route::{Route, TokenRefused};
use crate::output;

/// For any host but the audience's, mints nothing and says nothing, so git tries its next helper.
pub(super) async fn get(route: &Route, request: &TokenRequest) -> anyhow::Result<()> {
    let requested = requested_origin(io::stdin().lock()).context("cannot read git's request")?;
    let name = &request.credential;
    let granted = route.grants().await?.grants.into_iter().find(|it| it.credential == *name);
    let granted = granted.ok_or_else(|| {
        let error_description = format!("the credential '{name}' is not granted");
        TokenRefused(ErrorBody { error: ErrorCode::InvalidTarget, error_description })
    })?;
    let audience = granted.audience.and_then(|audience| Url::parse(&audience).ok());
    let audience = audience
        .filter(|audience| matches!(audience.scheme(), "http" | "https"))
        .with_context(|| format!("{name} cannot serve git: its audience is not a URL"))?;
    if !is_origin_of(&audience, &requested) {
        return Ok(());
    }

    let asked_at = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    let token = route.token(request).await?;
    let password = token.access_token.as_ref().map_or("", |token| token.expose_secret());
    let is_printable = !password.is_empty() && password.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(is_printable, "{name} is not a token that git can send");
    let expiry = asked_at.saturating_add(token.expires_in);
    Ok(output::line(format_args!(
        "username=portcullis\npassword={password}\npassword_expiry_utc={expiry}"
    ))?)
}

fn requested_origin(input: impl BufRead) -> io::Result<Vec<u8>> {
    let mut protocol = Vec::new();
    let mut host = Vec::new();
    // Not `lines`, which would drop a carriage return that git takes as part of the value.
    for line in input.split(b'\n') {
        let line = line?;
        if line.is_empty() {
            break;
        } else if let Some(value) = line.strip_prefix(b"protocol=") {
            protocol = value.to_vec();
        } else if let Some(value) = line.strip_prefix(b"host=") {
            host = value.to_vec();
        }
    }
    Ok([&protocol[..], b"://", &host].concat())
}

/// Compares bytes, since a parser might read another host in it than git does.
fn is_origin_of(audience: &Url, requested: &[u8]) -> bool {
    let host = audience.host_str().unwrap_or_default();
    let port = audience.port_or_known_default();
    let with_port = format!("{}://{host}:{}", audience.scheme(), port.unwrap_or_default());
    let spellings = [audience.origin().ascii_serialization(), with_port];
    spellings.iter().any(|origin| origin.as_bytes().eq_ignore_ascii_case(requested))
}
