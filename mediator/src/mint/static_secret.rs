//! `kv` and `file`: a secret that is read anew each time, and that only the proxy ever gets.

use anyhow::{Context, ensure};
use portcullis_api::Token;
use portcullis_config::{FileCredential, KvCredential};
use portcullis_files::read_secret;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use uuid::Uuid;

use super::Minted;
use crate::decide::MintPermit;
use crate::error::TokenError;
use crate::vault::Vault;

/// Blanking a shorter one from a response would also blank ordinary words.
const MIN_LENGTH: usize = 8;
const MAX_LENGTH: usize = 8192;

pub(super) async fn kv(vault: Option<&Vault>, kv: &KvCredential) -> anyhow::Result<SecretString> {
    let vault = vault.context("the mediator was started with no [vault]")?;
    let path = kv.api_path();
    let field = &kv.field;
    let mut answer = vault.call(&path, None).await?;
    let fields = answer.pointer_mut(if kv.is_versioned() { "/data/data" } else { "/data" });
    match fields.and_then(|fields| fields.get_mut(field)).map(Value::take) {
        Some(Value::String(secret)) => Ok(secret.into()),
        _ => anyhow::bail!("{path} has no text in the field {field:?}"),
    }
}

pub(super) async fn file(file: &FileCredential) -> anyhow::Result<SecretString> {
    let path = file.path.clone();
    let read = tokio::task::spawn_blocking(move || read_secret(&path)).await?;
    read.with_context(|| format!("cannot read {}", file.path.display()))
}

pub(super) fn minted(
    permit: &MintPermit<'_>,
    read: anyhow::Result<SecretString>,
) -> Result<Minted, TokenError> {
    let secret = read.and_then(validate);
    let secret = secret.map_err(|error| TokenError::Unavailable { cause: format!("{error:#}") })?;
    let token = Token {
        access_token: Some(secret),
        token_type: "N_A".to_owned(),
        expires_in: permit.ttl,
        scope: String::new(),
        data: Default::default(),
    };
    Ok(Minted { id: Uuid::now_v7(), token, remote_name: None, lease: None })
}

/// An origin would trim a header's value, and then echo what the proxy does not look for.
fn validate(secret: SecretString) -> anyhow::Result<SecretString> {
    let text = secret.expose_secret().trim();
    ensure!(
        (MIN_LENGTH..=MAX_LENGTH).contains(&text.len())
            && text.bytes().all(|byte| matches!(byte, b' '..=b'~')),
        "the secret is not one line of {MIN_LENGTH} to {MAX_LENGTH} ASCII characters"
    );
    Ok(text.into())
}
