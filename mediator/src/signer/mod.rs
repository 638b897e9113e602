//! Turns claims into a signed JWT. Which key signs is settled at start-up: there is no fallback.

mod batch;
mod key;
mod local;
mod ring;
mod transit;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use portcullis_config::SigningKey;

use self::batch::Batcher;
use self::key::PublicKey;
use self::local::LocalKey;
use self::transit::Transit;
use crate::vault::{Vault, VaultError};

pub use self::key::KeyType;

pub(crate) enum Signer {
    Local(LocalKey),
    Transit(Arc<Transit>, Batcher),
}

/// Why nothing can be signed just now, for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Unavailable(pub(crate) String);

impl From<VaultError> for Unavailable {
    fn from(error: VaultError) -> Self {
        let mend = if error.is_refusal() { "; see `portcullis vault-setup`" } else { "" };
        Self(format!("{error}{mend}"))
    }
}

impl Signer {
    pub(crate) fn local(path: &Path) -> anyhow::Result<Self> {
        let key = LocalKey::open(path)?;
        tracing::info!("mediator signs with a local key (ES256), {}", path.display());
        Ok(Self::Local(key))
    }

    /// Tries Vault once before it returns, and from then on keeps following the key.
    pub(crate) async fn transit(vault: Arc<Vault>, key: SigningKey, longest_ttl: Duration) -> Self {
        let transit = Arc::new(Transit::new(vault, key, longest_ttl));
        transit.check().await;
        tokio::spawn(Arc::clone(&transit).follow());
        let signing = Arc::clone(&transit);
        Self::Transit(transit, Batcher::start(move |claims| Arc::clone(&signing).sign_all(claims)))
    }

    pub(crate) async fn sign(&self, claims: Vec<u8>) -> Result<String, Unavailable> {
        match self {
            Self::Local(key) => key.sign(&claims),
            Self::Transit(_, batcher) => batcher.sign(claims).await,
        }
    }

    /// The claims of an access token that a published key signed. None of them is checked.
    pub(crate) fn verify(&self, token: &str) -> Option<serde_json::Value> {
        self.published().iter().find_map(|key| key.open(token))
    }

    /// Every key that a live token may name. Empty only until Vault has first answered.
    pub(crate) fn published(&self) -> Vec<Arc<PublicKey>> {
        match self {
            Self::Local(key) => vec![Arc::clone(&key.public)],
            Self::Transit(transit, _) => transit.published(),
        }
    }

    pub(crate) fn ready(&self) -> Result<(), Unavailable> {
        match self {
            Self::Local(_) => Ok(()),
            Self::Transit(transit, _) => transit.ready(),
        }
    }
}
