//! Why a change was not made, or is not complete. The messages are for the operator.

use std::io;

use portcullis_api::SessionId;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("nothing has changed: {0:#}")]
    NotMade(anyhow::Error),
    #[error("the change is in force, and will be stored once that is possible: {0}")]
    NotStored(io::Error),
    #[error("the change to {0} is stored, but the proxy has not confirmed it; is it running?")]
    Unconfirmed(String),
    #[error("the session {0} is stored, but the proxy cannot listen in its folder; see its log")]
    NoProxySocket(SessionId),
}

impl Error {
    pub(super) fn no_session(id: &SessionId) -> Self {
        Self::NotFound(format!("there is no session {id}, or it has ended"))
    }
}
