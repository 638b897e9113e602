//! Follows the mediator's sessions, keeps a copy on disk, and listens on each one's socket.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use portcullis_api::link::{Entry, FOLLOW, Follow, Update};
use portcullis_api::{ClientError, Connection, Principal, SessionId};
use portcullis_config::Mode;
use portcullis_files::Store;
use portcullis_service::Listener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Link;
use crate::account::ListenerKind;
use crate::listener::{self, SOCKET_MODE};

const RETRY: Duration = Duration::from_millis(50);
/// How long a start waits for a mediator that is there but does not answer.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Follower {
    link: Arc<Link>,
    follow: Follow,
    copy: Arc<Store<Entry>>,
    /// Those whose files are to be written again, whatever the mediator says of them.
    damaged: HashSet<Principal>,
    /// Dropping one closes that session's socket.
    listeners: HashMap<SessionId, DropGuard>,
}

impl Follower {
    pub(super) fn open(
        link: Arc<Link>,
        folder: &Path,
        proxy_url: Option<String>,
    ) -> anyhow::Result<Self> {
        let copy = Arc::new(Store::open_with_reserve(folder.join("sessions"))?);
        Ok(Self {
            link,
            follow: Follow { proxy_url, ca_certificate: None },
            copy,
            damaged: HashSet::new(),
            listeners: HashMap::new(),
        })
    }

    /// The stored copy may be stale, so no socket opens until the mediator has had its chance to answer.
    pub(super) async fn first(&mut self) -> anyhow::Result<Option<Connection>> {
        let mut stored = Vec::new();
        let remedy = "that caller is refused until the mediator is linked; start the mediator";
        for (principal, entry) in self.copy.load(remedy)? {
            let entry = entry.unwrap_or_else(|| {
                self.damaged.insert(Principal::clone(&principal));
                match principal {
                    Principal::Session(_) => Entry::Clear,
                    Principal::Peer(_) => Entry::Quarantined,
                }
            });
            self.link.proxy.callers.registry.lock().update(&principal, &entry);
            stored.push((principal, entry));
        }
        if let Some((connection, update)) = self.connect_first().await {
            self.apply(update).await;
            return Ok(Some(connection));
        }
        tracing::info!(
            "proxy has no mediator yet, and serves the default policy and its stored sessions"
        );
        stored.retain(|(_, entry)| *entry != Entry::Clear);
        self.apply(Update { whole: false, entries: stored, fingerprints: Vec::new() }).await;
        Ok(None)
    }

    pub(super) async fn run(mut self, mut linked: Option<Connection>) {
        loop {
            self.link.set_linked(linked.is_some());
            let was_linked = linked.is_some();
            let next = match linked.take() {
                Some(connection) => self.ask(connection).await,
                None => self.connect().await,
            };
            match next {
                Ok((connection, update)) => {
                    if !was_linked {
                        tracing::info!("proxy is linked to the mediator");
                    }
                    self.apply(update).await;
                    linked = Some(connection);
                }
                Err(error) if was_linked => {
                    tracing::warn!("proxy goes on with the sessions that it knows: {error}")
                }
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    /// A run's own mediator starts beside us. If it fails, the run ends, and so do we.
    async fn connect_first(&self) -> Option<(Connection, Update)> {
        if self.link.context.fixed.mode != Mode::Private {
            return tokio::time::timeout(FIRST_TIMEOUT, self.connect()).await.ok()?.ok();
        }
        loop {
            match self.connect().await {
                Ok(linked) => return Some(linked),
                Err(_) => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        }
    }

    async fn connect(&self) -> Result<(Connection, Update), ClientError> {
        self.ask(self.link.mediator.connect().await?).await
    }

    /// Asking again is what confirms the last update.
    async fn ask(&self, mut connection: Connection) -> Result<(Connection, Update), ClientError> {
        let update = connection.call(Method::POST, FOLLOW, Some(&self.follow)).await?;
        Ok((connection, update))
    }

    async fn apply(&mut self, Update { whole, mut entries, fingerprints }: Update) {
        self.link.accounting.add_known(&fingerprints);
        let damaged = if whole { std::mem::take(&mut self.damaged) } else { HashSet::new() };
        if whole {
            let unlisted = self.unlisted(&entries, &damaged);
            entries.extend(unlisted.into_iter().map(|principal| (principal, Entry::Clear)));
        }
        let now = Timestamp::now();
        let mut changes = Vec::new();
        let mut expired = Vec::new();
        {
            // Under one lock, so that no caller meets an address between its session's end and its block.
            let mut registry = self.link.proxy.callers.registry.lock();
            for (principal, entry) in &entries {
                let has_expired = *entry == Entry::Clear && registry.has_expired(principal, now);
                let is_change = registry.update(principal, entry) || damaged.contains(principal);
                if has_expired {
                    expired.push((principal.clone(), Entry::Clear));
                } else if is_change {
                    changes.push((principal.clone(), entry.clone()));
                }
            }
        }
        let shutdown = &self.link.context.shutdown;
        let _writing = shutdown.delay_handover();
        // The stored copy and new sockets are then the next generation's.
        let is_retired = shutdown.is_retiring();
        if is_retired {
            changes.clear();
            expired.clear();
        }
        for (principal, entry) in &entries {
            match (principal, entry) {
                (Principal::Session(_), Entry::Session(_)) if is_retired => {}
                (Principal::Session(id), Entry::Session(terms)) => {
                    self.offer_ca(id).await;
                    self.listen(id, &terms.proxy_socket).await
                }
                (Principal::Session(id), _) => {
                    self.listeners.remove(id);
                    self.link.accounting.meters.forget(id);
                }
                (Principal::Peer(_), _) => {}
            }
        }
        if !changes.is_empty() {
            let copy = self.copy.clone();
            let _ = tokio::task::spawn_blocking(move || store(&copy, changes)).await;
        }
        // The next question confirms this update, and so that no more bytes can leave.
        self.link.accounting.wait_for_cuts().await;
        // The copy of an expired session allows nothing, so the next update need not wait for its removal.
        if !expired.is_empty() {
            let copy = self.copy.clone();
            tokio::task::spawn_blocking(move || store(&copy, expired));
        }
    }

    /// Those of whom the proxy keeps something, and whom the mediator's whole state leaves out.
    fn unlisted(
        &self,
        entries: &[(Principal, Entry)],
        damaged: &HashSet<Principal>,
    ) -> HashSet<Principal> {
        let mut known = damaged.clone();
        known.extend(self.link.proxy.callers.registry.lock().principals().cloned());
        known.extend(self.link.accounting.meters.sessions().into_iter().map(Principal::Session));
        for (principal, _) in entries {
            known.remove(principal);
        }
        known
    }

    /// The mediator puts the CA's certificate into a session's answer. Private services, whose start
    /// a user waits for, make a CA only if their session can need one.
    async fn offer_ca(&mut self, id: &SessionId) {
        let proxy = &self.link.proxy;
        let account = proxy.callers.registry.lock().session(id);
        let may_intercept =
            || account.is_some_and(|it| it.policy().is_ok_and(|it| it.may_intercept_tls()));
        if self.link.context.fixed.mode == Mode::Private && !may_intercept() {
            return;
        }
        match proxy.authority.get().await {
            Ok(authority) => self.follow.ca_certificate = Some(authority.certificate.clone()),
            Err(error) => tracing::error!("the proxy has no CA for TLS interception: {error:#}"),
        }
    }

    async fn listen(&mut self, id: &SessionId, socket: &Path) {
        // With no folder, the session has ended since the copy was made.
        if self.listeners.contains_key(id) || !socket.parent().is_some_and(Path::is_dir) {
            return;
        }
        match Listener::unix(socket, SOCKET_MODE).await {
            Ok(listener) => {
                let closed = CancellationToken::new();
                self.listeners.insert(id.clone(), closed.clone().drop_guard());
                let serving = listener::serve(
                    self.link.proxy.clone(),
                    listener,
                    ListenerKind::Session(id.clone()),
                );
                self.link
                    .context
                    .shutdown
                    .spawn(async move { _ = closed.run_until_cancelled(serving).await });
            }
            Err(error) => tracing::error!("session {id} has no proxy socket: {error:#}"),
        }
    }
}

/// Removals come last, so that a crash half-way leaves more refused and not less.
fn store(copy: &Store<Entry>, changes: Vec<(Principal, Entry)>) {
    let (removed, kept): (Vec<_>, Vec<_>) =
        changes.into_iter().partition(|(_, entry)| *entry == Entry::Clear);
    for (principal, entry) in kept {
        if let Err(error) = copy.put_or_void(&principal.to_string(), &entry) {
            tracing::error!("cannot store the proxy's copy of {principal}: {error}");
        }
    }
    for (principal, _) in &removed {
        if let Err(error) = copy.discard(&principal.to_string()) {
            tracing::error!("cannot remove the proxy's copy of {principal}: {error}");
        }
    }
    if !removed.is_empty()
        && let Err(error) = copy.sync()
    {
        tracing::error!("cannot store that sessions have ended: {error}");
    }
}
