//! The state folders of private services: `private/N` under the config's. One run at a time holds each,
//! and the next goes on with its log and its undelivered alerts.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};
use portcullis_events::archive::PRIVATE;
use portcullis_events::{Audit, copy_alert_secret, has_undelivered};
use portcullis_files::Size;

pub(super) const SERVICES: [&str; 2] = ["proxy", "mediator"];
const MAX_SLOTS: u64 = 4096;
/// So many slots share the first half of the budget.
const SPREAD: u64 = 16;

pub struct Slot {
    folder: PathBuf,
    _lock: File,
}

impl Slot {
    /// The first that is free, with nothing in it but the log and the sinks' places in that.
    pub fn claim(state_dir: &Path) -> anyhow::Result<Self> {
        let parent = std::path::absolute(state_dir)?.join(PRIVATE);
        let fault =
            || format!("cannot keep this run's log in {}; set another state_dir", parent.display());
        for number in 0..MAX_SLOTS {
            let folder = parent.join(number.to_string());
            DirBuilder::new().recursive(true).mode(0o700).create(&folder).with_context(fault)?;
            // The services of a supervisor that was killed take a moment to end.
            if let Some(slot) = Self::lock(folder).with_context(fault)?.filter(Self::is_vacant) {
                slot.clear().with_context(fault)?;
                return Ok(slot);
            }
        }
        bail!("{MAX_SLOTS} runs have private services in {}; start a gate", parent.display())
    }

    /// Those that no run holds, and that have alerts to deliver.
    pub(super) fn with_alerts(state_dir: &Path) -> impl Iterator<Item = Self> {
        let folders = folders(state_dir).filter(|folder| owes_alerts(folder));
        folders.filter_map(|folder| Self::lock(folder).ok()?)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn owes_alerts(&self) -> bool {
        owes_alerts(&self.folder)
    }

    /// So that a receiver verifies every run's alerts with the gate's one secret.
    pub(super) fn copy_alert_secret(&self) {
        if let Some(state_dir) = self.folder.ancestors().nth(2)
            && let Err(error) = copy_alert_secret(state_dir, &self.folder)
        {
            tracing::debug!("this run signs alerts with a secret of its own: {error}");
        }
    }

    /// Deletes the keys, the CA and the sessions.
    pub fn clear(&self) -> io::Result<()> {
        keep_only(&self.folder, &["audit", "proxy", "mediator"])?;
        for service in SERVICES.map(|service| self.folder.join(service)) {
            if service.exists() {
                keep_only(&service, &Audit::STATE_FILES)?;
            }
        }
        Ok(())
    }

    fn lock(folder: PathBuf) -> io::Result<Option<Self>> {
        let lock = File::open(&folder)?;
        match lock.try_lock() {
            Ok(()) => Ok(Some(Self { folder, _lock: lock })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn is_vacant(&self) -> bool {
        !SERVICES.iter().any(|service| Audit::is_open(&self.folder, service))
    }
}

/// Whether [`Slot::clear`] deletes this before another service starts in the slot.
pub(crate) fn is_cleared(slot: &Path, path: &Path) -> bool {
    let is_below = |service: &str| {
        let Ok(rest) = path.strip_prefix(slot.join(service)) else { return false };
        rest.iter().next().is_some_and(|name| !Audit::STATE_FILES.iter().any(|it| name == *it))
    };
    SERVICES.into_iter().any(is_below)
}

/// A slot's part of a log's budget. However many slots there are, the parts add up to less than the whole.
pub(super) fn share(slot: &Path, budget: Size) -> Size {
    let number = slot.file_name().and_then(|name| name.to_str()?.parse().ok());
    let place = number.unwrap_or(MAX_SLOTS).min(MAX_SLOTS) + SPREAD;
    Size(budget.0 / (place * (place + 1)) * SPREAD)
}

fn folders(state_dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(state_dir.join(PRIVATE)).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir())
}

fn owes_alerts(folder: &Path) -> bool {
    SERVICES.iter().any(|service| has_undelivered(folder, service))
}

fn keep_only(folder: &Path, names: &[&str]) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if names.iter().any(|name| entry.file_name() == *name) {
            continue;
        }
        match entry.file_type()?.is_dir() {
            true => fs::remove_dir_all(entry.path())?,
            false => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_slots_together_stay_within_the_budget() {
        let budget = Size(1 << 30);
        let shares = (0..MAX_SLOTS).map(|number| share(Path::new(&number.to_string()), budget).0);
        let total: u64 = shares.sum();
        assert!(total <= budget.0 && total > budget.0 / 100 * 99, "{total}");
    }

    #[test]
    fn a_slot_is_used_again_once_it_is_free_and_keeps_only_its_log() {
        let state = tempfile::tempdir().unwrap();
        let first = Slot::claim(state.path()).unwrap();
        let folder = first.folder().to_owned();
        assert_ne!(Slot::claim(state.path()).unwrap().folder(), folder);
        let files = ["audit/proxy/log", "proxy/alert-cursors.json", "proxy/ca/ca.json", "other"];
        for file in files.map(|file| folder.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        drop(first);
        assert_eq!(Slot::claim(state.path()).unwrap().folder(), folder);
        assert_eq!(files.map(|file| folder.join(file).exists()), [true, true, false, false]);
    }

    #[test]
    fn nothing_that_outlasts_a_run_is_taken_for_cleared() {
        let slot = Path::new("/state/private/0");
        for kept in Audit::STATE_FILES {
            assert!(!is_cleared(slot, &slot.join("proxy").join(kept)));
            assert!(!is_cleared(slot, &slot.join("mediator").join(kept).join("record.json")));
        }
        for kept in ["audit/proxy/head.json", "proxy", "/state/proxy/ca/ca.json"] {
            assert!(!is_cleared(slot, &slot.join(kept)), "{kept}");
        }
        for cleared in ["proxy/ca/ca.json", "mediator/sessions"] {
            assert!(is_cleared(slot, &slot.join(cleared)), "{cleared}");
        }
    }
}
