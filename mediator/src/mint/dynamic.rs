//! What the kinds that Vault makes have in common: taking turns, and distrusting the answer.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use portcullis_api::Token;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Minted;
use crate::decide::Permit;
use crate::error::Refusal;
use crate::leases::{CALLS_EACH, Leases, Loan};
use crate::vault::{PATIENCE, Vault};

/// Of all principals together. The queue is fair, and none has more than `CALLS_EACH` in it.
const MINTS: usize = 64;

/// How many seconds Vault's clock may be ahead of ours.
const SKEW: u64 = 2;

pub(super) struct Dynamic {
    vault: Option<Arc<Vault>>,
    leases: Leases,
    turns: Arc<Semaphore>,
}

/// What a kind has to work with.
pub(super) struct Order {
    pub(super) vault: Arc<Vault>,
    pub(super) loan: Loan,
    /// Seconds.
    pub(super) ttl: u64,
}

/// An answer of Vault's that has passed its kind's checks.
pub(super) struct Checked {
    pub(super) token_type: &'static str,
    pub(super) expires_in: u64,
    pub(super) data: Vec<(&'static str, String)>,
    /// What the server's own log will call it. No secret.
    pub(super) known_as: Option<String>,
}

/// One kind's calls to Vault, and its checks.
pub(super) trait Kind: Send + Sync + 'static {
    fn make(&self, order: &Order) -> impl Future<Output = anyhow::Result<Checked>> + Send;
}

impl Dynamic {
    pub(super) fn new(vault: Option<Arc<Vault>>, leases: Leases) -> Self {
        Self { vault, leases, turns: Arc::new(Semaphore::new(MINTS)) }
    }

    pub(super) async fn mint(
        &self,
        permit: &Permit<'_>,
        kind: impl Kind,
    ) -> Result<Minted, Refusal> {
        let vault = self.vault.clone().ok_or_else(|| unavailable("[vault] needs a restart"))?;
        let order = Order { vault, loan: self.leases.begin(permit), ttl: permit.ttl };
        let own = timeout(PATIENCE, order.loan.turns().acquire_owned()).await;
        let own = own.map_err(|_| Refusal::TooOften {
            name: "simultaneous requests to Vault",
            limit: NonZeroU32::new(CALLS_EACH).unwrap_or(NonZeroU32::MIN),
            wait: Duration::ZERO,
        })?;
        let shared = timeout(PATIENCE, Arc::clone(&self.turns).acquire_owned()).await;
        let shared = shared.map_err(|_| unavailable("too many requests are waiting for Vault"))?;

        // A task, so that Vault's answer is heard even if this request is dropped. The loan is
        // then dropped too, which revokes it.
        let task = tokio::spawn(async move {
            let _turns = (own, shared);
            kind.make(&order).await.map(|checked| (checked, order.loan))
        });
        let (checked, loan) = task.await.map_err(unavailable)?.map_err(unavailable)?;
        if loan.is_revoked() {
            return Err(unavailable(
                "the caller's credentials were revoked while this one was made",
            ));
        }
        let data = checked.data.into_iter().map(|(name, value)| (name.to_owned(), value.into()));
        let mut token = Token {
            access_token: None,
            token_type: checked.token_type.to_owned(),
            expires_in: checked.expires_in,
            scope: permit.scope.clone(),
            data: data.collect(),
        };
        token.access_token = token.data.get("token").cloned();
        Ok(Minted { id: loan.id, token, known_as: checked.known_as, loan: Some(loan) })
    }
}

impl Order {
    /// A lease's length, if it is within the ttl. To Vault, zero is forever.
    pub(super) fn within_ttl(&self, seconds: u64) -> anyhow::Result<u64> {
        let ttl = self.ttl;
        ensure!((1..=ttl).contains(&seconds), "Vault gave a life of {seconds} s, and not {ttl} s");
        Ok(seconds)
    }

    /// The seconds left to a certificate, if they are within the ttl.
    pub(super) fn ends_within_ttl(&self, end: u64) -> anyhow::Result<u64> {
        let left = end.saturating_sub(u64::try_from(Timestamp::now().as_second())?);
        let seconds = if left <= self.ttl.saturating_add(SKEW) { left.min(self.ttl) } else { left };
        self.within_ttl(seconds).context("check the role, and that Vault's clock agrees with ours")
    }
}

/// How long a lease lasts. One that does not say may last forever.
pub(super) fn lease_seconds(lease: &Value) -> u64 {
    lease["lease_duration"].as_u64().filter(|&seconds| seconds > 0).unwrap_or(u64::MAX)
}

pub(super) fn text(object: &Value, field: &str) -> anyhow::Result<String> {
    let text = object[field].as_str().filter(|text| !text.is_empty());
    Ok(text.with_context(|| format!("Vault's answer has no {field}"))?.to_owned())
}

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal::Unavailable { cause: format!("{cause:#}") }
}
