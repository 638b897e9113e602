//! A credential for the proxy to set on one caller's requests to one host.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use portcullis_api::link::{Inject, Injected};
use portcullis_service::http::Response;
use secrecy::{ExposeSecret, SecretString};

use crate::caller::Caller;
use crate::decide::decide_injection;
use crate::error::Refusal;
use crate::routes::{Mediator, json};

/// Seconds. The mediator keeps no copy, and the proxy sweeps each second, so 30 is never reached.
const REUSE_LASTING: u64 = 25;

impl Mediator {
    pub(super) async fn inject(&self, asked: &Inject) -> Response {
        let Some(via) = self.callers.connect(asked.peer, asked.principal.clone()) else {
            let limit = self.callers.limits().connections_per_caller;
            return Refusal::TooManyConnections { limit }.response();
        };
        let caller = self.identify(&via);
        match self.lend(&caller, asked).await {
            Ok(injected) => json(StatusCode::OK, &injected),
            // No strike: the two services may read a changed policy a moment apart.
            Err(refusal) => {
                if caller.take_denial().is_ok() {
                    self.recorder.not_injected(&caller, asked, &refusal);
                }
                refusal.response()
            }
        }
    }

    async fn lend(&self, caller: &Caller, asked: &Inject) -> Result<Injected, Refusal> {
        caller.standing?;
        let permit = decide_injection(caller, asked)?;
        let placement = permit.credential.placement().ok_or(Refusal::NotInjected)?;
        caller.take_injection()?;
        let minted = self.minter.mint(&permit).await?;
        self.sessions.recheck(&caller.principal, caller.since)?;
        let token = self.recorder.issued(&permit, minted)?;
        let secret = token.access_token.ok_or(Refusal::NotInjected)?;
        let encoded = placement.username.map(|user| {
            let pair = SecretString::from([user, ":", secret.expose_secret()].concat());
            SecretString::from(STANDARD.encode(pair.expose_secret()))
        });
        let sent = encoded.unwrap_or_else(|| secret.clone());
        Ok(Injected {
            header: placement.header.to_owned(),
            format: placement.format().to_owned(),
            remove: placement.remove.to_vec(),
            reuse: match &permit.binding {
                Some(_) => 0,
                None if permit.credential.is_lasting() => REUSE_LASTING,
                None => permit.ttl / 3,
            },
            sent,
            secret,
        })
    }
}
