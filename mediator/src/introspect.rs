//! `POST /v1/introspect` (RFC 7662): whether a JWT is good at this moment.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{ALLOW, AUTHORIZATION, CACHE_CONTROL, HeaderValue, WWW_AUTHENTICATE};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use jiff::Timestamp;
use percent_encoding::percent_decode;
use portcullis_api::{ErrorCode, Principal};
use portcullis_files::read_secret;
use portcullis_service::Context;
use portcullis_service::http::Response;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::public::error;
use crate::request;
use crate::routes::json;
use crate::sessions::Sessions;
use crate::signer::Signer;

pub(crate) const PATH: &str = "/v1/introspect";

pub(crate) struct Introspector {
    issuer: String,
    signer: Arc<Signer>,
    sessions: Arc<Sessions>,
    context: Context,
}

/// RFC 7662 lets a caller add fields, such as `token_type_hint`.
#[derive(Deserialize)]
struct Question {
    token: String,
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
    sub: String,
    exp: i64,
    jti: Uuid,
}

impl Introspector {
    pub(crate) fn new(
        context: &Context,
        issuer: &str,
        signer: Arc<Signer>,
        sessions: Arc<Sessions>,
    ) -> Self {
        Self { issuer: issuer.to_owned(), signer, sessions, context: context.clone() }
    }

    pub(crate) async fn answer(&self, request: Request<Incoming>) -> Response {
        let mut response = match *request.method() {
            Method::POST => self.introspect(request).await,
            _ => invalid(StatusCode::METHOD_NOT_ALLOWED, "this route takes POST"),
        };
        let status = response.status();
        let headers = response.headers_mut();
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        } else if status == StatusCode::UNAUTHORIZED {
            let schemes = r#"Basic realm="portcullis", Bearer realm="portcullis""#;
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(schemes));
        }
        response
    }

    async fn introspect(&self, request: Request<Incoming>) -> Response {
        if let Some(refusal) = self.refuse_stranger(request.headers().get(AUTHORIZATION)) {
            return refusal;
        }
        let body = match request::bytes(request.into_body(), &self.context.limits()).await {
            Ok(body) => body,
            Err(refusal) => return refusal.response(),
        };
        let Ok(Question { token }) = serde_urlencoded::from_bytes(&body) else {
            return invalid(StatusCode::BAD_REQUEST, "send a form with one field named token");
        };
        // With no keys every token would look bad, which an API might remember.
        if self.signer.published().is_empty() {
            return unavailable("the keys have not been read from Vault yet");
        }
        let answer = self.active(token.trim()).unwrap_or_else(|| json!({ "active": false }));
        json(StatusCode::OK, &answer)
    }

    fn refuse_stranger(&self, header: Option<&HeaderValue>) -> Option<Response> {
        let why = match self
            .context
            .snapshot()
            .config
            .introspection_secret_file
            .clone()
            .as_deref()
            .map(read_secret)
        {
            None => "introspection is off; set introspection_secret_file under [mediator]",
            Some(Err(_)) => return Some(unavailable("introspection_secret_file cannot be read")),
            Some(Ok(secret)) if header.is_some_and(|it| proves(it, secret.expose_secret())) => {
                return None;
            }
            Some(Ok(_)) => "send the introspection secret, as a Bearer token or a Basic password",
        };
        Some(error(StatusCode::UNAUTHORIZED, ErrorCode::InvalidClient, why))
    }

    /// The answer for a good token. Why another is bad is not told.
    fn active(&self, token: &str) -> Option<Value> {
        let mut answer = self.signer.verify(token)?;
        let claims = Claims::deserialize(&answer).ok()?;
        let principal: Principal = claims.sub.parse().ok()?;
        let good = claims.iss == self.issuer
            && Timestamp::now().as_second() < claims.exp
            && self.sessions.has_stood_since(&principal, issued_at(claims.jti)?);
        let fields = answer.as_object_mut().filter(|_| good)?;
        fields.insert("active".to_owned(), true.into());
        fields.insert("token_type".to_owned(), "Bearer".into());
        Some(answer)
    }
}

/// `iat` has whole seconds, too coarse to tell which side of a quarantine a token is from.
fn issued_at(jti: Uuid) -> Option<Timestamp> {
    let (seconds, nanoseconds) = jti.get_timestamp()?.to_unix();
    Timestamp::new(seconds.try_into().ok()?, nanoseconds.try_into().ok()?).ok()
}

fn proves(header: &HeaderValue, secret: &str) -> bool {
    // Hashed, so that comparing takes the same time whatever the lengths.
    let secret = digest(&SHA256, secret.as_bytes());
    let is_secret = |given: &[u8]| {
        verify_slices_are_equal(digest(&SHA256, given).as_ref(), secret.as_ref()).is_ok()
    };
    match header.to_str().ok().and_then(|header| header.split_once(' ')) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") => {
            is_secret(given.trim().as_bytes())
        }
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
            let pair = STANDARD.decode(pair.trim()).unwrap_or_default();
            // OAuth libraries percent-encode the password first, and curl does not.
            pair.splitn(2, |&byte| byte == b':').nth(1).is_some_and(|password| {
                is_secret(password) | is_secret(&percent_decode(password).collect::<Vec<_>>())
            })
        }
        _ => false,
    }
}

fn invalid(status: StatusCode, why: &str) -> Response {
    error(status, ErrorCode::InvalidRequest, why)
}

fn unavailable(why: &str) -> Response {
    error(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::TemporarilyUnavailable, why)
}
