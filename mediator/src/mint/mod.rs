//! Mint: the credential that a permit describes, with a file for each kind.

mod database;
mod dynamic;
mod jwt;
mod pki;
mod ssh;
mod static_secret;
mod vault_token;

use std::sync::Arc;

use portcullis_api::Token;
use portcullis_config::Credential;
use uuid::Uuid;

use self::dynamic::DynamicMinter;
use self::jwt::JwtMinter;
use self::pki::Pki;
use self::ssh::Ssh;
use crate::decide::MintPermit;
use crate::error::TokenError;
use crate::leases::{Leases, PendingLease};
use crate::signer::Signer;
use crate::vault::Vault;

pub(crate) struct Minter {
    jwt: JwtMinter,
    vault: Option<Arc<Vault>>,
    dynamic: DynamicMinter,
}

/// A credential that may not leave before it is recorded. Dropped, its lease is revoked.
pub(crate) struct Minted {
    pub(crate) id: Uuid,
    pub(crate) token: Token,
    /// What the log of the server that accepts it will call it.
    pub(crate) remote_name: Option<String>,
    lease: Option<PendingLease>,
}

impl Minter {
    pub(crate) fn new(
        issuer: String,
        signer: Arc<Signer>,
        vault: Option<Arc<Vault>>,
        leases: Leases,
    ) -> Self {
        Self {
            jwt: JwtMinter { issuer, signer },
            vault: vault.clone(),
            dynamic: DynamicMinter::new(vault, leases),
        }
    }

    pub(crate) async fn mint(&self, permit: &MintPermit<'_>) -> Result<Minted, TokenError> {
        let kind = permit.credential.kind();
        tracing::debug!(credential = permit.name, kind, ttl = permit.ttl, "minting");
        let dynamic = &self.dynamic;
        match permit.credential {
            Credential::Jwt(jwt) => self.jwt.mint(permit, jwt).await,
            Credential::VaultToken(token) => dynamic.mint(permit, token.clone()).await,
            Credential::Database(database) => dynamic.mint(permit, database.clone()).await,
            Credential::Pki(pki) => dynamic.mint(permit, Pki::new(pki, &permit.key)?).await,
            Credential::Kv(kv) => {
                let _slots = dynamic.wait_for_turn(permit.caller).await?;
                static_secret::minted(permit, static_secret::kv(self.vault.as_deref(), kv).await)
            }
            Credential::File(file) => match permit.caller.own_key(permit.name) {
                Some((_, key)) => static_secret::minted(permit, key.secret().await),
                None => static_secret::minted(permit, static_secret::file(file).await),
            },
            Credential::Ssh(ssh) => dynamic.mint(permit, Ssh::new(ssh, &permit.key)?).await,
        }
    }
}

impl Minted {
    pub(crate) fn deliver(self) -> Token {
        if let Some(lease) = self.lease {
            lease.mark_delivered();
        }
        self.token
    }
}
