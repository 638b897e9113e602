//! Which versions of a transit key are published, and which one signs. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{KeyType, PublicKey};

/// A new version is published this long before it signs, so that every other mediator has it too.
pub(super) const PUBLISH_AHEAD: Duration = Duration::from_secs(3);

/// Vault's answer to a read of the key.
#[derive(Deserialize)]
struct Listing {
    #[serde(default)]
    min_encryption_version: u64,
    keys: BTreeMap<u64, Listed>,
}

#[derive(Deserialize)]
struct Listed {
    public_key: String,
    creation_time: Timestamp,
}

#[derive(Clone)]
pub(super) struct KeyVersion {
    pub(super) number: u64,
    pub(super) key: Arc<PublicKey>,
    published_at: Instant,
    /// Until when a token that we signed with it may be in use.
    needed_until: Instant,
}

pub(super) struct KeyRing {
    /// Always among the published.
    pub(super) signer: KeyVersion,
    /// Newest first.
    pub(super) published: Vec<KeyVersion>,
}

impl KeyRing {
    /// The ring that follows `old`, given the `data` of Vault's answer, and how long a version stays
    /// published after it has stopped signing.
    pub(super) fn next(
        old: Option<&Self>,
        data: &Value,
        retention: Duration,
        now: Instant,
    ) -> anyhow::Result<Self> {
        let key_type = data["type"].as_str().unwrap_or_default();
        let algorithm = key_type.parse::<KeyType>().map_err(anyhow::Error::msg)?.algorithm;
        let listing = Listing::deserialize(data)?;
        let known = old.map_or(&[][..], |old| &old.published);
        let cutoff = Timestamp::now().checked_sub(retention)?;

        let mut published = Vec::new();
        for (&number, listed) in listing.keys.iter().rev() {
            let key = Arc::new(PublicKey::from_transit(algorithm, &listed.public_key)?);
            let seen = known.iter().find(|seen| seen.key.kid == key.kid);
            let published_at = seen.map_or(now, |seen| seen.published_at);
            let needed_until = seen.map_or(now, |seen| seen.needed_until);
            published.push(KeyVersion { number, key, published_at, needed_until });
            // The versions before this one stopped signing when it came, which is long enough ago.
            if listed.creation_time < cutoff {
                break;
            }
        }

        let usable = || published.iter().filter(|v| v.number >= listing.min_encryption_version);
        let was_signer = |version: &KeyVersion| old.is_some_and(|old| old.signs_with(version));
        let signer = usable()
            .find(|version| now >= version.published_at + PUBLISH_AHEAD || was_signer(version))
            .or_else(|| usable().next())
            .context("the key has no version that may sign")?
            .clone();

        // What we signed with stays, even if Vault has since trimmed or deleted it.
        for seen in known {
            let needed_until = if was_signer(seen) { now + retention } else { seen.needed_until };
            match published.iter_mut().find(|version| version.key.kid == seen.key.kid) {
                Some(version) => version.needed_until = needed_until,
                None if needed_until > now => {
                    published.push(KeyVersion { needed_until, ..seen.clone() });
                }
                None => {}
            }
        }
        Ok(Self { signer, published })
    }

    pub(super) fn signs_with(&self, version: &KeyVersion) -> bool {
        self.signer.key.kid == version.key.kid
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::json;

    use super::*;

    const RETENTION: Duration = Duration::from_secs(150);

    /// Each version is its number, the byte that its key repeats, and its age in seconds.
    fn listing(versions: &[(u64, u8, u64)]) -> Value {
        let keys = versions.iter().map(|&(number, byte, age)| {
            let created = Timestamp::now().checked_sub(Duration::from_secs(age)).unwrap();
            (number, json!({ "public_key": STANDARD.encode([byte; 32]), "creation_time": created }))
        });
        json!({ "type": "ed25519", "keys": keys.collect::<BTreeMap<_, _>>() })
    }

    fn numbers(ring: &KeyRing) -> (u64, Vec<u64>) {
        (ring.signer.number, ring.published.iter().map(|version| version.number).collect())
    }

    #[test]
    fn new_version_is_published_before_it_signs() {
        let start = Instant::now();
        let ring = KeyRing::next(None, &listing(&[(1, 1, 9999)]), RETENTION, start).unwrap();
        let mut rotated = listing(&[(1, 1, 9999), (2, 2, 0)]);
        let waiting = KeyRing::next(Some(&ring), &rotated, RETENTION, start).unwrap();
        assert_eq!(numbers(&waiting), (1, vec![2, 1]));
        let moved =
            KeyRing::next(Some(&waiting), &rotated, RETENTION, start + PUBLISH_AHEAD).unwrap();
        assert_eq!(numbers(&moved), (2, vec![2, 1]));

        rotated["min_encryption_version"] = json!(2);
        let forced = KeyRing::next(Some(&ring), &rotated, RETENTION, start).unwrap();
        assert_eq!(numbers(&forced), (2, vec![2, 1]));
    }

    #[test]
    fn versions_whose_tokens_are_long_dead_are_not_published() {
        let versions = listing(&[(8, 1, 9999), (9, 2, 5000), (10, 3, 10)]);
        let ring = KeyRing::next(None, &versions, RETENTION, Instant::now()).unwrap();
        assert_eq!(numbers(&ring), (10, vec![10, 9]));
    }

    #[test]
    fn deleted_key_stays_only_while_its_tokens_may_live() {
        let start = Instant::now();
        let first = KeyRing::next(None, &listing(&[(1, 1, 9999)]), RETENTION, start).unwrap();
        let recreated = listing(&[(1, 2, 0)]);
        let second = KeyRing::next(Some(&first), &recreated, RETENTION, start).unwrap();
        assert_ne!(second.signer.key.kid, first.signer.key.kid);
        let third =
            KeyRing::next(Some(&second), &recreated, RETENTION, start + RETENTION / 2).unwrap();
        assert_eq!(third.published[1].key.kid, first.signer.key.kid);
        let last = KeyRing::next(Some(&third), &recreated, RETENTION, start + RETENTION).unwrap();
        assert_eq!(last.published.len(), 1);
    }

    #[test]
    fn key_that_cannot_sign_is_named() {
        let data = json!({ "type": "aes256-gcm96", "keys": { "1": 1 } });
        let error =
            KeyRing::next(None, &data, RETENTION, Instant::now()).err().unwrap().to_string();
        assert!(error.contains("aes256-gcm96") && error.contains("ecdsa-p256"), "{error}");
    }
}
