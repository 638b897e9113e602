//! Signing by Vault's transit engine, so that the private key never leaves Vault.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use jsonwebtoken::Algorithm;
use portcullis_config::SigningKey;
use serde_json::{Value, json};

use super::retention::Retention;
use super::ring::{KeyRing, KeyVersion};
use super::{PublicKey, SignError};
use crate::vault::{Vault, VaultError};

/// How often the key is read. It must be shorter than [`super::ring::PUBLISH_AHEAD`].
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Signed to learn whether signing works. It is not JSON, so the result is no token.
const PROBE: &[u8] = b"readiness";

pub(crate) struct Transit {
    vault: Arc<Vault>,
    key: SigningKey,
    pub(super) retention: Retention,
    /// Kept while Vault is down.
    ring: ArcSwapOption<KeyRing>,
    /// So that a slow read cannot put an older ring over a newer one.
    reading: tokio::sync::Mutex<()>,
    state: parking_lot::Mutex<Result<(), SignError>>,
}

impl Transit {
    pub(super) fn new(vault: Arc<Vault>, key: SigningKey, retention: Retention) -> Self {
        let state = Err(SignError("Vault has not been asked yet".to_owned())).into();
        Self { vault, key, retention, ring: ArcSwapOption::empty(), reading: ().into(), state }
    }

    pub(super) async fn sign_all(
        self: Arc<Self>,
        claims: Vec<Vec<u8>>,
    ) -> Result<Vec<String>, SignError> {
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
        signed.map_err(SignError::from).inspect_err(|why| self.report(Err(why.clone())))
    }

    async fn sign_with(
        &self,
        version: &KeyVersion,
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

    async fn read_key(&self) -> Result<Arc<KeyRing>, VaultError> {
        let _reading = self.reading.lock().await;
        let answer = self.vault.call(&self.key.path("keys"), None).await?;
        let old = self.ring.load_full();
        let retention = self.retention.period(Timestamp::now());
        let ring = KeyRing::next(old.as_deref(), &answer["data"], retention, Instant::now())
            .map_err(|error| VaultError::Unusable(format!("{}: {error:#}", self.key)))?;
        if !old.is_some_and(|old| old.signs_with(&ring.signer)) {
            let KeyVersion { number, key, .. } = &ring.signer;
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
            tokio::time::sleep(POLL_INTERVAL).await;
            self.check().await;
        }
    }

    pub(super) async fn check(&self) {
        match self.read_key().await {
            Err(error) => self.report(Err(error.into())),
            // Being able to read the key does not show that we may sign with it.
            Ok(ring) if self.ready().is_err() => {
                let signed = self.sign_with(&ring.signer, &[PROBE.to_vec()]).await;
                self.report(signed.map(drop).map_err(SignError::from));
            }
            Ok(_) => {}
        }
    }

    fn report(&self, new: Result<(), SignError>) {
        let old = std::mem::replace(&mut *self.state.lock(), new.clone());
        match new {
            _ if old == new => {}
            Ok(()) => tracing::info!("Vault is ready to sign"),
            Err(why) => tracing::warn!("tokens are refused until this is fixed: {}", why.0),
        }
    }

    pub(super) fn ready(&self) -> Result<(), SignError> {
        self.state.lock().clone()
    }

    pub(super) fn published(&self) -> Vec<Arc<PublicKey>> {
        let ring = self.ring.load();
        ring.iter().flat_map(|ring| &ring.published).map(|version| version.key.clone()).collect()
    }
}
