//! The `http` listener, for APIs and monitoring: keys, discovery, introspection, metrics and health.
//! It never mints.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::get;
use http::header::{ALLOW, CACHE_CONTROL, HeaderValue};
use http::{Method, StatusCode};
use portcullis_api::ErrorCode;
use portcullis_service::{Context, Listener};
use serde_json::json;

use crate::introspect::{self, Introspector};
use crate::sessions::Sessions;
use crate::signer::Signer;
use crate::wire;

pub(crate) const JWKS: &str = "/.well-known/jwks.json";

pub(crate) fn serve(
    context: &Context,
    listener: Listener,
    connections: usize,
    issuer: &str,
    signer: Arc<Signer>,
    sessions: Arc<Sessions>,
) {
    let introspector = Introspector::new(context, issuer, Arc::clone(&signer), sessions);
    let discovery = get(discovery).with_state(issuer.to_owned());
    let routes = Router::new()
        .route(JWKS, get(jwks).with_state(signer))
        .route("/.well-known/openid-configuration", discovery.clone())
        .route("/.well-known/oauth-authorization-server", discovery)
        .merge(context.health.router())
        .route_layer(from_fn(read_only))
        .merge(introspect::router(introspector))
        .fallback(not_found)
        .with_state(());
    portcullis_service::http::serve(context, listener, routes, connections);
}

async fn read_only(request: Request, next: Next) -> Response {
    let mut response = if matches!(*request.method(), Method::GET | Method::HEAD) {
        next.run(request).await
    } else {
        let mut refusal = wire::method_not_allowed("GET");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        refusal
    };
    // A cache on the way must not answer a verifier that refetches for an unknown kid.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

async fn jwks(State(signer): State<Arc<Signer>>) -> Response {
    let keys = signer.published();
    // An empty set would replace the good one that a verifier has cached.
    if keys.is_empty() {
        let why = "the keys have not been read from Vault yet";
        return wire::error(
            StatusCode::SERVICE_UNAVAILABLE,
            ErrorCode::TemporarilyUnavailable,
            why,
        );
    }
    let keys: Vec<_> = keys.iter().map(|key| &key.jwk).collect();
    wire::ok(&json!({ "keys": keys }))
}

async fn discovery(State(issuer): State<String>) -> Response {
    let base = issuer.trim_end_matches('/');
    wire::ok(&json!({
        "issuer": issuer,
        "jwks_uri": format!("{base}{JWKS}"),
        "introspection_endpoint": format!("{base}{}", introspect::PATH),
        "introspection_endpoint_auth_methods_supported": ["client_secret_basic", "Bearer"],
        "response_types_supported": ["token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["ES256", "EdDSA", "RS256"],
        "claims_supported":
            ["iss", "sub", "aud", "iat", "exp", "jti", "client_id", "scope", "htm", "htu"],
    }))
}

async fn not_found() -> Response {
    let why = "no such route; tokens come only from the mediator's unix socket";
    wire::error(StatusCode::NOT_FOUND, ErrorCode::NotFound, why)
}
