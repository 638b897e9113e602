//! What Vault knows a lease by, and the call that revokes it.

use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::vault::Vault;

/// It can also extend a lease, so no sandbox and no log ever sees it. A stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LeaseHandle {
    LeaseId(String),
    Accessor(String),
}

impl LeaseHandle {
    /// One attempt. Its error does not hold the handle.
    pub(crate) async fn revoke(self, vault: Option<Arc<Vault>>) -> anyhow::Result<()> {
        let vault = vault.context("the config has no [vault]")?;
        let (path, field, id) = match &self {
            Self::LeaseId(id) => ("sys/leases/revoke", "lease_id", id),
            Self::Accessor(id) => ("auth/token/revoke-accessor", "accessor", id),
        };
        let Err(error) = vault.call(path, Some(&json!({ field: id }))).await else { return Ok(()) };
        let message = error.to_string();
        // It has expired meanwhile.
        if message.contains("invalid accessor") {
            return Ok(());
        }
        Err(anyhow!(message.replace(id, "the lease")))
    }
}
