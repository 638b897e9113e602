//! How events become an alert's body.

mod slack;
mod words;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Event;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Format {
    /// One event, as the audit log stores it.
    #[default]
    Json,
    /// A message for Slack's incoming webhooks.
    Slack,
}

#[allow(dead_code)]
impl Format {
    /// Whether people read it, so that many events should become one message.
    pub(super) fn is_chat(self) -> bool {
        self == Self::Slack
    }

    /// Whether a machine reads it. A heartbeat must never page anyone.
    pub(super) fn takes_heartbeats(self) -> bool {
        self == Self::Json
    }

    /// Only a chat format is given more than one event.
    pub(super) fn body(self, events: &[Event]) -> serde_json::Result<Vec<u8>> {
        match self {
            Self::Json => serde_json::to_vec(&events.first()),
            Self::Slack => serde_json::to_vec(&slack::message(events)),
        }
    }
}
