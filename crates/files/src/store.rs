//! A folder of small records that outlast a crash, one versioned JSON file for each.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context as _, ensure};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::reserve::Reserve;
use crate::throwaway::is_throwaway;
use crate::write_atomically;

const VERSION: u32 = 1;

/// Its writes wait for the disk, so call them off the async threads.
pub struct Store<T> {
    folder: PathBuf,
    reserve: Option<Mutex<Reserve>>,
    records: PhantomData<fn(T) -> T>,
}

/// A record's file is there, and is empty, cut short or garbled.
#[derive(Debug, thiserror::Error)]
#[error("{} is damaged", path.display())]
pub struct Damaged {
    path: PathBuf,
}

/// Why [`Store::put_or_void`] did not store a record.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct NotStored {
    pub cause: io::Error,
    /// Its file is empty now, so the next start finds it [`Damaged`], and not outdated.
    pub is_voided: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    record: T,
}

impl<T: Serialize + DeserializeOwned> Store<T> {
    pub fn open(folder: PathBuf) -> anyhow::Result<Self> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(Self { folder, reserve: None, records: PhantomData })
    }

    /// Also keeps room on the disk for [`Self::put_or_void`].
    pub fn open_with_reserve(folder: PathBuf) -> anyhow::Result<Self> {
        let store = Self::open(folder.clone())?;
        let reserve = (!is_throwaway(&folder)).then(|| Mutex::new(Reserve::new(folder)));
        Ok(Self { reserve, ..store })
    }

    /// Every record with its key, for a start. A damaged one is `None`, and is logged with `remedy`,
    /// which says what follows from that and what to do.
    pub fn load<K: FromStr>(&self, remedy: &str) -> anyhow::Result<Vec<(K, Option<T>)>> {
        self.remove_unfinished_writes()?;
        let mut records = Vec::new();
        for key in self.keys()? {
            let Ok(parsed) = key.parse() else {
                tracing::warn!("{} is not ours; move it away", self.path(&key)?.display());
                continue;
            };
            match self.get(&key)? {
                Some(Ok(record)) => records.push((parsed, Some(record))),
                Some(Err(damaged)) => {
                    tracing::error!("{damaged}: {remedy}");
                    records.push((parsed, None));
                }
                None => {}
            }
        }
        Ok(records)
    }

    /// A file that we may not read, or that a later release wrote, is an error and not damage.
    pub fn get(&self, key: &str) -> anyhow::Result<Option<Result<T, Damaged>>> {
        let path = self.path(key)?;
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let Ok(Stored::<serde_json::Value> { version, record }) = serde_json::from_slice(&bytes)
        else {
            return Ok(Some(Err(Damaged { path })));
        };
        ensure!(
            version == VERSION,
            "cannot read {}: it has format version {version}, from a later release",
            path.display()
        );
        Ok(Some(serde_json::from_value(record).map_err(|_| Damaged { path })))
    }

    pub fn keys(&self) -> io::Result<Vec<String>> {
        let mut keys = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            if let Some(key) = name.to_str().and_then(|name| name.strip_suffix(".json")) {
                keys.push(key.to_owned());
            }
        }
        Ok(keys)
    }

    pub fn contains(&self, key: &str) -> io::Result<bool> {
        self.path(key)?.try_exists()
    }

    pub fn put(&self, key: &str, record: &T) -> io::Result<()> {
        write_atomically(&self.path(key)?, &encode(record)?, 0o600)?;
        if let Some(reserve) = &self.reserve {
            reserve.lock().refill();
        }
        Ok(())
    }

    /// For a record that allows less than the one that it replaces. It draws on the reserve if it must.
    /// Failing that it leaves an empty file, which takes no room, and on which a start fails closed.
    pub fn put_or_void(&self, key: &str, record: &T) -> Result<(), NotStored> {
        let Err(cause) = self.put(key, record) else { return Ok(()) };
        if is_throwaway(&self.folder) || self.put_in_reserve(key, record).is_ok() {
            return Ok(());
        }
        Err(NotStored { cause, is_voided: self.void(key).is_ok() })
    }

    fn put_in_reserve(&self, key: &str, record: &T) -> io::Result<()> {
        let reserve = self.reserve.as_ref().ok_or(ErrorKind::StorageFull)?;
        reserve.lock().write(&self.path(key)?, &encode(record)?)
    }

    fn void(&self, key: &str) -> io::Result<()> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).truncate(true).mode(0o600);
        options.open(self.path(key)?)?.sync_all()?;
        self.sync()
    }

    pub fn remove(&self, key: &str) -> io::Result<()> {
        self.discard(key)?;
        self.sync()
    }

    /// Removes a record, if there is one. Until [`Self::sync`], a power cut may bring it back.
    pub fn discard(&self, key: &str) -> io::Result<()> {
        ignore_missing(fs::remove_file(self.path(key)?))
    }

    /// Moves a record, if there is one. Until [`Self::sync`], a power cut may move it back.
    pub fn move_to<U>(&self, key: &str, other: &Store<U>) -> io::Result<()> {
        ignore_missing(fs::rename(self.path(key)?, other.path(key)?))
    }

    pub fn sync(&self) -> io::Result<()> {
        if is_throwaway(&self.folder) {
            return Ok(());
        }
        File::open(&self.folder)?.sync_all()
    }

    fn remove_unfinished_writes(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "tmp") {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

impl<T> Store<T> {
    fn path(&self, key: &str) -> io::Result<PathBuf> {
        if key.contains('/') {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "a record's key cannot hold a slash",
            ));
        }
        Ok(self.folder.join(format!("{key}.json")))
    }
}

fn encode<T: Serialize>(record: &T) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Stored { version: VERSION, record })?)
}

fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_costs_one_record_and_a_later_format_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::<u8>::open_with_reserve(folder.path().into()).unwrap();
        store.put("1", &7).unwrap();
        store.put("stray", &7).unwrap();
        for text in ["", r#"{"version":1,"rec"#, "\0\0\0", r#"{"version":1,"record":"x"}"#] {
            fs::write(folder.path().join("2.json"), text).unwrap();
            let mut records = store.load::<u8>("remedy").unwrap();
            records.sort();
            assert_eq!(records, [(1, Some(7)), (2, None)]);
        }
        fs::write(folder.path().join("2.json"), r#"{"version":2,"record":7}"#).unwrap();
        assert!(store.load::<u8>("remedy").unwrap_err().to_string().contains("later release"));
    }
}
