//! The JSON responses that all the mediator's APIs share.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use http::StatusCode;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use portcullis_api::{ErrorBody, ErrorCode};
use serde::Serialize;

pub(crate) fn json(status: StatusCode, body: &impl Serialize) -> Response {
    match serde_json::to_vec(body) {
        Ok(body) => {
            (status, [(CONTENT_TYPE, "application/json")], Body::from(body)).into_response()
        }
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "cannot write the answer\n").into_response(),
    }
}

pub(crate) fn ok(body: &impl Serialize) -> Response {
    json(StatusCode::OK, body)
}

pub(crate) fn error(status: StatusCode, code: ErrorCode, description: &str) -> Response {
    json(status, &ErrorBody { error: code, error_description: description.to_owned() })
}

/// Answers any method but those in `allowed` with 405. Left alone, axum would take HEAD for GET.
pub(crate) fn only<S>(allowed: &'static str, methods: MethodRouter<S>) -> MethodRouter<S>
where
    S: Clone + Send + Sync + 'static,
{
    let refuse = move || std::future::ready(method_not_allowed(allowed));
    methods.head(refuse).fallback(refuse)
}

pub(crate) fn method_not_allowed(allowed: &'static str) -> Response {
    let why = format!("this route takes {allowed}");
    let mut response = error(StatusCode::METHOD_NOT_ALLOWED, ErrorCode::InvalidRequest, &why);
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

/// A layer for routes whose responses no cache may keep.
pub(crate) async fn no_store(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
