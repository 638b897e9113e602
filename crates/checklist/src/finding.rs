//! What a control makes of one fact.

use serde::Serialize;

use crate::description::Position;

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Pass,
    Unknown,
    Warn,
    Fail,
}

pub(crate) struct Finding {
    pub(crate) status: Status,
    pub(crate) message: String,
    pub(crate) at: Position,
}
