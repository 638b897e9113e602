//! The record that every run leaves in the user's state folder.
//!
//! It lies in `runs/live`, locked by the run's supervisor, and moves to `runs/past` once nothing is left to
//! clear away. Each change appends the whole record as a line, so a kill at any moment leaves one to read.

mod engine;
mod file;
mod live;
mod sweep;

use std::path::PathBuf;

use jiff::Timestamp;
use portcullis_api::SessionId;
use portcullis_api::summary::Summary;
use serde::{Deserialize, Serialize};

use engine::EngineCommand;
pub use file::{find_run, runs};
pub(crate) use live::LiveRecord;
pub use live::new_run_id;
pub(crate) use sweep::sweep;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub id: SessionId,
    pub state: RunState,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// When its time is up, once its command has started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// Without its arguments, which may hold anything.
    pub program: String,
    pub work: Option<PathBuf>,
    pub config: Option<PathBuf>,
    /// `None` under `--network none`.
    pub gate: Option<GateRecord>,
    /// Where its supervisor takes `exec` and a new time limit, while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub socket: Option<PathBuf>,
    pub exit_status: Option<u8>,
    pub limits_hit: Vec<String>,
    pub summary: Option<Summary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunState {
    Running,
    Ended,
    /// Its sandbox did not start, or could not be seen to its end.
    Failed,
    /// Its supervisor was killed.
    Killed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateRecord {
    /// The config's. The run's log is under it.
    pub state_dir: PathBuf,
    pub admin_socket: PathBuf,
    pub private: bool,
}

/// What would stay behind if the supervisor were killed now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Leftovers {
    session: bool,
    /// The first is the supervisor's own, for which the sandbox is named.
    folders: Vec<PathBuf>,
    engine: Option<EngineCommand>,
}

impl std::fmt::Display for RunState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
