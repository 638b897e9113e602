//! Leases: what Vault has lent to whom, remembered until it is revoked or has surely expired.

mod supervisor;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use portcullis_api::Principal;
use portcullis_service::Context;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use uuid::Uuid;

pub(crate) use self::supervisor::Handle;
use self::supervisor::{Keeper, Lease};
use crate::decide::Permit;
use crate::vault::Vault;

/// How many mints one principal has at Vault at a time, and apart from those how many revocations.
pub(crate) const CALLS_EACH: u32 = 4;

#[derive(Clone)]
pub(crate) struct Leases {
    keeper: Arc<Keeper>,
    accounts: Arc<Mutex<HashMap<Principal, Weak<Account>>>>,
}

/// Lasts while its principal has a lease, or a mint under way.
struct Account {
    /// Cancelled and replaced by each `revoke_all`, which so reaches all that began before it.
    revoked: Mutex<CancellationToken>,
    mints: Arc<Semaphore>,
    revocations: Semaphore,
}

/// One mint, from before its first call to Vault. Dropped undelivered, it revokes what it holds.
pub(crate) struct Loan {
    pub(crate) id: Uuid,
    principal: Principal,
    labels: BTreeMap<String, String>,
    credential: String,
    keeper: Arc<Keeper>,
    account: Arc<Account>,
    revoked: CancellationToken,
    undelivered: DropGuard,
}

impl Leases {
    /// Takes up the stored leases, and the revocations that were still owed.
    pub(crate) fn open(context: &Context, vault: Option<Arc<Vault>>) -> anyhow::Result<Self> {
        let keeper = Arc::new(Keeper::open(context, vault)?);
        let leases = Self { keeper, accounts: Arc::default() };
        for lease in leases.keeper.load()? {
            let account = leases.account(&lease.principal);
            let revoked = account.revoked.lock().child_token();
            tokio::spawn(Arc::clone(&leases.keeper).keep(lease, account, revoked));
        }
        Ok(leases)
    }

    /// Returns at once. It also takes back whatever is being minted for the principal right now.
    pub(crate) fn revoke_all(&self, principal: &Principal) {
        let account = self.accounts.lock().get(principal).and_then(Weak::upgrade);
        if let Some(account) = account {
            std::mem::take(&mut *account.revoked.lock()).cancel();
        }
    }

    /// Those who have a lease, or a mint under way.
    pub(crate) fn owners(&self) -> Vec<Principal> {
        let accounts = self.accounts.lock();
        let open = accounts.iter().filter(|(_, account)| account.strong_count() > 0);
        open.map(|(principal, _)| principal.clone()).collect()
    }

    pub(crate) fn begin(&self, permit: &Permit<'_>) -> Loan {
        let account = self.account(&permit.caller.principal);
        let revoked = account.revoked.lock().child_token();
        Loan {
            id: Uuid::new_v4(),
            principal: permit.caller.principal.clone(),
            labels: BTreeMap::clone(&permit.caller.labels),
            credential: permit.name.to_owned(),
            keeper: Arc::clone(&self.keeper),
            account,
            undelivered: revoked.clone().drop_guard(),
            revoked,
        }
    }

    fn account(&self, principal: &Principal) -> Arc<Account> {
        let mut accounts = self.accounts.lock();
        if let Some(account) = accounts.get(principal).and_then(Weak::upgrade) {
            return account;
        }
        accounts.retain(|_, account| account.strong_count() > 0);
        let account = Arc::new(Account {
            revoked: Mutex::default(),
            mints: Arc::new(Semaphore::new(CALLS_EACH as usize)),
            revocations: Semaphore::new(CALLS_EACH as usize),
        });
        accounts.insert(principal.clone(), Arc::downgrade(&account));
        account
    }
}

impl Loan {
    /// The principal's own share of the calls to Vault.
    pub(crate) fn turns(&self) -> Arc<Semaphore> {
        Arc::clone(&self.account.mints)
    }

    /// Stores a lease that has `seconds` to live. Even if that fails, it can be revoked.
    pub(crate) async fn hold(&self, handle: Handle, seconds: u64) -> anyhow::Result<()> {
        let lease = Lease {
            id: self.id,
            principal: self.principal.clone(),
            labels: self.labels.clone(),
            credential: self.credential.clone(),
            handle,
            expires_at: supervisor::now().saturating_add(seconds),
            revoking: false,
        };
        let stored = self.keeper.put(&lease).await;
        let account = Arc::clone(&self.account);
        let revoked = self.revoked.clone();
        tokio::spawn(Arc::clone(&self.keeper).keep(lease, account, revoked));
        stored
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.revoked.is_cancelled()
    }

    pub(crate) fn delivered(self) {
        self.undelivered.disarm();
    }
}
