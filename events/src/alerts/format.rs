//! How an event becomes an alert's body.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Event;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    /// One event, as the audit log stores it.
    #[default]
    Json,
}

impl Format {
    pub(super) fn body(self, event: &Event) -> serde_json::Result<Vec<u8>> {
        match self {
            Self::Json => serde_json::to_vec(event),
        }
    }
}
