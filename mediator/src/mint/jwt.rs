//! `jwt`: an access token, signed by Vault or by the local key.

use std::sync::Arc;

use jiff::Timestamp;
use portcullis_api::Token;
use portcullis_config::JwtCredential;
use serde_json::json;
use uuid::Uuid;

use super::Minted;
use crate::decide::MintPermit;
use crate::error::TokenError;
use crate::signer::Signer;

pub(super) struct JwtMinter {
    pub(super) issuer: String,
    pub(super) signer: Arc<Signer>,
}

impl JwtMinter {
    /// An access token as in RFC 9068.
    pub(super) async fn mint(
        &self,
        permit: &MintPermit<'_>,
        jwt: &JwtCredential,
    ) -> Result<Minted, TokenError> {
        // First, so that a token does not age while it waits.
        let share = permit.caller.vault_share().signature().await?;
        // Version 7 holds the time to the millisecond, which introspection needs.
        let since = permit.caller.since;
        let seconds = since.as_second().unsigned_abs();
        let nanoseconds = since.subsec_nanosecond().unsigned_abs();
        let id = Uuid::new_v7(uuid::Timestamp::from_unix(uuid::NoContext, seconds, nanoseconds));
        let subject = permit.caller.principal.to_string();
        // Rounded down, so that the token never outlives its ttl.
        let now = Timestamp::now().as_second();
        let mut claims = json!({
            "iss": self.issuer,
            "sub": subject,
            "aud": jwt.audience,
            "iat": now,
            "exp": now.saturating_add_unsigned(permit.ttl),
            "jti": id,
            "client_id": subject,
            "scope": permit.scope,
        });
        if let Some(binding) = &permit.binding {
            claims["htm"] = binding.method.as_str().into();
            claims["htu"] = binding.url.as_str().into();
        }
        for name in &jwt.claims {
            if let Some(value) = permit.caller.labels.get(name) {
                claims[name] = value.as_str().into();
            }
        }
        let signed = self.signer.sign(claims.to_string().into_bytes(), share).await;
        let token = Token {
            access_token: Some(
                signed.map_err(|why| TokenError::Unavailable { cause: why.0 })?.into(),
            ),
            token_type: "Bearer".to_owned(),
            expires_in: permit.ttl,
            scope: permit.scope.clone(),
            data: Default::default(),
        };
        Ok(Minted { id, token, remote_name: None, lease: None })
    }
}
