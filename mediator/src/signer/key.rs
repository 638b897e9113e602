//! A public key, as it is published and as a token's header names it.

use std::str::FromStr;

use anyhow::{Context, bail};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde_json::{Value, json};

/// A type of transit key that can sign tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyType {
    pub(crate) name: &'static str,
    pub(crate) algorithm: Algorithm,
}

const KEY_TYPES: [KeyType; 5] = [
    KeyType { name: "ecdsa-p256", algorithm: Algorithm::ES256 },
    KeyType { name: "ed25519", algorithm: Algorithm::EdDSA },
    KeyType { name: "rsa-2048", algorithm: Algorithm::RS256 },
    KeyType { name: "rsa-3072", algorithm: Algorithm::RS256 },
    KeyType { name: "rsa-4096", algorithm: Algorithm::RS256 },
];

impl Default for KeyType {
    fn default() -> Self {
        KEY_TYPES[0]
    }
}

impl FromStr for KeyType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        KEY_TYPES.into_iter().find(|known| known.name == name).ok_or_else(|| {
            let known = KEY_TYPES.map(|known| known.name).join(", ");
            format!("a key of type {name:?} cannot sign tokens; use one of {known}")
        })
    }
}

pub(crate) struct PublicKey {
    pub(crate) algorithm: Algorithm,
    /// The RFC 7638 thumbprint, so that it is the same at every mediator and differs for every key.
    pub(crate) kid: String,
    pub(crate) jwk: Jwk,
    verifier: DecodingKey,
    encoded_header: String,
}

impl PublicKey {
    /// Transit gives an Ed25519 key as bare base64, and the others as PEM.
    pub(super) fn from_transit(algorithm: Algorithm, text: &str) -> anyhow::Result<Self> {
        let key = match algorithm {
            Algorithm::EdDSA => DecodingKey::from_ed_der(&STANDARD.decode(text)?),
            Algorithm::ES256 => DecodingKey::from_ec_pem(text.as_bytes())?,
            Algorithm::RS256 => DecodingKey::from_rsa_pem(text.as_bytes())?,
            other => bail!("{other:?} is not an algorithm of ours"),
        };
        Self::new(algorithm, key)
    }

    pub(super) fn new(algorithm: Algorithm, verifier: DecodingKey) -> anyhow::Result<Self> {
        let mut jwk = Jwk::from_decoding_key(&verifier, Some(algorithm)).context("bad key")?;
        let kid = jwk.thumbprint(ThumbprintHash::SHA256)?;
        jwk.common.key_id = Some(kid.clone());
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);
        let header = json!({ "alg": algorithm, "typ": "at+jwt", "kid": kid });
        let encoded_header = URL_SAFE_NO_PAD.encode(header.to_string());
        Ok(Self { algorithm, kid, jwk, verifier, encoded_header })
    }

    /// The first two parts of a token, which is what gets signed.
    pub(super) fn signing_input(&self, claims: &[u8]) -> String {
        format!("{}.{}", self.encoded_header, URL_SAFE_NO_PAD.encode(claims))
    }

    /// The claims of a token that this key signed. Its header must be the one that we write, byte
    /// for byte, which settles `alg`, `typ` and `kid` before anything is parsed.
    pub(super) fn verified_claims(&self, token: &str) -> Option<Value> {
        let (input, signature) = token.rsplit_once('.')?;
        let (header, claims) = input.split_once('.')?;
        if header != self.encoded_header || !self.verifies(input, signature) {
            return None;
        }
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
    }

    pub(super) fn verifies(&self, input: &str, signature: &str) -> bool {
        jsonwebtoken::crypto::verify(signature, input.as_bytes(), &self.verifier, self.algorithm)
            .unwrap_or(false)
    }
}
