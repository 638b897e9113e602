//! What can go wrong with the audit log and its sinks.

use std::io;
use std::path::{Path, PathBuf};

/// Each message is whole, cause included, and holds neither a secret nor a sink's full URL.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AuditError {
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "another {service} is already running with the state in {}: stop it, or set another state_dir",
        path.display()
    )]
    InUse { service: &'static str, path: PathBuf },
    #[error("alerts to {sink}: {problem}")]
    Sink { sink: String, problem: String },
    #[error("the audit log's disk is not keeping up with the traffic")]
    Overrun,
    #[error("{0}")]
    Blocked(String),
    #[error("cannot encode an event: {0}")]
    Encode(serde_json::Error),
    #[error("cannot start the audit log: {0}")]
    Start(String),
}

impl AuditError {
    pub(crate) fn file(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { action, path: path.to_owned(), cause }
    }

    pub(crate) fn start(cause: impl ToString) -> Self {
        Self::Start(cause.to_string())
    }
}
