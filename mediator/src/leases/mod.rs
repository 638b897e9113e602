//! Leases: what Vault has issued to whom, remembered until it is revoked or has surely expired.

mod handle;
mod supervisor;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use portcullis_api::Principal;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

pub(crate) use self::handle::LeaseHandle;
use self::supervisor::{Lease, RecordEvent, Revoke, Supervisor};
use crate::sessions::Labels;

/// How many revocations one principal has at Vault at a time.
const REVOCATIONS_PER_PRINCIPAL: usize = 4;

#[derive(Clone)]
pub(crate) struct Leases {
    supervisor: Arc<Supervisor>,
    owners: Arc<Mutex<HashMap<Principal, Weak<LeaseOwner>>>>,
}

/// Lasts while its principal has a lease, or a mint under way.
struct LeaseOwner {
    /// Cancelled and replaced by each `revoke_all`, which so reaches all that began before it.
    revoked: Mutex<CancellationToken>,
    revocation_slots: Semaphore,
}

/// One mint, from before its first call to Vault. Dropped undelivered, it revokes what it holds.
pub(crate) struct PendingLease {
    pub(crate) id: Uuid,
    principal: Principal,
    labels: Labels,
    credential: String,
    supervisor: Arc<Supervisor>,
    owner: Arc<LeaseOwner>,
    revoked: CancellationToken,
    revoke_on_drop: DropGuard,
}

impl Leases {
    /// Resumes the leases that are stored in `folder`, and the revocations that had not finished.
    pub(crate) fn open(
        folder: PathBuf,
        now: Timestamp,
        revoke: Revoke,
        record: RecordEvent,
    ) -> anyhow::Result<Self> {
        let supervisor = Arc::new(Supervisor::open(folder, revoke, record)?);
        let leases = Self { supervisor, owners: Arc::default() };
        for lease in leases.supervisor.load()? {
            let owner = leases.owner(&lease.principal);
            let revoked = owner.revoked.lock().child_token();
            let remaining = Duration::from_secs(lease.expires_at.saturating_sub(unix_seconds(now)));
            leases.supervisor.spawn(lease, remaining, owner, revoked);
        }
        Ok(leases)
    }

    /// Returns at once. It also revokes whatever is being minted for the principal right now.
    pub(crate) fn revoke_all(&self, principal: &Principal) {
        let owner = self.owners.lock().get(principal).and_then(Weak::upgrade);
        if let Some(owner) = owner {
            tracing::debug!(%principal, "revoking all leases");
            std::mem::take(&mut *owner.revoked.lock()).cancel();
        }
    }

    /// Those who have a lease, or a mint under way.
    pub(crate) fn owners(&self) -> Vec<Principal> {
        let owners = self.owners.lock();
        let current = owners.iter().filter(|(_, owner)| owner.strong_count() > 0);
        current.map(|(principal, _)| principal.clone()).collect()
    }

    pub(crate) fn begin(
        &self,
        principal: &Principal,
        labels: &Labels,
        credential: &str,
    ) -> PendingLease {
        let owner = self.owner(principal);
        let revoked = owner.revoked.lock().child_token();
        PendingLease {
            id: Uuid::new_v4(),
            principal: principal.clone(),
            labels: labels.clone(),
            credential: credential.to_owned(),
            supervisor: Arc::clone(&self.supervisor),
            owner,
            revoke_on_drop: revoked.clone().drop_guard(),
            revoked,
        }
    }

    fn owner(&self, principal: &Principal) -> Arc<LeaseOwner> {
        let mut owners = self.owners.lock();
        if let Some(owner) = owners.get(principal).and_then(Weak::upgrade) {
            return owner;
        }
        owners.retain(|_, owner| owner.strong_count() > 0);
        let owner = Arc::new(LeaseOwner {
            revoked: Mutex::default(),
            revocation_slots: Semaphore::new(REVOCATIONS_PER_PRINCIPAL),
        });
        owners.insert(principal.clone(), Arc::downgrade(&owner));
        owner
    }
}

impl PendingLease {
    /// Stores a lease that has `seconds` to live. Even if that fails, it can be revoked.
    pub(crate) async fn store(&self, handle: LeaseHandle, seconds: u64) -> anyhow::Result<()> {
        let lease = Lease {
            id: self.id,
            principal: self.principal.clone(),
            labels: self.labels.clone(),
            credential: self.credential.clone(),
            handle,
            expires_at: unix_seconds(Timestamp::now()).saturating_add(seconds),
            revoking: false,
        };
        let stored = self.supervisor.save(&lease).await;
        let remaining = Duration::from_secs(seconds);
        self.supervisor.spawn(lease, remaining, Arc::clone(&self.owner), self.revoked.clone());
        stored
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.is_cancelled()
    }

    pub(crate) fn mark_delivered(self) {
        self.revoke_on_drop.disarm();
    }
}

fn unix_seconds(time: Timestamp) -> u64 {
    u64::try_from(time.as_second()).unwrap_or_default()
}
