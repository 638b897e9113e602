//! One caller's share of Vault. What it asks beyond that waits in a queue of its own, and so holds up
//! no neighbour. Revocations take no share.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::TIMEOUT;
use crate::error::TokenError;

/// One batch.
const SIGNATURES: u32 = 64;
const CALLS: u32 = 4;

pub(crate) struct VaultShare {
    signatures: Arc<Semaphore>,
    calls: Arc<Semaphore>,
}

impl Default for VaultShare {
    fn default() -> Self {
        Self {
            signatures: Arc::new(Semaphore::new(SIGNATURES as usize)),
            calls: Arc::new(Semaphore::new(CALLS as usize)),
        }
    }
}

impl VaultShare {
    /// A place in a batch of signatures.
    pub(crate) async fn signature(&self) -> Result<OwnedSemaphorePermit, TokenError> {
        acquire(&self.signatures, "simultaneous signatures by Vault", SIGNATURES).await
    }

    /// For a credential that takes calls of its own.
    pub(crate) async fn call(&self) -> Result<OwnedSemaphorePermit, TokenError> {
        acquire(&self.calls, "simultaneous requests to Vault", CALLS).await
    }
}

async fn acquire(
    slots: &Arc<Semaphore>,
    name: &'static str,
    limit: u32,
) -> Result<OwnedSemaphorePermit, TokenError> {
    if let Ok(Ok(permit)) = timeout(TIMEOUT, Arc::clone(slots).acquire_owned()).await {
        return Ok(permit);
    }
    let limit = NonZeroU32::new(limit).unwrap_or(NonZeroU32::MIN);
    Err(TokenError::RateLimited { name, limit, wait: Duration::ZERO })
}
