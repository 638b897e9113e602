//! The record of a run in progress, which its supervisor updates.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use jiff::Timestamp;
use portcullis_api::SessionId;
use portcullis_api::summary::Summary;
use tempfile::TempDir;
use uuid::Uuid;

use super::file::RecordFile;
use super::{EngineCommand, GateRecord, RunRecord, RunState, sweep};
use crate::folders::temporary_folder;
use crate::summary::RunOutcome;
use crate::{RunOptions, print_note};

/// Dropping it closes the record, so it has to outlive all that the record notes.
pub(crate) struct LiveRecord(RecordFile);

impl LiveRecord {
    pub(crate) fn begin(options: &RunOptions) -> anyhow::Result<Self> {
        let id = match &options.id {
            Some(id) => id.clone(),
            None => new_run_id()?,
        };
        let mut file = RecordFile::create(RunRecord {
            id,
            state: RunState::Running,
            started_at: Timestamp::now(),
            ended_at: None,
            deadline: None,
            program: options.command.first().cloned().unwrap_or_default(),
            work: options.work.as_deref().and_then(absolute),
            config: options.config.as_deref().and_then(absolute),
            gate: None,
            socket: None,
            exit_status: None,
            limits_hit: Vec::new(),
            summary: None,
        })?;
        file.stored.leftovers.engine = EngineCommand::of(options);
        Ok(Self(file))
    }

    /// The run's id, which is also its session's.
    pub(crate) fn id(&self) -> &SessionId {
        &self.0.stored.run.id
    }

    /// A temporary folder that is recorded, so that a sweep can remove it.
    pub(crate) fn temporary_folder(&mut self, parent: &str) -> anyhow::Result<TempDir> {
        let folder = temporary_folder(parent);
        let folder = folder.with_context(|| format!("cannot make a folder in {parent}"))?;
        self.0.stored.leftovers.folders.push(folder.path().to_owned());
        self.0.save().map(|()| folder)
    }

    pub(crate) fn note_socket(&mut self, socket: PathBuf) -> anyhow::Result<()> {
        self.0.stored.run.socket = Some(socket);
        self.0.save()
    }

    /// A run goes on even if this cannot be saved.
    pub(crate) fn note_time_left(&mut self, time: std::time::Duration) {
        self.0.stored.run.deadline = Timestamp::now().checked_add(time).ok();
        let _ = self.0.save();
    }

    /// Just before the session is asked for. A session on private services ends with them.
    pub(crate) fn note_gate(&mut self, gate: GateRecord) -> anyhow::Result<()> {
        self.0.stored.leftovers.session = !gate.private;
        self.0.stored.run.gate = Some(gate);
        self.0.save()
    }

    /// For a session that may have been made although the answer was an error.
    pub(crate) async fn end_session(&mut self) {
        sweep::end_session(&mut self.0.stored).await;
    }

    /// `None` if the session could not be ended.
    pub(crate) fn session_ended(&mut self, summary: Option<&Summary>) {
        self.0.stored.leftovers.session &= summary.is_none();
        self.0.stored.run.summary = summary.cloned();
    }

    pub(crate) fn ended(&mut self, outcome: &RunOutcome) {
        let run = &mut self.0.stored.run;
        run.state = RunState::Ended;
        run.exit_status = Some(outcome.status);
        let names = serde_json::to_value(&outcome.limits_hit).and_then(serde_json::from_value);
        run.limits_hit = names.unwrap_or_default();
    }
}

impl Drop for LiveRecord {
    fn drop(&mut self) {
        let run = &mut self.0.stored.run;
        run.ended_at = Some(Timestamp::now());
        run.socket = None;
        if run.state == RunState::Running {
            run.state = RunState::Failed;
        }
        if let Err(error) = self.0.close() {
            print_note(format_args!("cannot close this run's record: {error:#}"));
        }
    }
}

/// For the record, which is JSON and so cannot hold a path that is not UTF-8.
fn absolute(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
    Some(path.to_string_lossy().into_owned().into())
}

pub fn new_run_id() -> anyhow::Result<SessionId> {
    let random: String = Uuid::new_v4().simple().to_string().chars().take(12).collect();
    format!("run_{random}").parse().map_err(anyhow::Error::msg)
}
