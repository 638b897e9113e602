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

use self::dynamic::Dynamic;
use self::pki::Pki;
use self::ssh::Ssh;
use crate::decide::Permit;
use crate::error::Refusal;
use crate::leases::{Leases, Loan};
use crate::signer::Signer;
use crate::vault::Vault;

pub(crate) struct Minter {
    issuer: String,
    signer: Arc<Signer>,
    vault: Option<Arc<Vault>>,
    dynamic: Dynamic,
}

/// A credential that may not leave before it is recorded. Dropped, its lease is revoked.
pub(crate) struct Minted {
    pub(crate) id: Uuid,
    pub(crate) token: Token,
    /// What the log of the server that accepts it will call it.
    pub(crate) known_as: Option<String>,
    loan: Option<Loan>,
}

impl Minter {
    pub(crate) fn new(
        issuer: String,
        signer: Arc<Signer>,
        vault: Option<Arc<Vault>>,
        leases: Leases,
    ) -> Self {
        Self { issuer, signer, vault: vault.clone(), dynamic: Dynamic::new(vault, leases) }
    }

    pub(crate) async fn mint(&self, permit: &Permit<'_>) -> Result<Minted, Refusal> {
        let dynamic = &self.dynamic;
        match permit.credential {
            Credential::Jwt(jwt) => self.jwt(permit, jwt).await,
            Credential::VaultToken(token) => dynamic.mint(permit, token.clone()).await,
            Credential::Database(database) => dynamic.mint(permit, database.clone()).await,
            Credential::Pki(pki) => dynamic.mint(permit, Pki::new(pki, &permit.key)?).await,
            Credential::Kv(kv) => {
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
        if let Some(loan) = self.loan {
            loan.delivered();
        }
        self.token
    }
}
