//! The ids of ended sessions. They are kept for ever, so that an id in a log or a token means one session.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::anyhow;
use aws_lc_rs::digest::{SHA256, digest};
use portcullis_api::SessionId;
use portcullis_files::Store;

use super::session::SessionRecord;

/// Part of the stored format.
const PACKS: u8 = 64;
const COMPACT_AT: usize = 1000;

pub(super) struct UsedIds {
    /// A file for each id that is in no pack yet. Only its name counts.
    loose: Store<()>,
    loose_count: AtomicUsize,
    packs: Store<BTreeSet<String>>,
}

impl UsedIds {
    pub(super) fn open(state: &Path) -> anyhow::Result<Self> {
        let loose = Store::open(state.join("ended"))?;
        let loose_count = AtomicUsize::new(loose.keys()?.len());
        Ok(Self { loose, loose_count, packs: Store::open(state.join("used-ids"))? })
    }

    /// Takes over the session's file, which needs no room on the disk.
    pub(super) fn add(&self, id: &SessionId, from: &Store<SessionRecord>) -> io::Result<()> {
        self.loose_count.fetch_add(1, Relaxed);
        from.move_to(id.as_str(), &self.loose)
    }

    pub(super) fn is_loose(&self, id: &SessionId) -> io::Result<bool> {
        self.loose.contains(id.as_str())
    }

    /// Looks in the order in which an id moves, so that it cannot miss one during a compaction.
    pub(super) fn contains(&self, id: &SessionId) -> anyhow::Result<bool> {
        Ok(self.is_loose(id)? || self.read_pack(&pack_of(id.as_str()))?.contains(id.as_str()))
    }

    /// Whether enough ids have come since it last said so.
    pub(super) fn take_compaction_due(&self) -> bool {
        let reset = |count| (count >= COMPACT_AT).then_some(0);
        self.loose_count.fetch_update(Relaxed, Relaxed, reset).is_ok()
    }

    /// Moves the loose ids into packs. One at a time may run.
    pub(super) fn compact(&self) -> anyhow::Result<()> {
        let mut by_pack = BTreeMap::<String, Vec<String>>::new();
        for id in self.loose.keys()? {
            by_pack.entry(pack_of(&id)).or_default().push(id);
        }
        let mut outcome = Ok(());
        for (name, ids) in by_pack {
            outcome = outcome.and(self.add_to_pack(&name, &ids));
        }
        outcome
    }

    fn add_to_pack(&self, name: &str, ids: &[String]) -> anyhow::Result<()> {
        let mut pack = self.read_pack(name)?;
        pack.extend(ids.iter().cloned());
        self.packs.put(name, &pack)?;
        for id in ids {
            self.loose.discard(id)?;
        }
        Ok(())
    }

    fn read_pack(&self, name: &str) -> anyhow::Result<BTreeSet<String>> {
        let Some(pack) = self.packs.get(name)? else { return Ok(BTreeSet::new()) };
        pack.map_err(|damaged| {
            anyhow!("{damaged}: restore it, or delete it to let the ids in it be used again")
        })
    }
}

fn pack_of(id: &str) -> String {
    format!("{:02}", digest(&SHA256, id.as_bytes()).as_ref()[0] % PACKS)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn ids_stay_used_in_a_few_files_and_a_damaged_one_refuses_only_its_own() {
        let folder = tempfile::tempdir().unwrap();
        let files = |name| fs::read_dir(folder.path().join(name)).unwrap().count();
        fs::create_dir(folder.path().join("ended")).unwrap();
        for number in 0..COMPACT_AT {
            fs::write(folder.path().join(format!("ended/s{number}.json")), "").unwrap();
        }
        let used = UsedIds::open(folder.path()).unwrap();
        assert!(used.take_compaction_due() && !used.take_compaction_due());
        used.compact().unwrap();
        assert_eq!([files("ended"), files("used-ids")], [0, PACKS.into()]);

        let contains = |id: &str| used.contains(&id.parse().unwrap());
        assert!((0..COMPACT_AT).all(|number| contains(&format!("s{number}")).unwrap()));
        assert!(!contains("new").unwrap());

        fs::write(folder.path().join(format!("used-ids/{}.json", pack_of("s0"))), "").unwrap();
        assert!(contains("s0").unwrap_err().to_string().contains("restore it"));
        assert!(contains("s1").unwrap());
    }
}
