//! `[audit]`.

use portcullis_files::Period;
use schemars::JsonSchema;
use serde::Deserialize;

/// How the audit log leaves the machine, beside alerts.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct AuditConfig {
    /// The time between `service.heartbeat` events. Default: 60 s.
    pub heartbeat: Period,
    /// Also print every record on standard output. Default: false.
    pub stdout: bool,
}

impl Default for AuditConfig {
    fn default() -> Self {
        Self { heartbeat: Period::seconds(60), stdout: false }
    }
}
