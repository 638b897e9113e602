//! Cleans up after a supervisor that was killed.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use http::{Method, StatusCode};
use jiff::{SignedDuration, Timestamp};
use portcullis_api::session::Session;
use portcullis_api::summary::Summary;
use portcullis_api::{Client, ClientError};
use portcullis_config::Config;
use portcullis_service::start_deliverer;

use super::file::{RecordFile, StoredRecord};
use super::{RunRecord, RunState};
use crate::{cgroup, print_note, work};

/// A gate that hangs may not hold up a run that has nothing to do with it.
const GATE_TIMEOUT: Duration = Duration::from_secs(1);
/// The session of a gate that has not come back by then is left to run out.
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Never fails a run: it prints what it cannot clean up.
pub(crate) async fn sweep() {
    for mut record in RecordFile::abandoned().unwrap_or_default() {
        let was_killed = record.stored.run.state == RunState::Running;
        end_session(&mut record.stored).await;
        if was_killed {
            remove_leftovers(&record.stored).await;
            record.stored.run.state = RunState::Killed;
        }
        if (was_killed || !record.stored.leftovers.session)
            && let Err(error) = record.close()
        {
            print_note(format_args!(
                "cannot close the record of {}: {error:#}",
                record.stored.run.id
            ));
        }
    }
}

pub(super) async fn end_session(StoredRecord { run, leftovers, .. }: &mut StoredRecord) {
    let Some(gate) = run.gate.as_ref().filter(|_| leftovers.session) else { return };
    let admin = Client::new(&gate.admin_socket);
    match tokio::time::timeout(GATE_TIMEOUT, finish(&admin, run)).await {
        Ok(Ok(summary)) => run.summary = summary,
        Ok(Err(ClientError::Refused { status: StatusCode::NOT_FOUND, .. })) => {}
        _ if !gate.state_dir.exists() => {}
        _ if Timestamp::now().duration_since(run.started_at) > GIVE_UP_AFTER => {}
        _ => return,
    }
    leftovers.session = false;
}

async fn finish(admin: &Client, run: &RunRecord) -> Result<Option<Summary>, ClientError> {
    let path = format!("/v1/sessions/{}", run.id);
    let session: Session = admin.call(Method::GET, &path, None::<&()>).await?;
    // The id was taken, and this is somebody else's.
    if session.created_at < run.started_at {
        return Ok(None);
    }
    admin.call(Method::POST, &format!("{path}/finish"), None::<&()>).await.map(Some)
}

async fn remove_leftovers(StoredRecord { run, leftovers, .. }: &StoredRecord) {
    if let Some(name) = leftovers.folders.first().and_then(|folder| name_of(folder)) {
        if let Some(engine) = &leftovers.engine {
            engine.remove(name).await;
        }
        cgroup::sweep(name);
        work::remove_scratch(name);
    }
    for folder in leftovers.folders.iter().filter(|folder| is_own_folder(folder)) {
        match fs::remove_dir_all(folder) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                print_note(format_args!("cannot remove {}: {error}", folder.display()));
            }
            _ => {}
        }
    }
    if run.gate.as_ref().is_some_and(|gate| gate.private)
        && let Ok(config) = Config::load(run.config.as_deref())
    {
        // If it fails, the alerts wait for that config's next run or gate.
        let _ = start_deliverer(&config.fixed, &config.live);
    }
}

fn name_of(folder: &Path) -> Option<&str> {
    folder.file_name()?.to_str().filter(|name| name.starts_with("portcullis-"))
}

/// It is in a world-writable folder, where another user may have reused its name.
fn is_own_folder(folder: &Path) -> bool {
    let uid = rustix::process::geteuid().as_raw();
    let found = folder.symlink_metadata();
    name_of(folder).is_some() && found.is_ok_and(|found| found.is_dir() && found.uid() == uid)
}
