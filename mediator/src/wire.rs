//! JSON in and errors out, on the sockets of the host's own programs.

use std::time::Duration;

use http::StatusCode;
use http::header::{ALLOW, HeaderValue};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use portcullis_api::{ErrorBody, ErrorCode};
use portcullis_events::Event;
use portcullis_files::Size;
use portcullis_service::http::Response;
use serde::de::DeserializeOwned;

use crate::routes::json;
use crate::sessions::Error;

const BODY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Session(#[from] Error),
    #[error("the body is over the limit of {0} (admin_request_size)")]
    TooLarge(Size),
    #[error("this route takes {0}")]
    WrongMethod(&'static str),
    #[error("the routes here are under {0}")]
    NoRoute(&'static str),
}

/// An empty body stands for `{}`.
pub(crate) async fn read<T: DeserializeOwned>(body: Incoming, limit: Size) -> Result<T, Failure> {
    let body = Limited::new(body, usize::try_from(limit.0).unwrap_or(usize::MAX)).collect();
    let body = match tokio::time::timeout(BODY_TIMEOUT, body).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(Failure::TooLarge(limit)),
        _ => return Err(invalid("the body is cut short")),
    };
    let parsed = match body.trim_ascii() {
        [] => serde_json::from_slice(b"{}"),
        object @ [b'{', ..] => serde_json::from_slice(object),
        _ => return Err(invalid("the body is not a JSON object")),
    };
    parsed.map_err(|error| invalid(&without_quotation(&error.to_string())))
}

/// The parser quotes a string that stands in the wrong place, and it may be a key.
fn without_quotation(message: &str) -> String {
    match message.split_once("invalid type: string \"").zip(message.rsplit_once("\", expected")) {
        Some((_, (_, rest))) => format!("invalid type: string, expected{rest}"),
        None => message.to_owned(),
    }
}

pub(crate) fn invalid(why: &str) -> Failure {
    Error::Invalid(Event::untrusted(why)).into()
}

impl Failure {
    pub(crate) fn response(self) -> Response {
        let (status, error) = match &self {
            Self::Session(Error::Invalid(_)) => {
                (StatusCode::BAD_REQUEST, ErrorCode::InvalidRequest)
            }
            Self::Session(Error::NotFound(_)) | Self::NoRoute(_) => {
                (StatusCode::NOT_FOUND, ErrorCode::NotFound)
            }
            Self::Session(Error::Conflict(_)) => (StatusCode::CONFLICT, ErrorCode::Conflict),
            Self::Session(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, ErrorCode::TemporarilyUnavailable)
            }
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::InvalidRequest),
            Self::WrongMethod(_) => (StatusCode::METHOD_NOT_ALLOWED, ErrorCode::InvalidRequest),
        };
        let mut body = serde_json::json!(ErrorBody { error, error_description: self.to_string() });
        // Whoever left the id to us needs it to end the session.
        match &self {
            Self::Session(Error::Unconfirmed(id)) => body["id"] = id.as_str().into(),
            Self::Session(Error::NoProxySocket(id)) => body["id"] = id.as_str().into(),
            _ => {}
        }
        let mut response = json(status, &body);
        if let Self::WrongMethod(allow) = self {
            response.headers_mut().insert(ALLOW, HeaderValue::from_static(allow));
        }
        response
    }
}
