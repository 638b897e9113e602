//! Every way to say no, with its status, error name, reason and severity in one place.

use std::num::NonZeroU32;
use std::time::Duration;

use http::StatusCode;
use http::header::{ALLOW, CONNECTION, HeaderValue, RETRY_AFTER};
use portcullis_api::{ErrorBody, ErrorCode};
use portcullis_events::Severity;
use portcullis_files::{Period, Size};
use portcullis_policies::Reason;
use portcullis_service::http::Response;

use crate::binding::Unbindable;
use crate::routes::json;
use crate::sessions::Barred;

/// The message goes to the sandbox. Text of its own in here has been through `Event::untrusted`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}; send credential, and if you like scope and ttl (seconds), as JSON or a form")]
    Malformed(String),
    #[error("the body is over the token_request_size limit of {limit}")]
    TooLarge { limit: Size },
    #[error("the body did not arrive within {limit}")]
    TooSlow { limit: Period },
    #[error("the routes here are POST /v1/token and GET /v1/grants")]
    NoRoute,
    #[error("this route takes {allow}")]
    WrongMethod { allow: &'static str },
    #[error(transparent)]
    Barred(#[from] Barred),
    #[error("the policy grants this caller no credentials")]
    NoGrants,
    #[error("the credential '{credential}' is not granted; GET /v1/grants lists those that are")]
    NotGranted { credential: String },
    #[error("the policy does not inject this credential into that request")]
    NotInjected,
    #[error("the scope '{scope}' is not granted; the choices are: {choices}")]
    ScopeNotGranted { scope: String, choices: String },
    #[error("ask for a scope; the choices are: {choices}")]
    ScopeNotChosen { choices: String },
    #[error(transparent)]
    Unbindable(#[from] Unbindable),
    #[error("this caller is over the {name} limit of {limit}")]
    TooOften { name: &'static str, limit: NonZeroU32, wait: Duration },
    #[error("this caller is over the connections_per_caller limit of {limit}")]
    TooManyConnections { limit: NonZeroU32 },
    /// The cause names paths on the host and in Vault, so it is for the log alone.
    #[error("no token can be issued at the moment; try again shortly")]
    Unavailable { cause: String },
}

impl Refusal {
    fn answer(&self) -> (StatusCode, ErrorCode) {
        match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, ErrorCode::InvalidRequest),
            Self::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::InvalidRequest),
            Self::TooSlow { .. } => (StatusCode::REQUEST_TIMEOUT, ErrorCode::InvalidRequest),
            Self::Unbindable(Unbindable::Elsewhere(_)) => {
                (StatusCode::BAD_REQUEST, ErrorCode::InvalidTarget)
            }
            Self::Unbindable(_) => (StatusCode::BAD_REQUEST, ErrorCode::InvalidRequest),
            Self::NoRoute => (StatusCode::NOT_FOUND, ErrorCode::NotFound),
            Self::WrongMethod { .. } => (StatusCode::METHOD_NOT_ALLOWED, ErrorCode::InvalidRequest),
            Self::NoGrants | Self::NotInjected | Self::Barred(_) => {
                (StatusCode::FORBIDDEN, ErrorCode::AccessDenied)
            }
            Self::NotGranted { .. } => (StatusCode::BAD_REQUEST, ErrorCode::InvalidTarget),
            Self::ScopeNotGranted { .. } | Self::ScopeNotChosen { .. } => {
                (StatusCode::BAD_REQUEST, ErrorCode::InvalidScope)
            }
            Self::TooOften { .. } | Self::TooManyConnections { .. } => {
                (StatusCode::TOO_MANY_REQUESTS, ErrorCode::RateLimited)
            }
            Self::Unavailable { .. } => {
                (StatusCode::SERVICE_UNAVAILABLE, ErrorCode::TemporarilyUnavailable)
            }
        }
    }

    /// Reaching for what was not granted is `high`. An outage has no reason, since no rule refused.
    pub(crate) fn alert(&self) -> (Option<Reason>, Severity) {
        match self {
            Self::NoGrants | Self::NotInjected | Self::NotGranted { .. } => {
                (Some(Reason::CredentialNotGranted), Severity::High)
            }
            Self::Barred(Barred::Quarantined) => (Some(Reason::Quarantined), Severity::Medium),
            Self::Barred(_) => (Some(Reason::ClientNotAllowed), Severity::Medium),
            Self::ScopeNotGranted { .. } => (Some(Reason::ScopeNotGranted), Severity::High),
            Self::TooOften { .. } | Self::TooManyConnections { .. } => {
                (Some(Reason::RateLimited), Severity::Medium)
            }
            Self::Malformed(_)
            | Self::TooLarge { .. }
            | Self::TooSlow { .. }
            | Self::NoRoute
            | Self::Unbindable(_)
            | Self::WrongMethod { .. }
            | Self::ScopeNotChosen { .. } => (Some(Reason::RequestNotAllowed), Severity::Medium),
            Self::Unavailable { .. } => (None, Severity::Medium),
        }
    }

    /// What the log says.
    pub(crate) fn detail(&self) -> String {
        match self {
            // The parser's message may quote the body, which no event holds.
            Self::Malformed(_) => "the request is malformed".to_owned(),
            Self::Unavailable { cause } => cause.clone(),
            other => other.to_string(),
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.answer().0
    }

    pub(crate) fn response(&self) -> Response {
        let (status, error) = self.answer();
        let mut response = json(status, &ErrorBody { error, error_description: self.to_string() });
        let (name, value) = match self {
            Self::WrongMethod { allow } => (ALLOW, HeaderValue::from_static(allow)),
            Self::TooOften { wait, .. } => (RETRY_AFTER, (wait.as_secs() + 1).into()),
            Self::Unavailable { .. } => (RETRY_AFTER, 1.into()),
            Self::TooManyConnections { .. } | Self::TooLarge { .. } | Self::TooSlow { .. } => {
                (CONNECTION, HeaderValue::from_static("close"))
            }
            _ => return response,
        };
        response.headers_mut().insert(name, value);
        response
    }
}
