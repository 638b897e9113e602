//! The sandbox's session, on the running services or on private ones.

mod wishes;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use http::Method;
use portcullis_api::session::{Extend, NewSession, Session};
use portcullis_api::{Client, ClientError, SessionId};
use portcullis_service::Private;
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::plan::temporary_folder;
use crate::{Options, say};
pub(crate) use wishes::Wishes;

/// How long a session outlives a keeper that was killed.
const TTL: u64 = 60;
/// The proxy tells the mediator of a refusal just after it has answered.
const LAST_REFUSALS: Duration = Duration::from_millis(50);

pub(crate) struct Gate {
    admin: Client,
    admin_socket: PathBuf,
    session: Session,
    state_dir: PathBuf,
    private: Option<(Private, TempDir)>,
}

impl Gate {
    pub(crate) async fn open(options: &Options, wishes: &Wishes) -> anyhow::Result<Self> {
        let mut new = NewSession {
            id: options.id.clone(),
            policy: wishes.named.clone(),
            allow: wishes.allow.clone(),
            ttl: Some(TTL),
            address: None,
            labels: Some(options.labels.clone()),
        };
        let running = wishes.config.admin_socket();
        let is_running = wishes.config.file.is_some() && answers(&running).await?;
        if is_running && wishes.own_policy.is_none() {
            return Self::create(&running, &new, wishes.config.state_dir.clone(), None).await;
        }
        if is_running {
            say(
                "the running services do not have this policy under [policies], so this sandbox gets private ones",
            );
        }
        if wishes.own_policy.is_some() {
            new.policy = Some(Private::POLICY.into());
        }
        let (config, policy) = (wishes.config.file.as_deref(), wishes.own_policy.as_deref());
        let folder = temporary_folder("/tmp")?;
        let private =
            Private::start(config, &folder.path().join("gate"), policy, &wishes.keys).await?;
        let state_dir = private.state_dir();
        Self::create(&state_dir.join("admin.sock"), &new, state_dir, Some((private, folder))).await
    }

    async fn create(
        socket: &Path,
        new: &NewSession,
        state_dir: PathBuf,
        private: Option<(Private, TempDir)>,
    ) -> anyhow::Result<Self> {
        let admin = Client::new(socket);
        let session: Session = admin.call(Method::POST, "/v1/sessions", Some(new)).await.map_err(
            |error| match error {
                ClientError::Refused { body, .. } => {
                    anyhow!("cannot make a session: {}", body.error_description)
                }
                error => error.into(),
            },
        )?;
        session.warnings.iter().for_each(say);
        Ok(Self { admin, admin_socket: std::path::absolute(socket)?, session, state_dir, private })
    }

    pub(crate) fn whereabouts(&self) -> (&SessionId, &Path) {
        (&self.session.id, &self.admin_socket)
    }

    /// Where the session's sockets are.
    pub(crate) fn folder(&self) -> Option<&Path> {
        self.session.proxy_socket.parent()
    }

    /// The CA that clients have to trust, if the policy opens any TLS.
    pub(crate) fn roots(&self, wishes: &Wishes) -> anyhow::Result<Option<String>> {
        let opens_tls = wishes.policy.rules().iter().any(|rule| rule.opens_tls());
        let roots = opens_tls.then(|| portcullis_proxy::ca_certificate(&self.state_dir));
        roots.transpose().context("cannot get the proxy's CA certificate")
    }

    /// Keeps the session until the command is over, then ends it and gives what it was refused.
    pub(crate) async fn last_until(&self, over: oneshot::Receiver<bool>) -> Option<Session> {
        let was_used = tokio::select! {
            was_used = over => was_used.unwrap_or(true),
            never = self.keep_alive() => match never {},
        };
        if was_used {
            tokio::time::sleep(LAST_REFUSALS).await;
        }
        let path = format!("/v1/sessions/{}", self.session.id);
        let ended = self.admin.call::<Session>(Method::DELETE, &path, None::<&()>).await;
        let complain = |error: &ClientError| {
            say(format_args!("cannot end the session, which has run out or soon will: {error}\r"));
        };
        ended.inspect_err(complain).ok()
    }

    async fn keep_alive(&self) -> Infallible {
        let path = format!("/v1/sessions/{}/extend", self.session.id);
        loop {
            tokio::time::sleep(Duration::from_secs(TTL / 3)).await;
            // A mediator that is restarting gets another try before the session runs out.
            if let Err(error) =
                self.admin.call::<Session>(Method::POST, &path, Some(&Extend { ttl: TTL })).await
            {
                say(format_args!("cannot extend the session: {error}\r"));
            }
        }
    }

    pub(crate) async fn close(self) {
        if let Some((private, _folder)) = self.private
            && let Err(error) = private.stop().await
        {
            say(format_args!("cannot stop the sandbox's private services: {error:#}"));
        }
    }
}

/// Services that run but are closed to this user are an error, and no reason to go round them.
async fn answers(socket: &Path) -> anyhow::Result<bool> {
    use std::io::ErrorKind::{ConnectionRefused, InvalidInput, NotFound};
    match tokio::net::UnixStream::connect(socket).await {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | InvalidInput) => {
            Ok(false)
        }
        Err(error) => {
            Err(error).with_context(|| format!("cannot use the admin socket {}", socket.display()))
        }
    }
}
