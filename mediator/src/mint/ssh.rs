//! `ssh`: a user certificate for the caller's key, with the config's principals.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use portcullis_config::{Name, SshCredential};
use serde_json::json;
use ssh_key::{Algorithm, Certificate, PublicKey};

use super::dynamic::{DynamicKind, MintRequest, VerifiedCredential, required_text};
use crate::error::TokenError;

pub(super) struct Ssh {
    config: SshCredential,
    key: PublicKey,
}

impl Ssh {
    pub(super) fn new(config: &SshCredential, public_key: &str) -> Result<Self, TokenError> {
        let is_usual = |key: &PublicKey| {
            use Algorithm::{Ecdsa, Ed25519, Rsa};
            matches!(key.algorithm(), Ed25519 | Ecdsa { .. } | Rsa { .. })
        };
        let Some(key) = PublicKey::from_openssh(public_key.trim()).ok().filter(is_usual) else {
            let why = "public_key is not the line in the .pub file of an Ed25519, ECDSA or RSA key";
            return Err(TokenError::Malformed(why.to_owned()));
        };
        // Without its comment, which is the caller's text.
        Ok(Self { config: config.clone(), key: key.key_data().clone().into() })
    }

    fn check(&self, certificate: &Certificate) -> anyhow::Result<()> {
        ensure!(certificate.cert_type().is_user(), "is a host's");
        ensure!(certificate.public_key() == self.key.key_data(), "has another key");
        let principals: BTreeSet<_> =
            certificate.valid_principals().iter().map(String::as_str).collect();
        let named = Name::all(&self.config.principals).into_iter().collect();
        ensure!(principals == named, "has other principals");
        let permitted = Name::all(&self.config.extensions);
        for extension in certificate.extensions().keys() {
            ensure!(permitted.contains(&extension.as_str()), "has the extension {extension}");
        }
        Ok(())
    }
}

impl DynamicKind for Ssh {
    async fn create(&self, mint: &MintRequest) -> anyhow::Result<VerifiedCredential> {
        let request = json!({
            "public_key": self.key.to_openssh()?,
            "cert_type": "user",
            "valid_principals": Name::all(&self.config.principals).join(","),
            "ttl": format!("{}s", mint.ttl),
        });
        let path = self.config.path.at("sign");
        let answer = mint.vault.call(&path, Some(&request)).await?;
        let signed = required_text(&answer["data"], "signed_key")?;
        let certificate =
            Certificate::from_openssh(&signed).context("cannot read the certificate")?;
        self.check(&certificate).with_context(|| format!("the certificate from {path}"))?;
        Ok(VerifiedCredential {
            token_type: "N_A",
            expires_in: mint.ends_within_ttl(certificate.valid_before())?,
            remote_name: Some(format!("serial {}", certificate.serial())),
            data: vec![("certificate", signed)],
        })
    }
}
