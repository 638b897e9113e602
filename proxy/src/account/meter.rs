//! Upload limits: what each principal has sent under each rule, over all of its connections.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_files::{Size, Store};
use portcullis_policies::{Permit, Rule};
use tokio::time::Instant;

use super::Owner;
use crate::refusal::Refusal;

/// A caller with no session starts again this long after its first byte.
const WINDOW: Duration = Duration::from_secs(3600);

/// Bytes sent, by [`Rule::reach`], which stays the same when a rule moves or its limit changes.
type Counts = BTreeMap<String, u64>;

type SharedLedger = Arc<Mutex<Ledger>>;
/// The sessions whose files are behind their ledgers.
type Unsaved = Arc<Mutex<HashSet<SessionId>>>;

#[derive(Default)]
pub(crate) struct Meters {
    peers: Mutex<HashMap<Peer, SharedLedger>>,
    sessions: Mutex<HashMap<SessionId, SharedLedger>>,
    unsaved: Unsaved,
    /// `None` where there can be no sessions. Locked while writing, so the newest count lands last.
    store: Option<Mutex<Store<Counts>>>,
}

#[derive(Default)]
struct Ledger {
    counts: Counts,
    /// `None` for a caller with no session, whose counts last for a [`WINDOW`] and are not stored.
    session: Option<(SessionId, Unsaved)>,
    resets_at: Option<Instant>,
    is_unsaved: bool,
    file: FileState,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum FileState {
    #[default]
    Sound,
    /// The last write failed and left it empty, so a restart would find it damaged.
    Voided,
    /// The last write failed and left the old counts, which a restart would go back to.
    Outdated,
    /// The counts were lost before this start.
    Damaged,
}

/// The limits on one flow.
pub(super) struct Meter {
    ledger: SharedLedger,
    limits: BTreeMap<String, (Arc<Rule>, Size)>,
}

impl Meters {
    pub(crate) fn open(folder: PathBuf) -> anyhow::Result<Self> {
        let store = Store::open_with_reserve(folder)?;
        let stored =
            store.load("that session can send nothing under an upload_limit; create another")?;
        let meters = Self { store: Some(Mutex::new(store)), ..Self::default() };
        for (id, counts) in stored {
            let ledger = meters.ledger_of(Principal::Session(id));
            match counts {
                Some(counts) => ledger.lock().counts = counts,
                None => ledger.lock().file = FileState::Damaged,
            }
        }
        Ok(meters)
    }

    pub(super) fn of(&self, owner: &Owner, permit: &Permit) -> Option<Arc<Meter>> {
        let mut limits = BTreeMap::new();
        for (rule, size) in permit.upload_limits() {
            let lowest = limits.entry(rule.hosts_and_ports()).or_insert((rule.clone(), size));
            if size < lowest.1 {
                *lowest = (rule.clone(), size);
            }
        }
        if limits.is_empty() {
            return None;
        }
        Some(Arc::new(Meter { ledger: self.ledger_of(owner.principal()?), limits }))
    }

    fn ledger_of(&self, principal: Principal) -> SharedLedger {
        match principal {
            Principal::Peer(peer) => self.peers.lock().entry(peer).or_default().clone(),
            Principal::Session(id) => {
                let new = |id: &SessionId| {
                    let session = Some((id.clone(), self.unsaved.clone()));
                    Arc::new(Mutex::new(Ledger { session, ..Ledger::default() }))
                };
                self.sessions.lock().entry(id).or_insert_with_key(new).clone()
            }
        }
    }

    pub(crate) fn sessions(&self) -> Vec<SessionId> {
        self.sessions.lock().keys().cloned().collect()
    }

    /// Only for a session that the mediator says is over.
    pub(crate) fn forget(&self, id: &SessionId) {
        if self.sessions.lock().remove(id).is_some() {
            self.unsaved.lock().insert(id.clone());
        }
    }

    pub(crate) fn forget_idle_peers(&self, now: Instant) {
        self.peers.lock().retain(|_, ledger| {
            Arc::strong_count(ledger) > 1
                || ledger.lock().resets_at.is_some_and(|reset| now < reset)
        });
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        !self.unsaved.lock().is_empty()
    }

    /// Stores the counts that have changed, and removes the forgotten. It waits for the disk.
    pub(crate) fn save(&self) {
        let Some(store) = self.store.as_ref().map(Mutex::lock) else { return };
        let unsaved = std::mem::take(&mut *self.unsaved.lock());
        for id in unsaved {
            let ledger = self.sessions.lock().get(&id).cloned();
            match ledger {
                Some(ledger) => save_ledger(&store, &id, &ledger),
                // A file that stays is forgotten again after the next start.
                None => drop(store.discard(id.as_str())),
            }
        }
    }
}

fn save_ledger(store: &Store<Counts>, id: &SessionId, ledger: &Mutex<Ledger>) {
    let counts = {
        let mut ledger = ledger.lock();
        ledger.is_unsaved = false;
        ledger.counts.clone()
    };
    let saved = store.put_or_void(id.as_str(), &counts);
    let mut ledger = ledger.lock();
    let was_sound = ledger.file == FileState::Sound;
    let Err(error) = saved else {
        ledger.file = FileState::Sound;
        return;
    };
    ledger.file = if error.is_voided { FileState::Voided } else { FileState::Outdated };
    ledger.mark_unsaved();
    drop(ledger);
    if was_sound {
        tracing::error!("cannot store what session {id} has uploaded: {error}");
    }
}

impl Ledger {
    fn mark_unsaved(&mut self) {
        if !self.is_unsaved
            && let Some((id, unsaved)) = &self.session
        {
            self.is_unsaved = true;
            unsaved.lock().insert(id.clone());
        }
    }

    /// Nothing is sent that a restart would let the caller send again.
    fn check_file(&self) -> Result<(), Refusal> {
        match self.file {
            FileState::Sound | FileState::Voided => Ok(()),
            FileState::Outdated => Err(Refusal::UploadsUncounted("its count cannot be stored")),
            FileState::Damaged => Err(Refusal::UploadsUncounted("its stored count is damaged")),
        }
    }

    fn reset_if_due(&mut self, now: Instant) {
        if self.session.is_none() && self.resets_at.is_none_or(|reset| reset <= now) {
            self.counts.clear();
            self.resets_at = Some(now + WINDOW);
        }
    }
}

impl Meter {
    /// Counts `bytes`, if they fit with room for `more` behind them.
    pub(super) fn take(&self, bytes: u64, more: u64) -> Result<(), Refusal> {
        let mut ledger = self.ledger.lock();
        let (_, refusal) = self.room(&mut ledger, bytes.saturating_add(more));
        refusal.map_or(Ok(()), Err).map(|()| self.add(&mut ledger, bytes))
    }

    /// Counts as many of `bytes` as fit, and gives a refusal for the rest.
    pub(super) fn take_up_to(&self, bytes: u64) -> (u64, Option<Refusal>) {
        let mut ledger = self.ledger.lock();
        let (fitting, refusal) = self.room(&mut ledger, bytes);
        self.add(&mut ledger, fitting);
        (fitting, refusal)
    }

    fn room(&self, ledger: &mut Ledger, mut bytes: u64) -> (u64, Option<Refusal>) {
        if let Err(refusal) = ledger.check_file() {
            return (0, Some(refusal));
        }
        ledger.reset_if_due(Instant::now());
        let mut refusal = None;
        for (reach, (rule, size)) in &self.limits {
            let left = size.0.saturating_sub(ledger.counts.get(reach).copied().unwrap_or(0));
            if left < bytes {
                bytes = left;
                refusal = Some(Refusal::UploadLimit(rule.clone(), size.0));
            }
        }
        (bytes, refusal)
    }

    fn add(&self, ledger: &mut Ledger, bytes: u64) {
        for reach in self.limits.keys() {
            *ledger.counts.entry(reach.clone()).or_default() += bytes;
        }
        if bytes > 0 {
            ledger.mark_unsaved();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id() -> SessionId {
        "a".parse().unwrap()
    }

    fn meter(meters: &Meters) -> Meter {
        Meter { ledger: meters.ledger_of(Principal::Session(id())), limits: BTreeMap::new() }
    }

    #[test]
    fn a_session_at_rest_leaves_nothing_to_save_and_an_ended_one_no_file() {
        let folder = tempfile::tempdir().unwrap();
        let meters = Meters::open(folder.path().into()).unwrap();
        for _ in 0..2 {
            meter(&meters).take(5, 0).unwrap();
            assert!(meters.has_unsaved());
            meters.save();
            assert!(!meters.has_unsaved() && folder.path().join("a.json").exists());
        }
        meters.forget(&id());
        meters.save();
        assert!(!folder.path().join("a.json").exists());
    }

    #[test]
    fn nothing_is_sent_while_its_count_cannot_be_stored() {
        let folder = tempfile::tempdir().unwrap();
        let uploads = folder.path().join("uploads");
        let meters = Meters::open(uploads.clone()).unwrap();
        std::fs::remove_dir_all(&uploads).unwrap();
        meter(&meters).take(5, 0).unwrap();
        meters.save();
        assert!(matches!(meter(&meters).take(5, 0), Err(Refusal::UploadsUncounted(_))));
        std::fs::create_dir(&uploads).unwrap();
        meters.save();
        meter(&meters).take(5, 0).unwrap();
    }

    #[test]
    fn only_a_caller_with_no_session_starts_again_after_an_hour() {
        for is_hourly in [true, false] {
            let session = (!is_hourly).then(|| (id(), Unsaved::default()));
            let mut ledger = Ledger { session, ..Ledger::default() };
            let start = Instant::now();
            ledger.reset_if_due(start);
            ledger.counts.insert("rule".into(), 5);
            ledger.reset_if_due(start + WINDOW / 2);
            assert!(!ledger.counts.is_empty());
            ledger.reset_if_due(start + WINDOW);
            assert_eq!(ledger.counts.is_empty(), is_hourly);
        }
    }
}
