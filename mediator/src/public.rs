//! The `http` listener, for APIs and monitoring: keys, discovery, introspection, metrics and health.
//! It never mints.

use std::sync::Arc;

use http::header::{ALLOW, CACHE_CONTROL, HeaderValue};
use http::{Method, StatusCode};
use portcullis_api::{ErrorBody, ErrorCode};
use portcullis_service::http::Response;
use portcullis_service::{Context, Health, Listener};
use serde_json::json;

use crate::introspect::{self, Introspector};
use crate::routes::json;
use crate::sessions::Sessions;
use crate::signer::Signer;

pub(crate) const JWKS: &str = "/.well-known/jwks.json";
const DISCOVERY: [&str; 2] =
    ["/.well-known/openid-configuration", "/.well-known/oauth-authorization-server"];

struct Public {
    issuer: String,
    signer: Arc<Signer>,
    introspector: Introspector,
    health: Health,
}

pub(crate) fn serve(
    context: &Context,
    listener: Listener,
    issuer: &str,
    signer: Arc<Signer>,
    sessions: Arc<Sessions>,
) {
    let introspector = Introspector::new(context, issuer, Arc::clone(&signer), sessions);
    let health = context.health.clone();
    let public = Arc::new(Public { issuer: issuer.to_owned(), signer, introspector, health });
    portcullis_service::http::serve(context, listener, move |request| {
        let public = Arc::clone(&public);
        async move {
            match request.uri().path() {
                introspect::PATH => public.introspector.answer(request).await,
                path => public.answer(request.method(), path),
            }
        }
    });
}

impl Public {
    fn answer(&self, method: &Method, path: &str) -> Response {
        let found = match path {
            JWKS => Some(self.jwks()),
            _ if DISCOVERY.contains(&path) => Some(self.discovery()),
            _ => self.health.route(path),
        };
        let Some(mut response) = found else {
            let why = "no such route; tokens come only from the mediator's unix socket";
            return error(StatusCode::NOT_FOUND, ErrorCode::NotFound, why);
        };
        if !matches!(*method, Method::GET | Method::HEAD) {
            let why = "this route takes GET";
            response = error(StatusCode::METHOD_NOT_ALLOWED, ErrorCode::InvalidRequest, why);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        }
        // A cache on the way must not answer a verifier that refetches for an unknown kid.
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        response
    }

    fn jwks(&self) -> Response {
        let keys = self.signer.published();
        // An empty set would replace the good one that a verifier has cached.
        if keys.is_empty() {
            let why = "the keys have not been read from Vault yet";
            return error(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::TemporarilyUnavailable, why);
        }
        let keys: Vec<_> = keys.iter().map(|key| &key.jwk).collect();
        json(StatusCode::OK, &json!({ "keys": keys }))
    }

    fn discovery(&self) -> Response {
        let base = self.issuer.trim_end_matches('/');
        let document = json!({
            "issuer": self.issuer,
            "jwks_uri": format!("{base}{JWKS}"),
            "introspection_endpoint": format!("{base}{}", introspect::PATH),
            "introspection_endpoint_auth_methods_supported": ["client_secret_basic", "Bearer"],
            "response_types_supported": ["token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["ES256", "EdDSA", "RS256"],
            "claims_supported":
                ["iss", "sub", "aud", "iat", "exp", "jti", "client_id", "scope", "htm", "htu"],
        });
        json(StatusCode::OK, &document)
    }
}

pub(crate) fn error(status: StatusCode, error: ErrorCode, why: &str) -> Response {
    json(status, &ErrorBody { error, error_description: why.to_owned() })
}
