//! The stored place of each sink in the logs.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use portcullis_files::write_atomically;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::AuditError;
use crate::archive::Archive;

pub(crate) const FILE: &str = "alert-cursors.json";
const VERSION: u32 = 1;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// Everything before this position has been delivered.
    pub(super) from: u64,
    /// The end of the window whose digests are being sent.
    pub(super) to: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    sinks: BTreeMap<Uuid, Place>,
}

#[derive(Default, Serialize, Deserialize)]
struct Place {
    /// The sink had left the config by the last start or reload. It goes on from here if it returns.
    retired: bool,
    lanes: BTreeMap<String, Cursor>,
}

/// Each configured sink's lanes, with the end of the log that each one reads.
pub(super) type Wanted = BTreeMap<Uuid, Vec<(&'static str, u64)>>;

pub(super) struct Cursors {
    path: PathBuf,
    stored: Mutex<Stored>,
}

impl Cursors {
    /// Gives every wanted lane a cursor, and stores it before any event can be recorded.
    pub(super) fn open(folder: &Path, wanted: &Wanted) -> Result<Self, AuditError> {
        let path = folder.join(FILE);
        let sinks = match load(&path).map_err(AuditError::file("read", &path))? {
            Some(sinks) => reconcile(sinks, wanted, |end| end),
            // With our place unknown, duplicates are better than a gap.
            None => {
                tracing::warn!("{} is damaged, so all alerts are sent again", path.display());
                reconcile(BTreeMap::new(), wanted, |_| 0)
            }
        };
        let stored = Stored { version: VERSION, sinks };
        // Left alone if it holds, so that a full disk does not keep the service from starting.
        if fs::read(&path).ok() != serde_json::to_vec(&stored).ok() {
            save(&path, &stored).map_err(AuditError::file("write", &path))?;
        }
        Ok(Self { path, stored: Mutex::new(stored) })
    }

    /// The same for a reload. If they cannot be stored now, the lanes' next write does that.
    pub(super) fn reconfigure(&self, wanted: &Wanted) -> io::Result<()> {
        let mut stored = self.stored.lock();
        stored.sinks = reconcile(std::mem::take(&mut stored.sinks), wanted, |end| end);
        save(&self.path, &stored)
    }

    pub(super) fn get(&self, sink: Uuid, lane: &str) -> Cursor {
        let stored = self.stored.lock();
        let cursor = stored.sinks.get(&sink).and_then(|place| place.lanes.get(lane));
        cursor.copied().unwrap_or(Cursor { from: 0, to: None })
    }

    pub(super) fn store(&self, sink: Uuid, lane: &str, cursor: Cursor) -> io::Result<()> {
        let mut stored = self.stored.lock();
        // A lane that a reload has stopped may still have a write on its way.
        let Some(known) = stored.sinks.get_mut(&sink).and_then(|it| it.lanes.get_mut(lane)) else {
            return Ok(());
        };
        *known = cursor;
        save(&self.path, &stored)
    }
}

/// Whether a sink has yet to get to the end of a service's logs, as their files stand.
pub fn has_undelivered(state_dir: &Path, service: &str) -> bool {
    let Ok(Some(sinks)) = load(&state_dir.join(service).join(FILE)) else { return false };
    let Ok(archive) = Archive::find(&[state_dir.join("audit").join(service)]) else { return false };
    let end_of = |lane: &str| {
        let name = if lane == "traffic" { "traffic" } else { "evidence" };
        let last = archive.logs.iter().find(|log| log.name.ends_with(name))?.files.last()?;
        last.start?.checked_add(last.length?)
    };
    let mut lanes = sinks.values().filter(|place| !place.retired).flat_map(|place| &place.lanes);
    lanes.any(|(lane, cursor)| end_of(lane).is_some_and(|end| cursor.from < end))
}

/// A new sink starts at `start(end of log)`, unless another has just left the config. Then it is
/// most likely that one with a corrected URL, and takes over what it owed.
fn reconcile(
    mut before: BTreeMap<Uuid, Place>,
    wanted: &Wanted,
    start: impl Fn(u64) -> u64,
) -> BTreeMap<Uuid, Place> {
    let has_left = |key: &Uuid, place: &Place| !place.retired && !wanted.contains_key(key);
    let mut now = BTreeMap::new();
    for (key, lanes) in wanted {
        let mut place = Place::default();
        for &(lane, end) in lanes {
            let cursor = match before.get(key) {
                Some(known) => known.lanes.get(lane),
                None => before
                    .iter()
                    .filter(|(key, place)| has_left(key, place))
                    .filter_map(|(_, place)| place.lanes.get(lane))
                    .min_by_key(|cursor| cursor.from),
            };
            let Cursor { from, to } = *cursor.unwrap_or(&Cursor { from: start(end), to: None });
            // A power cut or an operator may have left the log shorter than we remember it.
            let cursor =
                Cursor { from: from.min(end), to: to.filter(|_| from < end).map(|to| to.min(end)) };
            place.lanes.insert(lane.to_owned(), cursor);
        }
        now.insert(*key, place);
    }
    let taken_over = wanted.keys().any(|key| !before.contains_key(key));
    before.retain(|key, place| !(taken_over && has_left(key, place)));
    for (key, place) in before {
        now.entry(key).or_insert(Place { retired: true, ..place });
    }
    now
}

/// `None` if the file is damaged.
fn load(path: &Path) -> io::Result<Option<BTreeMap<Uuid, Place>>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Some(BTreeMap::new())),
        read => read?,
    };
    if serde_json::from_slice(&bytes).is_ok_and(|file: Versioned| file.version > VERSION) {
        return Err(io::Error::other("a newer release of Portcullis wrote it"));
    }
    Ok(serde_json::from_slice(&bytes).ok().map(|stored: Stored| stored.sinks))
}

fn save(path: &Path, stored: &Stored) -> io::Result<()> {
    write_atomically(path, &serde_json::to_vec(stored)?, 0o600)
}
