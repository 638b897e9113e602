//! Follows the mediator's sessions, keeps a copy on disk, and listens on each one's socket.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use portcullis_api::link::{Entry, FOLLOW, Follow, Update};
use portcullis_api::{ClientError, Connection, Principal, SessionId};
use portcullis_files::Store;
use portcullis_service::{Listener, Private};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::account::callers::Door;
use crate::listener::accept;
use crate::{Proxy, SOCKET_MODE, ca_certificate};

const RETRY: Duration = Duration::from_millis(50);
/// How long a start waits for a mediator that is there but does not answer.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Follower {
    proxy: Arc<Proxy>,
    follow: Follow,
    copy: Arc<Store<Entry>>,
    /// Dropping one closes that session's socket.
    doors: HashMap<SessionId, DropGuard>,
    has_ca: bool,
}

impl Follower {
    pub(crate) fn open(
        proxy: Arc<Proxy>,
        folder: &Path,
        proxy_url: Option<String>,
    ) -> anyhow::Result<Self> {
        let copy = Arc::new(Store::open(folder.join("sessions"))?);
        Ok(Self { proxy, follow: Follow { proxy_url }, copy, doors: HashMap::new(), has_ca: false })
    }

    /// The stored copy may be stale, so no socket opens until the mediator has had its chance to speak.
    pub(crate) async fn first(&mut self) -> anyhow::Result<Option<Connection>> {
        let mut stored = Vec::new();
        for (key, entry) in self.copy.load()? {
            let principal: Principal = key.parse().map_err(anyhow::Error::msg)?;
            self.proxy.callers.known.lock().learn(&principal, &entry);
            stored.push((principal, entry));
        }
        if let Ok(Ok((connection, update))) =
            tokio::time::timeout(FIRST_PATIENCE, self.link()).await
        {
            self.apply(update).await;
            return Ok(Some(connection));
        }
        tracing::info!(
            "proxy has no mediator yet, and serves the default policy and its stored sessions"
        );
        self.apply(Update { whole: false, entries: stored }).await;
        Ok(None)
    }

    pub(crate) async fn run(mut self, mut linked: Option<Connection>) {
        loop {
            self.proxy.metrics.linked.set(linked.is_some().into());
            let was_linked = linked.is_some();
            let next = match linked.take() {
                Some(connection) => self.ask(connection).await,
                None => self.link().await,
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

    async fn link(&self) -> Result<(Connection, Update), ClientError> {
        self.ask(self.proxy.mediator.connect().await?).await
    }

    /// Asking again is what confirms the last update.
    async fn ask(&self, mut connection: Connection) -> Result<(Connection, Update), ClientError> {
        let update = connection.call(Method::POST, FOLLOW, Some(&self.follow)).await?;
        Ok((connection, update))
    }

    async fn apply(&mut self, Update { whole, mut entries }: Update) {
        let news: Vec<_> = {
            // Under one lock, so that no caller meets an address between its session's end and its block.
            let mut known = self.proxy.callers.known.lock();
            if whole {
                let listed: HashSet<_> =
                    entries.iter().map(|(principal, _)| principal.clone()).collect();
                let gone = known.principals().filter(|principal| !listed.contains(principal));
                entries.extend(gone.map(|principal| (principal.clone(), Entry::Clear)));
            }
            entries
                .iter()
                .filter(|(principal, entry)| known.learn(principal, entry))
                .cloned()
                .collect()
        };
        for (principal, entry) in &entries {
            match (principal, entry) {
                (Principal::Session(id), Entry::Session(terms)) => {
                    if terms.summary {
                        self.make_ca().await;
                    }
                    self.open_door(id, &terms.proxy_socket).await
                }
                (Principal::Session(id), _) => drop(self.doors.remove(id)),
                (Principal::Peer(_), _) => {}
            }
        }
        if !news.is_empty() {
            let copy = self.copy.clone();
            let _ = tokio::task::spawn_blocking(move || keep(&copy, news)).await;
        }
    }

    /// `run` is about to read it, perhaps as root, and we could not read one that root had made.
    async fn make_ca(&mut self) {
        if self.has_ca || Private::is_this_process() {
            return;
        }
        let state_dir = self.proxy.context.config.state_dir.clone();
        let made = tokio::task::spawn_blocking(move || ca_certificate(&state_dir)).await;
        self.has_ca = matches!(made, Ok(Ok(_)));
    }

    async fn open_door(&mut self, id: &SessionId, socket: &Path) {
        // With no folder, the session has ended since the copy was made.
        if self.doors.contains_key(id) || !socket.parent().is_some_and(Path::is_dir) {
            return;
        }
        match Listener::unix(socket, SOCKET_MODE).await {
            Ok(listener) => {
                let closed = CancellationToken::new();
                self.doors.insert(id.clone(), closed.clone().drop_guard());
                let serving =
                    accept::serve(self.proxy.clone(), listener, Door::Session(id.clone()));
                self.proxy
                    .context
                    .shutdown
                    .spawn(async move { _ = closed.run_until_cancelled(serving).await });
            }
            Err(error) => tracing::error!("session {id} has no proxy socket: {error:#}"),
        }
    }
}

/// Removals come last, so that a crash half-way leaves more refused and not less.
fn keep(copy: &Store<Entry>, mut news: Vec<(Principal, Entry)>) {
    news.sort_by_key(|(_, entry)| *entry == Entry::Clear);
    for (principal, entry) in news {
        let key = principal.to_string();
        let kept = if entry == Entry::Clear { copy.remove(&key) } else { copy.put(&key, &entry) };
        if let Err(error) = kept {
            tracing::error!("cannot store the proxy's copy of {principal}: {error}");
            // An outdated copy might allow more than the session now may.
            let _ = copy.remove(&key);
        }
    }
}
