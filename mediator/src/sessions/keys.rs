//! The keys that a session's creator supplies for presets. They are in memory only, so after a restart
//! the creator has to send them again.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context as _;
use portcullis_api::session::Keys;
use portcullis_config::Credential;
use portcullis_events::Event;
use portcullis_policies::PinnedPreset;
use secrecy::SecretString;
use tokio::sync::watch;

use super::SessionError;

/// How long a request that comes just after a restart waits for its key.
const KEY_TIMEOUT: Duration = Duration::from_secs(3);

/// By the name of the credential that each stands for.
#[derive(Default)]
pub(crate) struct SessionKeys(BTreeMap<String, SessionKey>);

pub(crate) struct SessionKey {
    pub(crate) credential: Credential,
    secret: watch::Sender<Option<SecretString>>,
}

impl SessionKeys {
    /// With no secrets yet. A name that no preset injects is skipped.
    pub(super) fn named(names: &[String]) -> Self {
        let mut keys = BTreeMap::new();
        for name in names {
            if let Some(preset) = PinnedPreset::of(name)
                && preset.credential == name
            {
                let credential = Credential::of_preset(&preset);
                keys.insert(
                    name.clone(),
                    SessionKey { credential, secret: watch::Sender::new(None) },
                );
            }
        }
        Self(keys)
    }

    pub(super) fn supply(&self, keys: Keys) -> Result<(), SessionError> {
        for (name, secret) in keys.0 {
            let key = self.0.get(&name).ok_or_else(|| {
                SessionError::Invalid(format!(
                    "this session takes no key named '{}'; name a preset's credential, at its creation",
                    Event::untrusted(&name)
                ))
            })?;
            key.secret.send_replace(Some(secret));
        }
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<(&String, &SessionKey)> {
        self.0.get_key_value(name)
    }
}

impl SessionKey {
    pub(crate) async fn secret(&self) -> anyhow::Result<SecretString> {
        let mut secret = self.secret.subscribe();
        let _ = tokio::time::timeout(KEY_TIMEOUT, secret.wait_for(Option::is_some)).await;
        let secret = secret.borrow().clone();
        secret.context("the session's key has not been sent again since the mediator started")
    }
}
