//! One `[[alerts]]` table.

use std::fmt;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use super::format::Format;
use super::signature::Signer;
use crate::{AuditError, Severity};

/// A receiver of alerts, such as a SOC's webhook.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertConfig {
    /// Where alerts are posted. Logs, errors and metrics show only its origin.
    #[schemars(with = "String")]
    pub(super) url: SinkUrl,
    /// The shape of an alert's body.
    #[serde(default)]
    pub(super) format: Format,
    /// A file that holds the Standard Webhooks secret: `whsec_` and base64. Left out, alerts go
    /// unsigned.
    pub(super) secret_file: Option<PathBuf>,
    /// The least severity that is sent.
    #[serde(default = "medium")]
    pub(super) min_severity: Severity,
    /// What logs and metrics call this sink. Left out, the origin of its URL.
    name: Option<String>,
}

fn medium() -> Severity {
    Severity::Medium
}

impl AlertConfig {
    /// The files that this table names, so that relative paths can be anchored.
    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.secret_file.iter_mut()
    }

    /// Reads and validates the secret. Sends nothing.
    pub fn check(&self) -> Result<(), AuditError> {
        self.signer().map(drop)
    }

    /// What to call this sink in front of a person. It holds no secret.
    pub fn label(&self) -> String {
        self.name.clone().unwrap_or_else(|| self.url.origin())
    }

    pub(super) fn signer(&self) -> Result<Option<Signer>, AuditError> {
        self.secret_file.as_deref().map(Signer::load).transpose().map_err(|cause| self.error(cause))
    }

    /// What its cursors are stored under: the same whatever its secret or its place in the file.
    pub(super) fn key(&self) -> Uuid {
        let identity = self.name.as_deref().unwrap_or(self.url.expose().as_str());
        Uuid::new_v5(&Uuid::NAMESPACE_URL, identity.as_bytes())
    }

    pub(super) fn error(&self, problem: impl ToString) -> AuditError {
        AuditError::Sink { sink: self.label(), problem: problem.to_string() }
    }
}

/// Many receivers put their secret in the URL, so this type shows only the origin.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct SinkUrl(Url);

impl SinkUrl {
    pub(super) fn expose(&self) -> &Url {
        &self.0
    }

    fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }
}

impl TryFrom<String> for SinkUrl {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        const MEND: &str = "write it like \"https://soc.yourcompany.com/hooks/portcullis\"";
        match Url::parse(&text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            Ok(_) => Err(format!("an alert's url starts with https:// or http://\n{MEND}")),
            Err(cause) => Err(format!("this is not a URL: {cause}\n{MEND}")),
        }
    }
}

impl fmt::Debug for SinkUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin())
    }
}
