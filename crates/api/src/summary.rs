//! All that a session reached and was refused, reported once, at its end.

use jiff::Timestamp;
use portcullis_policies::Reason;
use serde::{Deserialize, Serialize};

use crate::session::{Quarantined, RefusedCredential, RefusedHost};

/// The length of each list. What does not fit is counted.
pub const MAX_LISTED: usize = 1000;

/// The answer of `POST /v1/sessions/ID/finish`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub refused_credentials: Vec<RefusedCredential>,
    pub quarantine: Option<Quarantined>,
    /// False if a service was restarted or unreachable, so that only the audit log has everything.
    pub complete: bool,
}

/// The answer of `GET /v1/sessions/ID/summary`: what a live session has done so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LiveSummary {
    #[serde(flatten)]
    pub traffic: Traffic,
    pub refused_credentials: Vec<RefusedCredential>,
}

/// The proxy's part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub allowed_hosts: Vec<AllowedHost>,
    pub refused_hosts: Vec<RefusedHost>,
    /// Tunnels and requests whose hosts did not fit the list.
    pub more_allowed: u64,
    /// Refusals that named no host, or did not fit their list.
    pub more_refused: u64,
    /// Of all hosts, listed or not.
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Secrets that were blanked from requests, each counted once.
    #[serde(default)]
    pub redacted: u64,
    /// Of the model APIs whose requests the proxy reads.
    #[serde(default)]
    pub input_tokens: u64,
    #[serde(default)]
    pub output_tokens: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllowedHost {
    pub host: String,
    pub port: u16,
    /// Tunnels, or requests where the proxy reads them.
    pub count: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Why it would have been refused, if only `mode = "report"` let it through.
    pub unlisted: Option<Reason>,
    pub first_at: Timestamp,
}

impl Traffic {
    /// Adds what another proxy has counted, as during a handover. A host may then be listed twice.
    pub fn add(&mut self, other: Self) {
        self.allowed_hosts.extend(other.allowed_hosts);
        self.refused_hosts.extend(other.refused_hosts);
        for (total, more) in [
            (&mut self.more_allowed, other.more_allowed),
            (&mut self.more_refused, other.more_refused),
            (&mut self.bytes_sent, other.bytes_sent),
            (&mut self.bytes_received, other.bytes_received),
            (&mut self.redacted, other.redacted),
            (&mut self.input_tokens, other.input_tokens),
            (&mut self.output_tokens, other.output_tokens),
        ] {
            *total = total.saturating_add(more);
        }
    }

    /// For a person. `None` if no model was called.
    pub fn spend(&self) -> Option<String> {
        let Self { input_tokens, output_tokens, .. } = self;
        let tokens = input_tokens.saturating_add(*output_tokens);
        (tokens > 0).then(|| format!("{tokens} tokens ({input_tokens} in, {output_tokens} out)"))
    }
}
