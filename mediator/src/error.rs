//! Every way to refuse a credential, with its status, error name, reason and severity in one place.

use std::num::NonZeroU32;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONNECTION, HeaderValue, RETRY_AFTER};
use portcullis_api::ErrorCode;
use portcullis_config::LabelError;
use portcullis_events::Severity;
use portcullis_files::{Period, Size};
use portcullis_policies::Reason;

use crate::binding::BindingError;
use crate::mint::Failure;
use crate::sessions::AccessError;
use crate::wire;

/// The message goes to the sandbox. Text of its own in here has been through `Event::untrusted`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TokenError {
    #[error("{0}")]
    Malformed(String),
    #[error("the body is over the token_request_size limit of {limit}")]
    TooLarge { limit: Size },
    #[error("the body did not arrive within {limit}")]
    TooSlow { limit: Period },
    #[error("the routes here are POST /v1/token and GET /v1/grants")]
    NoRoute,
    #[error(transparent)]
    Access(#[from] AccessError),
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
    Binding(#[from] BindingError),
    #[error(transparent)]
    Label(#[from] LabelError),
    #[error("this lease cannot be renewed: {0}")]
    NotRenewed(&'static str),
    /// The proxy records this one, as its request's refusal.
    #[error("{0}")]
    NotSigned(String),
    #[error("this caller is over the {name} limit of {limit}")]
    RateLimited { name: &'static str, limit: NonZeroU32, wait: Duration },
    #[error("this caller is over the connections_per_caller limit of {limit}")]
    TooManyConnections { limit: NonZeroU32 },
    #[error("the mediator is at its limit of open files, and this caller has the most connections")]
    Evicted,
    #[error("this credential is withheld until the config and the policy have both loaded")]
    Withheld,
    /// The cause names paths on the host and in Vault, so it is for the log alone.
    #[error("no token can be issued at the moment; try again shortly")]
    Unavailable { cause: String },
    #[error("{}", .0.told)]
    NotIssued(Failure),
}

impl TokenError {
    fn status_and_code(&self) -> (StatusCode, ErrorCode) {
        match self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, ErrorCode::InvalidRequest),
            Self::TooLarge { .. } => (StatusCode::PAYLOAD_TOO_LARGE, ErrorCode::InvalidRequest),
            Self::TooSlow { .. } => (StatusCode::REQUEST_TIMEOUT, ErrorCode::InvalidRequest),
            Self::Binding(BindingError::OutsideAudience(_)) => {
                (StatusCode::BAD_REQUEST, ErrorCode::InvalidTarget)
            }
            Self::Binding(_) | Self::NotRenewed(_) => {
                (StatusCode::BAD_REQUEST, ErrorCode::InvalidRequest)
            }
            Self::NotSigned(_) => (StatusCode::BAD_REQUEST, ErrorCode::InvalidScope),
            Self::NoRoute => (StatusCode::NOT_FOUND, ErrorCode::NotFound),
            Self::NoGrants | Self::NotInjected | Self::Access(_) | Self::Label(_) => {
                (StatusCode::FORBIDDEN, ErrorCode::AccessDenied)
            }
            Self::NotGranted { .. } => (StatusCode::BAD_REQUEST, ErrorCode::InvalidTarget),
            Self::ScopeNotGranted { .. } | Self::ScopeNotChosen { .. } => {
                (StatusCode::BAD_REQUEST, ErrorCode::InvalidScope)
            }
            Self::RateLimited { .. } | Self::TooManyConnections { .. } | Self::Evicted => {
                (StatusCode::TOO_MANY_REQUESTS, ErrorCode::RateLimited)
            }
            Self::Withheld | Self::Unavailable { .. } | Self::NotIssued(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, ErrorCode::TemporarilyUnavailable)
            }
        }
    }

    /// An outage has none, since no rule refused.
    pub(crate) fn reason(&self) -> Option<Reason> {
        Some(match self {
            Self::NoGrants | Self::NotInjected | Self::NotGranted { .. } => {
                Reason::CredentialNotGranted
            }
            Self::Access(AccessError::Quarantined) => Reason::Quarantined,
            Self::Access(_) => Reason::ClientNotAllowed,
            Self::ScopeNotGranted { .. } => Reason::ScopeNotGranted,
            Self::RateLimited { .. } | Self::TooManyConnections { .. } | Self::Evicted => {
                Reason::RateLimited
            }
            Self::Malformed(_)
            | Self::TooLarge { .. }
            | Self::TooSlow { .. }
            | Self::NoRoute
            | Self::Binding(_)
            | Self::Label(_)
            | Self::NotRenewed(_)
            | Self::NotSigned(_)
            | Self::ScopeNotChosen { .. } => Reason::RequestNotAllowed,
            Self::Withheld | Self::Unavailable { .. } | Self::NotIssued(_) => return None,
        })
    }

    /// Asking for what was not granted is `high`.
    pub(crate) fn severity(&self) -> Severity {
        match self.reason() {
            Some(Reason::CredentialNotGranted | Reason::ScopeNotGranted) => Severity::High,
            _ => Severity::Medium,
        }
    }

    /// What the log says.
    pub(crate) fn detail(&self) -> String {
        match self {
            // The parser's message may quote the body, which no event holds.
            Self::Malformed(_) => "the request is malformed".to_owned(),
            Self::Unavailable { cause } => cause.clone(),
            Self::NotIssued(failure) => failure.logged.clone(),
            other => other.to_string(),
        }
    }

    pub(crate) fn status(&self) -> StatusCode {
        self.status_and_code().0
    }
}

impl IntoResponse for TokenError {
    fn into_response(self) -> Response {
        let (status, code) = self.status_and_code();
        let mut response = wire::error(status, code, &self.to_string());
        let (name, value) = match self {
            Self::RateLimited { wait, .. } => (RETRY_AFTER, (wait.as_secs() + 1).into()),
            Self::Unavailable { .. } | Self::NotIssued(_) => (RETRY_AFTER, 1.into()),
            Self::TooManyConnections { .. }
            | Self::Evicted
            | Self::TooLarge { .. }
            | Self::TooSlow { .. } => (CONNECTION, HeaderValue::from_static("close")),
            _ => return response,
        };
        response.headers_mut().insert(name, value);
        response
    }
}
