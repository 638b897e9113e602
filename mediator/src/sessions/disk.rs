//! One file for each session, each blocked caller, and each id that has been used.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use portcullis_api::{Peer, SessionId};
use portcullis_files::Store;

use super::SessionError;
use super::session::SessionRecord;
use super::table::PeerRecord;

pub(super) struct Disk {
    sessions: Store<SessionRecord>,
    peers: Store<PeerRecord>,
    /// When each ended. Kept for ever, so that an id in a log or a token means one session.
    ended: Store<Timestamp>,
}

pub(super) enum Write {
    Session(SessionId, Box<SessionRecord>),
    Ended(SessionId),
    Peer(Peer, Option<PeerRecord>),
}

impl Disk {
    pub(super) fn open(state: &Path) -> anyhow::Result<Self> {
        Ok(Self {
            sessions: Store::open(state.join("sessions"))?,
            peers: Store::open(state.join("callers"))?,
            ended: Store::open(state.join("ended"))?,
        })
    }

    pub(super) fn load_sessions(&self) -> anyhow::Result<Vec<(SessionId, SessionRecord)>> {
        let mut records = Vec::new();
        for (key, record) in self.sessions.load()? {
            if self.ended.contains(&key)? {
                self.sessions.remove(&key)?;
            } else {
                records.push((parse_key(&key)?, record));
            }
        }
        Ok(records)
    }

    pub(super) fn load_peers(&self) -> anyhow::Result<BTreeMap<Peer, PeerRecord>> {
        let mut records = BTreeMap::new();
        for (key, record) in self.peers.load()? {
            records.insert(parse_key(&key)?, record);
        }
        Ok(records)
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
            Write::Peer(peer, Some(record)) => disk.peers.put(&peer.to_string(), &record),
            Write::Peer(peer, None) => disk.peers.remove(&peer.to_string()),
        });
        written.await?
    }

    /// For a change that is not in force yet.
    pub(super) async fn write_ahead(self: &Arc<Self>, write: Write) -> Result<(), SessionError> {
        let written = self.write(write).await;
        written.map_err(|cause| {
            SessionError::NotMade(anyhow::Error::new(cause).context("cannot store it"))
        })
    }
}

fn parse_key<T: FromStr<Err = &'static str>>(key: &str) -> anyhow::Result<T> {
    key.parse().map_err(|why| anyhow::anyhow!("{key}.json does not belong in the state: {why}"))
}
