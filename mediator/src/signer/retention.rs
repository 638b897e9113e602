//! How long an old version of the key stays published: for as long as a token that it signed may live.
//!
//! A higher `max_ttl` counts at once. A lower one counts only when the tokens issued under the higher
//! have expired, which is stored, so that a restart does not forget it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use portcullis_config::{Credential, DEFAULT_TTL, LiveConfig};
use portcullis_files::Store;
use serde::{Deserialize, Serialize};

/// An old version outlasts its tokens by this, for verifiers' leeway and for clocks that differ.
const MARGIN: Duration = Duration::from_secs(120);
/// Keeps sums of times in range, whatever the config says.
const MAX_TTL: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const RECORD: &str = "max_ttl";

pub(super) struct Retention {
    store: Store<TtlHistory>,
    history: Mutex<TtlHistory>,
}

/// The longest `max_ttl` of any credential, in seconds. A stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct TtlHistory {
    current: u64,
    /// Each value that has been lowered, and until when its tokens may be in use.
    earlier: BTreeMap<u64, Timestamp>,
}

impl Retention {
    /// When the last process stopped is not known, so its `max_ttl` is taken to have held until `now`.
    pub(super) fn open(
        folder: PathBuf,
        config: &LiveConfig,
        now: Timestamp,
    ) -> anyhow::Result<Self> {
        let store = Store::open(folder)?;
        let stored =
            store.load::<String>("old keys stay published for the present max_ttl only")?.pop();
        let history = stored.and_then(|(_, history)| history).unwrap_or_default();
        let retention = Self { store, history: Mutex::new(history) };
        retention.update(config, now);
        Ok(retention)
    }

    /// Call it before `config` is in force. It waits for the disk.
    pub(super) fn update(&self, config: &LiveConfig, now: Timestamp) {
        let longest = config.credentials.values().map(Credential::max_ttl).max();
        let ttl = longest.unwrap_or(DEFAULT_TTL.0).min(MAX_TTL).as_secs();
        let old = self.history.lock().clone();
        let new = old.followed_by(ttl, now);
        if new == old {
            return;
        }
        *self.history.lock() = new.clone();
        if let Err(error) = self.store.put(RECORD, &new) {
            tracing::warn!("cannot store max_ttl, so a restart may drop a key early: {error}");
        }
    }

    pub(super) fn period(&self, now: Timestamp) -> Duration {
        let history = self.history.lock();
        let mut longest = history.current;
        for (&ttl, &until) in &history.earlier {
            if now < until {
                longest = longest.max(ttl);
            }
        }
        with_margin(longest)
    }
}

impl TtlHistory {
    fn followed_by(&self, ttl: u64, now: Timestamp) -> Self {
        let mut earlier = self.earlier.clone();
        earlier.retain(|_, until| now < *until);
        if ttl < self.current {
            let until = now.checked_add(with_margin(self.current)).unwrap_or(Timestamp::MAX);
            earlier.insert(self.current, until);
        }
        Self { current: ttl, earlier }
    }
}

fn with_margin(ttl: u64) -> Duration {
    Duration::from_secs(ttl).saturating_add(MARGIN)
}

#[cfg(test)]
mod tests {
    use portcullis_config::Config;
    use tempfile::TempDir;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// With one credential for each `max_ttl`.
    fn config(max_ttls: &[u64]) -> LiveConfig {
        let mut text = String::new();
        for ttl in max_ttls {
            text += &format!("[credentials.c{ttl}]\nkind='jwt'\naudience='a'\nmax_ttl='{ttl}s'\n");
        }
        Config::from_text(&text).unwrap().live
    }

    fn open(folder: &TempDir, max_ttl: u64, now: i64) -> Retention {
        Retention::open(folder.path().into(), &config(&[max_ttl]), at(now)).unwrap()
    }

    fn ttl_at(retention: &Retention, now: i64) -> u64 {
        (retention.period(at(now)) - MARGIN).as_secs()
    }

    #[test]
    fn a_raised_ttl_or_a_new_credential_counts_at_once() {
        let folder = TempDir::new().unwrap();
        let retention = open(&folder, 30, 0);
        assert_eq!(ttl_at(&retention, 0), 30);
        retention.update(&config(&[600]), at(10));
        assert_eq!(ttl_at(&retention, 10), 600);
        retention.update(&config(&[600, 3600]), at(20));
        assert_eq!(ttl_at(&retention, 99_999), 3600);
    }

    #[test]
    fn each_lowered_ttl_counts_until_its_last_token_has_expired() {
        let folder = TempDir::new().unwrap();
        let retention = open(&folder, 3600, 0);
        retention.update(&config(&[600]), at(1000));
        retention.update(&config(&[]), at(4500));
        let ttls = [4719, 4720, 5219, 5220].map(|now| ttl_at(&retention, now));
        assert_eq!(ttls, [3600, 600, 600, 30]);
    }

    #[test]
    fn a_restart_neither_forgets_a_longer_ttl_nor_prolongs_it() {
        let folder = TempDir::new().unwrap();
        open(&folder, 30, 0).update(&config(&[3600]), at(10));
        assert_eq!(ttl_at(&open(&folder, 30, 1000), 4719), 3600);
        let again = open(&folder, 30, 4000);
        assert_eq!([4719, 4720].map(|now| ttl_at(&again, now)), [3600, 30]);
    }
}
