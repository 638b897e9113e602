//! One file for each session, each marked caller, and each id that has been used.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use portcullis_api::{Peer, Principal, SessionId};
use portcullis_files::Store;

use super::table::{Mark, Record};
use super::{Error, Sessions};

const RETRY: Duration = Duration::from_secs(1);

pub(super) struct Disk {
    sessions: Store<Record>,
    marks: Store<Mark>,
    /// When each ended. Kept for ever, so that an id in a log or a token means one session.
    ended: Store<Timestamp>,
}

pub(super) enum Write {
    Session(SessionId, Box<Record>),
    Ended(SessionId),
    Mark(Peer, Option<Mark>),
}

type Loaded = (Vec<(SessionId, Record)>, BTreeMap<Peer, Mark>);

impl Disk {
    pub(super) fn open(state: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            sessions: Store::open(state.join("sessions"))?,
            marks: Store::open(state.join("callers"))?,
            ended: Store::open(state.join("ended"))?,
        })
    }

    pub(super) fn load(&self) -> anyhow::Result<Loaded> {
        let stray =
            |key: &str, why| anyhow::anyhow!("{key}.json does not belong in the state: {why}");
        let (mut records, mut marks) = Loaded::default();
        for (key, record) in self.sessions.load()? {
            match self.ended.contains(&key)? {
                true => self.sessions.remove(&key)?,
                false => records.push((key.parse().map_err(|why| stray(&key, why))?, record)),
            }
        }
        for (key, mark) in self.marks.load()? {
            marks.insert(key.parse().map_err(|why| stray(&key, why))?, mark);
        }
        Ok((records, marks))
    }

    pub(super) fn has_ended(&self, id: &SessionId) -> io::Result<bool> {
        self.ended.contains(id.as_str())
    }

    pub(super) async fn write(self: &Arc<Self>, write: Write) -> io::Result<()> {
        let disk = Arc::clone(self);
        let written = tokio::task::spawn_blocking(move || match write {
            Write::Session(id, record) => disk.sessions.put(id.as_str(), &record),
            Write::Ended(id) => {
                disk.ended.put(id.as_str(), &Timestamp::now())?;
                disk.sessions.discard(id.as_str())
            }
            Write::Mark(peer, Some(mark)) => disk.marks.put(&peer.to_string(), &mark),
            Write::Mark(peer, None) => disk.marks.remove(&peer.to_string()),
        });
        written.await?
    }

    /// For a change that is not in force yet.
    pub(super) async fn write_first(self: &Arc<Self>, write: Write) -> Result<(), Error> {
        let written = self.write(write).await;
        written
            .map_err(|cause| Error::NotMade(anyhow::Error::new(cause).context("cannot store it")))
    }
}

impl Sessions {
    /// Stores all that is in force and not yet stored.
    pub(crate) async fn save(&self) -> Result<(), Error> {
        let disk = self.disk.lock().await;
        while let Some((principal, write)) = self.next_unsaved() {
            if let Err(cause) = disk.write(write).await {
                self.table.lock().unsaved.insert(principal);
                return Err(Error::NotStored(cause));
            }
        }
        Ok(())
    }

    /// Peers first, so that no crash leaves an address with neither its session nor its block.
    fn next_unsaved(&self) -> Option<(Principal, Write)> {
        let mut table = self.table.lock();
        let principal = table.unsaved.pop_last()?;
        let write = match (&principal, table.record(&principal)) {
            (Principal::Session(id), Some(it)) => Write::Session(id.clone(), Box::new(it.clone())),
            (Principal::Session(id), None) => Write::Ended(id.clone()),
            (Principal::Peer(peer), _) => Write::Mark(*peer, table.marks.get(peer).cloned()),
        };
        Some((principal, write))
    }

    /// Saves the changes that no request waits for, and tries again those that failed.
    pub(super) async fn keep_saving(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            let wait = tokio::time::timeout(RETRY, self.unsaved.notified());
            let stopping = self.context.shutdown.until(wait).await.is_none();
            let saved = self.save().await;
            if let (Err(Error::NotStored(cause)), false) = (&saved, was_failing) {
                tracing::error!("cannot store a quarantine or a session's end: {cause}");
            }
            was_failing = saved.is_err();
            if stopping {
                return;
            }
        }
    }
}
