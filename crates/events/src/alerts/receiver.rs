//! One attempt to hand an alert over, whatever carries it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio_rustls::rustls::pki_types::CertificateDer;
use uuid::Uuid;

use super::AlertConfig;
use super::endpoint::{Access, private_roots};
use super::format::Format;
use super::syslog::Syslog;
use super::webhook::Webhook;
use crate::{AuditError, Event};

pub(super) const TIMEOUT: Duration = Duration::from_secs(15);

/// Each holds what the receiver answered, or why it did not.
pub(super) enum Outcome {
    Delivered(String),
    /// The receiver objects to this event, and would again.
    Refused(String),
    /// The trouble is not this event's: an outage, a wrong secret or a wrong URL.
    Failed {
        cause: String,
        retry_after: Option<Duration>,
    },
}

pub(super) struct Receiver {
    pub(super) config: Arc<AlertConfig>,
    roots: Option<Vec<CertificateDer<'static>>>,
    access: Mutex<Arc<Access>>,
    transport: Transport,
}

enum Transport {
    Webhook(Webhook),
    Syslog(Syslog),
}

impl Receiver {
    pub(super) fn new(config: &AlertConfig) -> Result<Self, AuditError> {
        let open = || {
            let access = Access::read(config)?;
            let roots = private_roots(config)?;
            let transport = match config.format {
                Format::Syslog => Transport::Syslog(Syslog::new(&access.url, roots.clone())?),
                format => Transport::Webhook(Webhook::new(format, &access.url, roots.clone())?),
            };
            let access = Mutex::new(Arc::new(access));
            Ok(Self { config: Arc::new(config.clone()), roots, access, transport })
        };
        open().map_err(|problem: String| config.error(problem))
    }

    /// Secrets are left out, since they are read anew for each alert.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        self.config == other.config && self.roots == other.roots
    }

    pub(super) fn format(&self) -> Format {
        self.config.format
    }

    pub(super) async fn send(&self, id: Uuid, events: &[Event]) -> Outcome {
        let access = self.fresh_access().await;
        let body = self.format().body(events, access.token.as_ref().map(|it| it.expose_secret()));
        match &self.transport {
            Transport::Webhook(webhook) => webhook.post(&access, id, body).await,
            Transport::Syslog(syslog) => syslog.send(&access.url, &body).await,
        }
    }

    /// A rotated secret needs no restart. While a file is unusable, what was read before serves.
    async fn fresh_access(&self) -> Arc<Access> {
        let config = Arc::clone(&self.config);
        match tokio::task::spawn_blocking(move || Access::read(&config)).await {
            Ok(Ok(access)) => *self.access.lock() = Arc::new(access),
            Ok(Err(problem)) => {
                tracing::warn!("{}; using the secret read before", self.config.error(problem));
            }
            Err(_) => {}
        }
        Arc::clone(&self.access.lock())
    }
}

impl Outcome {
    pub(super) fn failed(cause: impl ToString) -> Self {
        Self::Failed { cause: cause.to_string(), retry_after: None }
    }
}
