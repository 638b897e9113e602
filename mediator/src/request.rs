//! Reads a token request's body, which a sandbox wrote.

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use portcullis_api::TokenRequest;
use portcullis_config::Limits;
use portcullis_events::Event;
use portcullis_service::http::{BodyError, read_body};

use crate::error::TokenError;

const USAGE: &str = "send credential, and if you like scope and ttl (seconds), as JSON or a form";

pub(crate) async fn read_token_request(
    body: Body,
    limits: &Limits,
) -> Result<TokenRequest, TokenError> {
    parse(&read_bounded(body, limits).await?)
}

pub(crate) async fn read_bounded(body: Body, limits: &Limits) -> Result<Bytes, TokenError> {
    let limit = limits.token_request_size;
    // A declared length is refused without waiting for the body.
    if body.size_hint().lower() > limit.0 {
        return Err(TokenError::TooLarge { limit });
    }
    read_body(body, limit, limits.head_timeout).await.map_err(|error| match error {
        BodyError::TooLarge => TokenError::TooLarge { limit },
        BodyError::TooSlow => TokenError::TooSlow { limit: limits.head_timeout },
        BodyError::Truncated => TokenError::Malformed("the body is cut short".to_owned()),
    })
}

/// Goes by the body and not by `Content-Type`, since `curl -d` calls JSON a form.
fn parse(body: &[u8]) -> Result<TokenRequest, TokenError> {
    let body = body.trim_ascii();
    let parsed: Result<TokenRequest, String> = match body.first() {
        Some(b'{') => serde_json::from_slice(body).map_err(|error| error.to_string()),
        _ => serde_urlencoded::from_bytes(body).map_err(|error| error.to_string()),
    };
    let malformed = |why: &str| TokenError::Malformed(format!("{why}; {USAGE}"));
    match parsed.map_err(|why| malformed(&Event::untrusted(&why)))? {
        TokenRequest { ttl: Some(0), .. } => Err(malformed("ttl is zero")),
        request => Ok(request),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_form_say_the_same() {
        let request = TokenRequest {
            credential: "a".into(),
            scope: Some("x y".into()),
            ttl: Some(5),
            ..Default::default()
        };
        assert_eq!(parse(br#" {"credential":"a","scope":"x y","ttl":5}"#).unwrap(), request);
        assert_eq!(parse(b"credential=a&scope=x+y&ttl=5\n").unwrap(), request);
    }

    #[test]
    fn ambiguous_request_is_refused() {
        for body in [
            "",
            "{",
            r#"["a",null,null]"#,
            r#"{"credential":"a","scope":"x","scope":"y"}"#,
            r#"{"credential":"a","scope":null,"scope":"y"}"#,
            r#"{"credential":"a","scope":["x"]}"#,
            r#"{"credential":"a","ttl":-1}"#,
            r#"{"credential":"a","ttl":1e99}"#,
            r#"{"credential":"a","aud":"elsewhere"}"#,
            "credential=a&credential=b",
            "credential=a&ttl=0",
            "credential=a&ttl=30s",
        ] {
            assert!(matches!(parse(body.as_bytes()), Err(TokenError::Malformed(_))), "{body}");
        }
    }
}
