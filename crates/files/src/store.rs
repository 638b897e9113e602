//! A folder of small records that outlast a crash, one versioned JSON file for each.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context as _, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::write_atomically;

const VERSION: u32 = 1;

/// Its writes wait for the disk, so call them off the async threads.
pub struct Store<T> {
    folder: PathBuf,
    records: PhantomData<fn(T) -> T>,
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
        Ok(Self { folder, records: PhantomData })
    }

    /// Every record, with its key. One that cannot be read is an error, since it may be a quarantine.
    pub fn load(&self) -> anyhow::Result<Vec<(String, T)>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str());
            if let Some(key) = name.and_then(|name| name.strip_suffix(".json")) {
                let record = fs::read(&path).map_err(Into::into).and_then(|bytes| parse(&bytes));
                records.push((
                    key.to_owned(),
                    record.with_context(|| format!("cannot read {}", path.display()))?,
                ));
            }
        }
        Ok(records)
    }

    pub fn contains(&self, key: &str) -> io::Result<bool> {
        self.path(key)?.try_exists()
    }

    pub fn put(&self, key: &str, record: &T) -> io::Result<()> {
        write_atomically(
            &self.path(key)?,
            &serde_json::to_vec(&Stored { version: VERSION, record })?,
            0o600,
        )
    }

    pub fn remove(&self, key: &str) -> io::Result<()> {
        if self.unlink(key)? { File::open(&self.folder)?.sync_all() } else { Ok(()) }
    }

    /// For a record that does no harm if a crash brings it back.
    pub fn discard(&self, key: &str) -> io::Result<()> {
        self.unlink(key).map(drop)
    }

    /// Says whether there was such a record.
    fn unlink(&self, key: &str) -> io::Result<bool> {
        match fs::remove_file(self.path(key)?) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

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

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<T> {
    let Stored::<serde_json::Value> { version, record } = serde_json::from_slice(bytes)?;
    if version != VERSION {
        bail!("it has format version {version}, from a later release");
    }
    Ok(serde_json::from_value(record)?)
}
