//! Turns claims into a signed JWT. Which key signs is settled at start-up: there is no fallback.

mod batch;
mod key;
mod local;
mod retention;
mod ring;
mod transit;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use portcullis_config::{LiveConfig, SigningKey};
use tokio::sync::OwnedSemaphorePermit;

use self::batch::Batcher;
use self::key::PublicKey;
use self::local::LocalKey;
use self::retention::Retention;
use self::transit::Transit;
use crate::vault::{Vault, VaultError};

pub use self::key::KeyType;

pub(crate) enum Signer {
    Local(LocalKey),
    Transit(Arc<Transit>, Batcher),
}

/// Why nothing can be signed just now, for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SignError(pub(crate) String);

impl From<VaultError> for SignError {
    fn from(error: VaultError) -> Self {
        let hint = if error.is_rejection() { "; see `portcullis vault-setup`" } else { "" };
        Self(format!("{error}{hint}"))
    }
}

impl Signer {
    pub(crate) fn local(path: &Path) -> anyhow::Result<Self> {
        let key = LocalKey::open(path)?;
        tracing::info!("mediator signs with a local key (ES256), {}", path.display());
        Ok(Self::Local(key))
    }

    /// Tries Vault once before it returns, and from then on keeps following the key.
    pub(crate) async fn transit(
        vault: Arc<Vault>,
        key: SigningKey,
        state: PathBuf,
        config: &LiveConfig,
    ) -> anyhow::Result<Self> {
        let retention = Retention::open(state, config, Timestamp::now())?;
        let transit = Arc::new(Transit::new(vault, key, retention));
        transit.check().await;
        tokio::spawn(Arc::clone(&transit).follow());
        let signing = Arc::clone(&transit);
        let batcher = Batcher::start(move |claims| Arc::clone(&signing).sign_all(claims));
        Ok(Self::Transit(transit, batcher))
    }

    /// Call it before `config` is in force. It waits for the disk.
    pub(crate) fn reload(&self, config: &LiveConfig) {
        if let Self::Transit(transit, _) = self {
            transit.retention.update(config, Timestamp::now());
        }
    }

    /// `share` is held until the signature is made.
    pub(crate) async fn sign(
        &self,
        claims: Vec<u8>,
        share: OwnedSemaphorePermit,
    ) -> Result<String, SignError> {
        match self {
            Self::Local(key) => key.sign(&claims),
            Self::Transit(_, batcher) => batcher.sign(claims, share).await,
        }
    }

    /// The claims of an access token that a published key signed. None of them is checked.
    pub(crate) fn verify(&self, token: &str) -> Option<serde_json::Value> {
        self.published().iter().find_map(|key| key.verified_claims(token))
    }

    /// Every key that a live token may name. Empty only until Vault has first answered.
    pub(crate) fn published(&self) -> Vec<Arc<PublicKey>> {
        match self {
            Self::Local(key) => vec![Arc::clone(&key.public)],
            Self::Transit(transit, _) => transit.published(),
        }
    }

    pub(crate) fn ready(&self) -> Result<(), SignError> {
        match self {
            Self::Local(_) => Ok(()),
            Self::Transit(transit, _) => transit.ready(),
        }
    }
}
