//! What the two control APIs, admin and link, share: JSON request bodies, and their errors.

use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use portcullis_api::{ErrorBody, ErrorCode};
use portcullis_events::Event;
use portcullis_files::{Period, Size};
use portcullis_service::http::{BodyError, read_body};
use serde::de::DeserializeOwned;

use crate::sessions::SessionError;
use crate::wire;

const BODY_TIMEOUT: Period = Period::seconds(10);

/// A JSON object, whatever the `Content-Type`. An empty body stands for `{}`.
pub(crate) struct JsonBody<T>(pub(crate) T);

/// A router's state, which knows how large a body may be just now.
pub(crate) trait BodyLimit: Send + Sync {
    fn body_limit(&self) -> Size;
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ControlError {
    #[error(transparent)]
    Session(#[from] SessionError),
    #[error("the body is over the limit of {0} (admin_request_size)")]
    TooLarge(Size),
    #[error("the routes here are under {0}")]
    NoRoute(&'static str),
}

impl<S: BodyLimit, T: DeserializeOwned> FromRequest<S> for JsonBody<T> {
    type Rejection = ControlError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ControlError> {
        let limit = state.body_limit();
        let body = match read_body(request.into_body(), limit, BODY_TIMEOUT).await {
            Ok(body) => body,
            Err(BodyError::TooLarge) => return Err(ControlError::TooLarge(limit)),
            Err(_) => return Err(ControlError::invalid("the body is cut short")),
        };
        let parsed = match body.trim_ascii() {
            [] => serde_json::from_slice(b"{}"),
            object @ [b'{', ..] => serde_json::from_slice(object),
            _ => return Err(ControlError::invalid("the body is not a JSON object")),
        };
        match parsed {
            Ok(value) => Ok(Self(value)),
            Err(error) => Err(ControlError::invalid(&without_quotation(&error.to_string()))),
        }
    }
}

/// The parser quotes a string that stands in the wrong place, and it may be a key.
fn without_quotation(message: &str) -> String {
    match message.rsplit_once("\", expected") {
        Some((_, rest)) if message.contains("invalid type: string \"") => {
            format!("invalid type: string, expected{rest}")
        }
        _ => message.to_owned(),
    }
}

impl ControlError {
    pub(crate) fn invalid(why: &str) -> Self {
        SessionError::Invalid(Event::untrusted(why)).into()
    }

    fn status_and_code(&self) -> (StatusCode, ErrorCode) {
        match self {
            Self::Session(SessionError::Invalid(_)) => {
                (StatusCode::BAD_REQUEST, ErrorCode::InvalidRequest)
            }
            Self::Session(SessionError::NotFound(_)) | Self::NoRoute(_) => {
                (StatusCode::NOT_FOUND, ErrorCode::NotFound)
            }
            Self::Session(SessionError::Conflict(_)) => (StatusCode::CONFLICT, ErrorCode::Conflict),
            Self::Session(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, ErrorCode::TemporarilyUnavailable)
            }
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::InvalidRequest),
        }
    }
}

impl IntoResponse for ControlError {
    fn into_response(self) -> Response {
        let (status, error) = self.status_and_code();
        // Not the message, which may quote the body.
        tracing::debug!(%status, "request failed");
        let mut body = serde_json::json!(ErrorBody { error, error_description: self.to_string() });
        // Whoever left the id to us needs it to end the session.
        match &self {
            Self::Session(SessionError::Unconfirmed(id)) => body["id"] = id.as_str().into(),
            Self::Session(SessionError::NoProxySocket(id)) => body["id"] = id.as_str().into(),
            _ => {}
        }
        wire::json(status, &body)
    }
}
