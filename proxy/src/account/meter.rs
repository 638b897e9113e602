//! Upload limits: what each principal has sent under each rule, over all of its connections.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use portcullis_api::{Principal, SessionId};
use portcullis_files::{Size, Store};
use portcullis_policies::{Permit, Rule};
use tokio::time::Instant;

use super::Owner;
use crate::refusal::Refusal;

/// A caller with no session starts again this long after its first byte.
const WINDOW: Duration = Duration::from_secs(3600);

/// Bytes sent, by [`Rule::reach`], which stays the same when a rule moves or its limit changes.
type Counts = BTreeMap<String, u64>;

#[derive(Default)]
pub(crate) struct Meters {
    ledgers: Mutex<HashMap<Principal, Arc<Mutex<Ledger>>>>,
    /// `None` where there can be no sessions. Locked while writing, so the newest count lands last.
    store: Option<Mutex<Store<Counts>>>,
}

#[derive(Default)]
struct Ledger {
    counts: Counts,
    is_hourly: bool,
    resets_at: Option<Instant>,
    is_unsaved: bool,
}

/// The limits on one flow.
pub(super) struct Meter {
    ledger: Arc<Mutex<Ledger>>,
    limits: BTreeMap<String, (Arc<Rule>, Size)>,
}

impl Meters {
    pub(crate) fn open(folder: PathBuf) -> anyhow::Result<Self> {
        let store = Store::open(folder)?;
        let mut ledgers = HashMap::new();
        for (id, counts) in store.load()? {
            let id: SessionId = id.parse().map_err(anyhow::Error::msg)?;
            let ledger = Ledger { counts, ..Ledger::default() };
            ledgers.insert(Principal::Session(id), Arc::new(Mutex::new(ledger)));
        }
        Ok(Self { ledgers: Mutex::new(ledgers), store: Some(Mutex::new(store)) })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ledgers.lock().is_empty()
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
        let new = |principal: &Principal| {
            let is_hourly = principal.session().is_none();
            Arc::new(Mutex::new(Ledger { is_hourly, ..Ledger::default() }))
        };
        let ledger = self.ledgers.lock().entry(owner.principal()?).or_insert_with_key(new).clone();
        Some(Arc::new(Meter { ledger, limits }))
    }

    /// Stores the sessions' new counts, and forgets those that no longer matter. It waits for the disk.
    pub(crate) fn save(&self, has_ended: impl Fn(&SessionId) -> bool) {
        let now = Instant::now();
        self.ledgers.lock().retain(|principal, ledger| {
            principal.session().is_some()
                || Arc::strong_count(ledger) > 1
                || ledger.lock().resets_at.is_some_and(|reset| now < reset)
        });
        let Some(store) = self.store.as_ref().map(Mutex::lock) else { return };
        let ledgers = self.ledgers.lock().clone();
        for (principal, ledger) in ledgers {
            let Principal::Session(id) = &principal else { continue };
            let saved = if has_ended(id) {
                store.remove(id.as_str()).map(|()| drop(self.ledgers.lock().remove(&principal)))
            } else {
                let unsaved = ledger.lock().unsaved();
                unsaved.map_or(Ok(()), |counts| store.put(id.as_str(), &counts))
            };
            if let Err(error) = saved {
                ledger.lock().is_unsaved = true;
                tracing::error!("cannot store what session {id} has uploaded: {error}");
            }
        }
    }
}

impl Ledger {
    fn unsaved(&mut self) -> Option<Counts> {
        std::mem::take(&mut self.is_unsaved).then(|| self.counts.clone())
    }

    fn reset_if_due(&mut self, now: Instant) {
        if self.is_hourly && self.resets_at.is_none_or(|reset| reset <= now) {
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
        ledger.is_unsaved |= bytes > 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_caller_with_no_session_starts_again_after_an_hour() {
        for is_hourly in [true, false] {
            let mut ledger = Ledger { is_hourly, ..Ledger::default() };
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
