//! One lease's life: stored, perhaps revoked until Vault agrees, and forgotten.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use jiff::Timestamp;
use portcullis_api::Principal;
use portcullis_events::{Audit, Event, Kind, Severity};
use portcullis_files::Store;
use portcullis_service::Context;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Account;
use crate::vault::Vault;

/// This long after its end, a lease is Vault's to revoke: at once, or as soon as it is unsealed.
const GRACE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Of all principals together. Mints have their own, so that they cannot delay a revocation.
const REVOCATIONS: usize = 32;

pub(super) struct Keeper {
    store: Arc<Store<Lease>>,
    vault: Option<Arc<Vault>>,
    audit: Audit,
    revocations: Semaphore,
}

/// A stored format. It holds no credential.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Lease {
    /// The `jti` of its events.
    pub(super) id: Uuid,
    pub(super) principal: Principal,
    pub(super) labels: BTreeMap<String, String>,
    pub(super) credential: String,
    pub(super) handle: Handle,
    /// Seconds since 1970.
    pub(super) expires_at: u64,
    pub(super) revoking: bool,
}

/// What Vault knows a lease by. It can also extend one, so no sandbox and no log ever sees it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Handle {
    LeaseId(String),
    Accessor(String),
}

impl Keeper {
    pub(super) fn open(context: &Context, vault: Option<Arc<Vault>>) -> anyhow::Result<Self> {
        let store = Arc::new(Store::open(context.fixed.state_dir.join("mediator/leases"))?);
        let revocations = Semaphore::new(REVOCATIONS);
        Ok(Self { store, vault, audit: context.audit.clone(), revocations })
    }

    pub(super) fn load(&self) -> anyhow::Result<Vec<Lease>> {
        Ok(self.store.load()?.into_iter().map(|(_, lease)| lease).collect())
    }

    pub(super) async fn put(&self, lease: &Lease) -> anyhow::Result<()> {
        let store = Arc::clone(&self.store);
        let lease = lease.clone();
        let stored = spawn_blocking(move || store.put(&lease.id.to_string(), &lease)).await?;
        stored.context("cannot store a lease")
    }

    pub(super) async fn keep(
        self: Arc<Self>,
        mut lease: Lease,
        account: Arc<Account>,
        revoked: CancellationToken,
    ) {
        let left = Duration::from_secs(lease.expires_at.saturating_sub(now()));
        // Running out is how most leases end.
        if !lease.revoking && timeout(left.saturating_add(GRACE), revoked.cancelled()).await.is_ok()
        {
            lease.revoking = true;
            if let Err(error) = self.put(&lease).await {
                tracing::warn!("{error:#}");
            }
        }
        if lease.revoking {
            // Boxed, so that a lease that only waits stays small.
            Box::pin(self.revoke(&lease, &account)).await;
        }
        let store = Arc::clone(&self.store);
        if let Ok(Err(error)) = spawn_blocking(move || store.remove(&lease.id.to_string())).await {
            tracing::warn!("cannot remove a stored lease: {error}");
        }
    }

    async fn revoke(&self, lease: &Lease, account: &Account) {
        let mut pause = FIRST_PAUSE;
        while let Err(error) = self.ask_vault(&lease.handle, account).await {
            if pause == FIRST_PAUSE {
                let (Handle::LeaseId(handle) | Handle::Accessor(handle)) = &lease.handle;
                let why = error.to_string().replace(handle, "the lease");
                let Lease { credential, principal, .. } = lease;
                tracing::warn!("cannot yet revoke {credential} of {principal}: {why}");
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        let (session, caller) = match &lease.principal {
            Principal::Session(id) => (Some(id.to_string()), None),
            Principal::Peer(peer) => (None, Some(peer.to_string())),
        };
        // A log that cannot be written shows in /readyz.
        let _ = self.audit.record(&Event {
            session,
            caller,
            labels: lease.labels.clone(),
            credential: Some(lease.credential.clone()),
            jti: Some(lease.id.to_string()),
            ..Event::new(Kind::TokenRevoked, Severity::Info)
        });
    }

    async fn ask_vault(&self, handle: &Handle, account: &Account) -> anyhow::Result<()> {
        let vault = self.vault.as_ref().context("the config has no [vault]")?;
        let _turns = (account.revocations.acquire().await?, self.revocations.acquire().await?);
        let (path, body) = match handle {
            Handle::LeaseId(id) => ("sys/leases/revoke", json!({ "lease_id": id })),
            Handle::Accessor(id) => ("auth/token/revoke-accessor", json!({ "accessor": id })),
        };
        match vault.call(path, Some(&body)).await {
            // It has run out meanwhile.
            Err(error) if error.to_string().contains("invalid accessor") => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }
}

pub(super) fn now() -> u64 {
    u64::try_from(Timestamp::now().as_second()).unwrap_or_default()
}
