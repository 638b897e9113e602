//! Stores the changes that are in force already: quarantines first, and then sessions' ends.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::disk::Disk;
use super::log::SessionLog;
use super::table::End;
use super::{ENDS_AT_ONCE, SessionError, Sessions, folder};

const SAVE_RETRY_INTERVAL: Duration = Duration::from_secs(1);
const COMPACTION_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Sessions {
    /// Stores every quarantine that is in force, however many ends are waiting.
    pub(crate) async fn save_quarantines(&self) -> Result<(), SessionError> {
        let disk = self.disk.lock().await;
        self.write_unsaved(&disk).await.map_err(SessionError::NotStored)
    }

    /// Stores all that is in force and not yet stored.
    pub(crate) async fn save(&self) -> Result<(), SessionError> {
        loop {
            let disk = self.disk.lock().await;
            // Taken first, so that the blocks on their addresses are among what is written before them.
            let ends = self.table.lock().next_ends(ENDS_AT_ONCE);
            let written = self.write_unsaved(&disk).await;
            let count = ends.len();
            if count > 0 {
                let disk = Arc::clone(&disk);
                let log = self.log.clone();
                let finished = spawn_blocking(move || finish_ends(&disk, &log, &ends)).await;
                finished.unwrap_or_else(|it| Err(it.into())).map_err(SessionError::NotStored)?;
                self.table.lock().forget_ends(count);
            }
            if count < ENDS_AT_ONCE {
                return written.map_err(SessionError::NotStored);
            }
        }
    }

    /// Tries each of them, so that one failure leaves no other file allowing too much.
    async fn write_unsaved(&self, disk: &Arc<Disk>) -> io::Result<()> {
        let mut outcome = Ok(());
        let unsaved = self.table.lock().take_unsaved();
        for principal in unsaved {
            let Some(write) = self.table.lock().write_for(&principal) else { continue };
            if let Err(cause) = disk.write_behind(write).await {
                self.table.lock().mark_unsaved(principal);
                outcome = Err(cause);
            }
        }
        outcome
    }

    /// Saves the changes that no request waits for, and tries again those that failed.
    pub(super) async fn save_until_shutdown(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            let wait = timeout(SAVE_RETRY_INTERVAL, self.needs_saving.notified());
            let is_stopping = self.context.shutdown.until(wait).await.is_none();
            let saved = self.save().await;
            if !was_failing && let Err(SessionError::NotStored(cause)) = &saved {
                tracing::error!("cannot store a quarantine or a session's end: {cause}");
            }
            was_failing = saved.is_err();
            if is_stopping {
                return;
            }
        }
    }

    /// Takes no turn at the disk's lock, so that no change waits for it.
    pub(super) async fn compact_until_shutdown(self: Arc<Self>) {
        let disk = Arc::clone(&*self.disk.lock().await);
        while self.context.shutdown.until(sleep(COMPACTION_POLL_INTERVAL)).await.is_some() {
            if !disk.used_ids.take_compaction_due() {
                continue;
            }
            let disk = Arc::clone(&disk);
            if let Ok(Err(error)) = spawn_blocking(move || disk.used_ids.compact()).await {
                tracing::warn!("cannot compact the ids of ended sessions: {error:#}");
            }
        }
    }
}

/// An end is logged only once it is stored, so that no session comes back from a logged end.
fn finish_ends(disk: &Disk, log: &SessionLog, ends: &[Arc<End>]) -> io::Result<()> {
    disk.store_ends(ends.iter().map(|end| &end.id))?;
    for end in ends {
        if let Some(terms) = &end.terms {
            folder::remove(terms);
        }
        log.ended(end);
        disk.mark_end_logged(&end.id);
    }
    Ok(())
}
