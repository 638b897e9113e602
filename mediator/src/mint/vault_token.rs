//! `vault-token`: a child token with the config's policies.

use anyhow::{Context, ensure};
use portcullis_config::{Name, VaultTokenCredential};
use serde_json::json;

use super::dynamic::{DynamicKind, MintRequest, VerifiedCredential, lease_seconds, required_text};
use crate::leases::LeaseHandle;

impl DynamicKind for VaultTokenCredential {
    async fn create(&self, mint: &MintRequest) -> anyhow::Result<VerifiedCredential> {
        let policies = Name::all(&self.policies);
        let ttl = format!("{}s", mint.ttl);
        // Vault takes the stricter of these and the role's. A batch token could not be revoked.
        let request = json!({
            "policies": policies,
            "no_default_policy": true,
            "ttl": ttl,
            "explicit_max_ttl": ttl,
            "renewable": false,
            "type": "service",
        });
        let path = format!("auth/token/create/{}", self.role.as_str());
        let answer = mint.vault.call(&path, Some(&request)).await?;
        let auth = &answer["auth"];
        let accessor =
            required_text(auth, "accessor").context("a batch token cannot be revoked")?;
        mint.lease.store(LeaseHandle::Accessor(accessor), lease_seconds(auth)).await?;

        let expires_in = mint.within_ttl(lease_seconds(auth))?;
        ensure!(auth["renewable"] == false, "{path} gave a token that can be renewed");
        // These include what the token has by way of the mediator's identity.
        for policy in auth["policies"].as_array().context("Vault's answer has no policies")? {
            let is_named = policies.iter().any(|named| policy == named);
            ensure!(is_named, "{path} gave a token with the further policy {policy}");
        }
        let data = vec![("token", required_text(auth, "client_token")?)];
        Ok(VerifiedCredential { token_type: "Bearer", expires_in, data, remote_name: None })
    }
}
