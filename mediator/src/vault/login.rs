//! Getting a token, and knowing when to renew or replace it.

use std::path::Path;
use std::time::Duration;

use portcullis_config::{AppRole, Kubernetes, VaultLogin};
use portcullis_files::read_secret;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;
use vaultrs::api::AuthInfo;

use super::{Client, VaultError};

/// Five refused logins lock a role out, and Vault forgets its count after 15 quiet minutes.
const APPROLE_BACKOFF: Duration = Duration::from_secs(16 * 60);

/// Kubernetes logins have no lockout. This only spares Vault and the cluster one for each request.
const KUBERNETES_BACKOFF: Duration = Duration::from_secs(5);

/// Keeps a lease of any length within what an `Instant` can hold.
const MAX_WAIT: Duration = Duration::from_secs(12 * 3600);

pub(super) struct Login {
    anonymous: Client,
    method: VaultLogin,
    next: NextStep,
    backoff: Option<Backoff>,
}

/// What the token in use needs next.
enum NextStep {
    /// `full` is the lease that it began with, or zero where we never saw that.
    Renew {
        at: Instant,
        full: u64,
    },
    Replace {
        at: Instant,
    },
    Nothing,
}

/// Secrets that Vault has rejected, and that are not tried again for a while.
struct Backoff {
    secrets: Vec<SecretString>,
    until: Instant,
    error: VaultError,
}

impl Login {
    pub(super) fn new(anonymous: Client, method: VaultLogin) -> Self {
        Self { anonymous, method, next: NextStep::Nothing, backoff: None }
    }

    /// A client with another token than `old` has.
    pub(super) async fn log_in(&mut self, old: Option<&Client>) -> Result<Client, VaultError> {
        match self.method.clone() {
            VaultLogin::TokenFile(path) => self.by_token_file(&path, old),
            VaultLogin::AppRole(role) => self.by_approle(&role).await,
            VaultLogin::Kubernetes(login) => self.by_kubernetes(&login).await,
        }
    }

    fn by_token_file(&mut self, path: &Path, old: Option<&Client>) -> Result<Client, VaultError> {
        let token = read(path)?;
        if old.is_some_and(|old| old.has_token(&token)) {
            let why = format!("the token in {} is invalid, expired or revoked", path.display());
            return Err(VaultError::Login(why));
        }
        let client = self.anonymous.with_token(&token)?;
        // The least ACL has no lookup, so a renewal is how we learn the lease.
        self.next = NextStep::Renew { at: Instant::now(), full: 0 };
        Ok(client)
    }

    async fn by_approle(&mut self, role: &AppRole) -> Result<Client, VaultError> {
        let ids = [read(&role.role_id_file)?, read(&role.secret_id_file)?];
        self.check_backoff(&ids)?;
        match self.anonymous.approle_login(role.mount.as_str(), &ids[0], &ids[1]).await {
            Err(error) if error.is_rejection() => {
                let why =
                    format!("{error}; waiting for a new id in {}", role.secret_id_file.display());
                Err(self.begin_backoff(why, ids.into(), APPROLE_BACKOFF))
            }
            answer => self.adopt(answer?),
        }
    }

    /// The kubelet replaces the token in its file, so no copy serves for a later login.
    async fn by_kubernetes(&mut self, login: &Kubernetes) -> Result<Client, VaultError> {
        let jwt = [read(&login.token_file)?];
        self.check_backoff(&jwt)?;
        let role = login.role.as_str();
        match self.anonymous.kubernetes_login(login.mount.as_str(), role, &jwt[0]).await {
            Err(error) if error.is_rejection() => {
                let file = login.token_file.display();
                let why =
                    format!("{error}; check that the role {role} admits the account in {file}");
                Err(self.begin_backoff(why, jwt.into(), KUBERNETES_BACKOFF))
            }
            answer => self.adopt(answer?),
        }
    }

    fn check_backoff(&self, secrets: &[SecretString]) -> Result<(), VaultError> {
        let Some(backoff) = &self.backoff else { return Ok(()) };
        let mut pairs = backoff.secrets.iter().zip(secrets);
        let is_unchanged = pairs.all(|(old, new)| old.expose_secret() == new.expose_secret());
        if is_unchanged && Instant::now() < backoff.until {
            return Err(backoff.error.clone());
        }
        Ok(())
    }

    fn begin_backoff(
        &mut self,
        why: String,
        secrets: Vec<SecretString>,
        length: Duration,
    ) -> VaultError {
        let error = VaultError::Login(why);
        tracing::warn!("{error}");
        self.backoff =
            Some(Backoff { secrets, until: Instant::now() + length, error: error.clone() });
        error
    }

    fn adopt(&mut self, auth: AuthInfo) -> Result<Client, VaultError> {
        self.backoff = None;
        self.next = match auth.lease_duration {
            0 => NextStep::Nothing,
            full if auth.renewable => NextStep::Renew { at: halfway(full), full },
            lease => NextStep::Replace { at: halfway(lease) },
        };
        self.anonymous.with_token(&auth.client_token.into())
    }

    /// Renews the token if that is due, and tells whether it is time for another.
    pub(super) async fn wants_new_token(&mut self, current: &Client) -> bool {
        if let NextStep::Renew { at, full } = self.next
            && at <= Instant::now()
        {
            match current.renew().await.map(|auth| auth.lease_duration) {
                Ok(0) => self.next = NextStep::Nothing,
                // A shrinking lease is nearing the token's maximum life.
                Ok(lease) if lease < full => self.next = NextStep::Replace { at: halfway(lease) },
                Ok(lease) => self.next = NextStep::Renew { at: halfway(lease), full },
                Err(error) if error.is_rejection() => {
                    tracing::info!("the Vault token is not being renewed: {error}");
                    self.next = NextStep::Replace { at: Instant::now() };
                }
                // Vault is down, and the renewal stays due.
                Err(_) => {}
            }
        }
        match &self.method {
            VaultLogin::TokenFile(path) => read(path).is_ok_and(|new| !current.has_token(&new)),
            VaultLogin::AppRole(_) | VaultLogin::Kubernetes(_) => {
                matches!(self.next, NextStep::Replace { at } if at <= Instant::now())
            }
        }
    }
}

fn halfway(lease_seconds: u64) -> Instant {
    Instant::now() + (Duration::from_secs(lease_seconds) / 2).min(MAX_WAIT)
}

fn read(path: &Path) -> Result<SecretString, VaultError> {
    read_secret(path).map_err(|error| VaultError::Login(error.to_string()))
}
