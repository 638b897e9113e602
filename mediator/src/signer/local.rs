//! The key that signs when there is no `[vault]`: ES256, made on first use and kept in a file.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, DecodingKey};
use portcullis_files::write_atomically;
use serde::{Deserialize, Serialize};

use super::{PublicKey, SignError};

/// The version of the stored format.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// A P-256 private key, in base64.
    #[serde(default)]
    pkcs8: String,
}

pub(crate) struct LocalKey {
    pair: EcdsaKeyPair,
    pub(super) public: Arc<PublicKey>,
}

impl LocalKey {
    /// A file that is there but unusable is an error: a new key would break every API that pins this one.
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        if fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            create(path)
                .with_context(|| format!("cannot store a signing key in {}", path.display()))?;
        }
        Self::read(path).with_context(|| format!("cannot use the signing key {}", path.display()))
    }

    fn read(path: &Path) -> anyhow::Result<Self> {
        let corrupt = || anyhow!("it is corrupt; restore it, or delete it to get a new key");
        let stored: Stored = serde_json::from_slice(&fs::read(path)?).map_err(|_| corrupt())?;
        ensure!(
            stored.version == VERSION,
            "it has format {}, and this release reads format {VERSION}",
            stored.version
        );
        let pkcs8 = STANDARD.decode(stored.pkcs8).map_err(|_| corrupt())?;
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &pkcs8)
            .map_err(|_| corrupt())?;
        if fs::metadata(path)?.permissions().mode() & 0o077 != 0 {
            tracing::warn!("others have access to {}; give it mode 600", path.display());
        }
        let verifier = DecodingKey::from_ec_der(pair.public_key().as_ref());
        Ok(Self { pair, public: Arc::new(PublicKey::new(Algorithm::ES256, verifier)?) })
    }

    pub(super) fn sign(&self, claims: &[u8]) -> Result<String, SignError> {
        let input = self.public.signing_input(claims);
        let signature = (self.pair.sign(&SystemRandom::new(), input.as_bytes()))
            .map_err(|_| SignError("the local key failed to sign".to_owned()))?;
        Ok(format!("{input}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn create(path: &Path) -> anyhow::Result<()> {
    if let Some(folder) = path.parent() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let pkcs8 = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)?.to_pkcs8v1()?;
    let stored = Stored { version: VERSION, pkcs8: STANDARD.encode(pkcs8.as_ref()) };
    Ok(write_atomically(path, &serde_json::to_vec(&stored)?, 0o600)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_is_private_and_survives_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("mediator/key.json");
        let token = LocalKey::open(&path).unwrap().sign(b"{}").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        let (input, signature) = token.rsplit_once('.').unwrap();
        assert!(LocalKey::open(&path).unwrap().public.verifies(input, signature));
    }

    #[test]
    fn unusable_key_is_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key.json");
        for (text, cause) in [
            ("", "corrupt"),
            (r#"{"version":1,"pkcs8":"AAAA"}"#, "corrupt"),
            (r#"{"version":2}"#, "format 2"),
        ] {
            fs::write(&path, text).unwrap();
            let error = format!("{:#}", LocalKey::open(&path).err().unwrap());
            assert!(error.contains(cause) && error.contains("key.json"), "{error}");
            assert_eq!(fs::read_to_string(&path).unwrap(), text);
        }
    }
}
