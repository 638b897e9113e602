//! Reads a token request's body, which a sandbox wrote.

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use portcullis_api::TokenRequest;
use portcullis_config::Limits;
use portcullis_events::Event;

use crate::error::Refusal;

pub(crate) async fn read(body: Incoming, limits: &Limits) -> Result<TokenRequest, Refusal> {
    parse(&bytes(body, limits).await?)
}

pub(crate) async fn bytes(body: Incoming, limits: &Limits) -> Result<Bytes, Refusal> {
    let limit = limits.token_request_size;
    if body.size_hint().lower() > limit.0 {
        return Err(Refusal::TooLarge { limit });
    }
    let body = Limited::new(body, usize::try_from(limit.0).unwrap_or(usize::MAX)).collect();
    match tokio::time::timeout(limits.head_timeout.0, body).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Refusal::TooLarge { limit }),
        Ok(Err(_)) => Err(Refusal::Malformed("the body is cut short".to_owned())),
        Err(_) => Err(Refusal::TooSlow { limit: limits.head_timeout }),
    }
}

/// Goes by the body and not by `Content-Type`, since `curl -d` calls JSON a form.
fn parse(body: &[u8]) -> Result<TokenRequest, Refusal> {
    let body = body.trim_ascii();
    let parsed: Result<TokenRequest, String> = match body.first() {
        Some(b'{') => serde_json::from_slice(body).map_err(|error| error.to_string()),
        _ => serde_urlencoded::from_bytes(body).map_err(|error| error.to_string()),
    };
    match parsed.map_err(|why| Refusal::Malformed(Event::untrusted(&why)))? {
        TokenRequest { ttl: Some(0), .. } => Err(Refusal::Malformed("ttl is zero".to_owned())),
        asked => Ok(asked),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_and_form_say_the_same() {
        let asked = TokenRequest {
            credential: "a".into(),
            scope: Some("x y".into()),
            ttl: Some(5),
            ..Default::default()
        };
        assert_eq!(parse(br#" {"credential":"a","scope":"x y","ttl":5}"#).unwrap(), asked);
        assert_eq!(parse(b"credential=a&scope=x+y&ttl=5\n").unwrap(), asked);
    }

    #[test]
    fn doubtful_request_is_refused() {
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
            assert!(matches!(parse(body.as_bytes()), Err(Refusal::Malformed(_))), "{body}");
        }
    }
}
