//! Signing by Vault's transit engine, so that the private key never leaves Vault.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jsonwebtoken::Algorithm;
use portcullis_config::SigningKey;
use serde_json::{Value, json};

use super::ring::{Ring, Version};
use super::{PublicKey, Unavailable};
use crate::vault::{Vault, VaultError};

/// How often the key is read. It must be shorter than [`super::ring::LEAD`].
const POLL: Duration = Duration::from_secs(1);

/// Signed to learn whether signing works. It is not JSON, so the result is no token.
const PROBE: &[u8] = b"readiness";

pub(crate) struct Transit {
    vault: Arc<Vault>,
    key: SigningKey,
    longest_ttl: Duration,
    /// Kept while Vault is away.
    ring: ArcSwapOption<Ring>,
    /// So that a slow read cannot put an older ring over a newer one.
    reading: tokio::sync::Mutex<()>,
    state: parking_lot::Mutex<Result<(), Unavailable>>,
}

impl Transit {
    pub(super) fn new(vault: Arc<Vault>, key: SigningKey, longest_ttl: Duration) -> Self {
        let state = Err(Unavailable("Vault has not been asked yet".to_owned())).into();
        Self { vault, key, longest_ttl, ring: ArcSwapOption::empty(), reading: ().into(), state }
    }

    pub(super) async fn sign_all(
        self: Arc<Self>,
        claims: Vec<Vec<u8>>,
    ) -> Result<Vec<String>, Unavailable> {
        // The state first: it is ready only once there is a ring.
        let state = self.ready();
        let Some(ring) = self.ring.load_full() else { return state.map(|()| Vec::new()) };
        let mut signed = self.sign_with(&ring.signer, &claims).await;
        // The version may have been retired, or the key made anew, since it was last read.
        if let Err(VaultError::Status { status: 400 | 500, .. } | VaultError::Unusable(_)) = signed
            && let Ok(fresh) = self.read_key().await
            && !fresh.signs_with(&ring.signer)
        {
            signed = self.sign_with(&fresh.signer, &claims).await;
        }
        signed.map_err(Unavailable::from).inspect_err(|why| self.report(Err(why.clone())))
    }

    async fn sign_with(
        &self,
        version: &Version,
        claims: &[Vec<u8>],
    ) -> Result<Vec<String>, VaultError> {
        let inputs: Vec<_> =
            claims.iter().map(|claims| version.key.signing_input(claims)).collect();
        let batch: Value =
            inputs.iter().map(|input| json!({ "input": STANDARD.encode(input) })).collect();
        // Unpinned, a rotation would sign with another key than the header names.
        let mut request = json!({ "key_version": version.number, "marshaling_algorithm": "jws" });
        request["batch_input"] = batch;
        if version.key.algorithm == Algorithm::RS256 {
            request["signature_algorithm"] = json!("pkcs1v15");
        }
        let answer = self.vault.call(&self.key.path("sign"), Some(&request)).await?;

        let prefix = format!("vault:v{}:", version.number);
        let tokens = inputs.iter().enumerate().map(|(index, input)| {
            let result = &answer["data"]["batch_results"][index];
            match result["signature"].as_str().and_then(|text| text.strip_prefix(&prefix)) {
                // A key made anew has the same version numbers. One check covers the whole batch.
                Some(signature) if index == 0 && !version.key.verifies(input, signature) => {
                    Err("it signed with another key than the published one")
                }
                Some(signature) => Ok(format!("{input}.{signature}")),
                None => Err(result["error"].as_str().unwrap_or("a signature is missing")),
            }
        });
        tokens.collect::<Result<_, _>>().map_err(|why| VaultError::Unusable(why.to_owned()))
    }

    async fn read_key(&self) -> Result<Arc<Ring>, VaultError> {
        let _reading = self.reading.lock().await;
        let answer = self.vault.call(&self.key.path("keys"), None).await?;
        let old = self.ring.load_full();
        let ring = Ring::next(old.as_deref(), &answer["data"], self.longest_ttl, Instant::now())
            .map_err(|error| VaultError::Unusable(format!("{}: {error:#}", self.key)))?;
        if !old.is_some_and(|old| old.signs_with(&ring.signer)) {
            let Version { number, key, .. } = &ring.signer;
            let name = &self.key;
            let algorithm = key.algorithm;
            tracing::info!("mediator signs with Vault's {name}, version {number} ({algorithm:?})");
        }
        let ring = Arc::new(ring);
        self.ring.store(Some(Arc::clone(&ring)));
        Ok(ring)
    }

    /// Notices a rotation, an outage and its end. Never returns.
    pub(super) async fn follow(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL).await;
            self.check().await;
        }
    }

    pub(super) async fn check(&self) {
        match self.read_key().await {
            Err(error) => self.report(Err(error.into())),
            // Being able to read the key does not show that we may sign with it.
            Ok(ring) if self.ready().is_err() => {
                let signed = self.sign_with(&ring.signer, &[PROBE.to_vec()]).await;
                self.report(signed.map(drop).map_err(Unavailable::from));
            }
            Ok(_) => {}
        }
    }

    fn report(&self, new: Result<(), Unavailable>) {
        let old = std::mem::replace(&mut *self.state.lock(), new.clone());
        match new {
            _ if old == new => {}
            Ok(()) => tracing::info!("Vault is ready to sign"),
            Err(why) => tracing::warn!("tokens are refused until this is mended: {}", why.0),
        }
    }

    pub(super) fn ready(&self) -> Result<(), Unavailable> {
        self.state.lock().clone()
    }

    pub(super) fn published(&self) -> Vec<Arc<PublicKey>> {
        let ring = self.ring.load();
        ring.iter().flat_map(|ring| &ring.published).map(|version| version.key.clone()).collect()
    }
}
