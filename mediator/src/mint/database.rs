//! `database`: a PostgreSQL user.

use anyhow::{anyhow, ensure};
use portcullis_config::DatabaseCredential;
use serde_json::json;

use super::dynamic::{Checked, Kind, Order, lease_seconds, text};
use crate::leases::Handle;

impl Kind for DatabaseCredential {
    async fn make(&self, order: &Order) -> anyhow::Result<Checked> {
        let path = self.path.at("roles");
        let role = order.vault.call(&path, None).await?;
        ensure!(
            role["data"]["revocation_statements"].as_array().is_some_and(|sql| !sql.is_empty()),
            "{path} has no revocation_statements, and Vault's own leave connections open"
        );

        let answer = order.vault.call(&self.path.at("creds"), None).await?;
        let lease_id = text(&answer, "lease_id")?;
        let given = lease_seconds(&answer);
        let shortened = match given <= order.ttl {
            true => Ok(given),
            false => shorten(order, &lease_id).await,
        };
        order.loan.hold(Handle::LeaseId(lease_id), *shortened.as_ref().unwrap_or(&given)).await?;

        let expires_in = order.within_ttl(shortened?)?;
        let username = text(&answer["data"], "username")?;
        let known_as = Some(format!("user {username}"));
        let data = vec![("username", username), ("password", text(&answer["data"], "password")?)];
        Ok(Checked { token_type: "N_A", expires_in, data, known_as })
    }
}

/// Vault takes no ttl for a new user, but a renewal sets one, even a shorter one.
async fn shorten(order: &Order, lease_id: &str) -> anyhow::Result<u64> {
    let request = json!({ "lease_id": lease_id, "increment": order.ttl });
    match order.vault.call("sys/leases/renew", Some(&request)).await {
        Ok(renewed) => Ok(lease_seconds(&renewed)),
        Err(error) => {
            Err(anyhow!("cannot shorten the lease: {}", error.to_string().replace(lease_id, "it")))
        }
    }
}
