//! The linked proxies: what each has yet to be sent, and how far each has confirmed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use portcullis_api::Principal;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// How long after a start a proxy that has never linked is still waited for.
const STARTUP_GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Followers {
    state: watch::Sender<FollowerState>,
    started: Instant,
    /// Exists once a proxy has linked, and so may be enforcing a stored copy.
    marker: PathBuf,
}

#[derive(Default)]
struct FollowerState {
    /// How many changes there have been.
    changes: u64,
    joined: u64,
    progress: HashMap<u64, Progress>,
    is_expected: bool,
    proxy_url: Option<String>,
    ca_certificate: Option<String>,
}

#[derive(Default)]
struct Progress {
    pending: Pending,
    sent: Option<u64>,
    confirmed: Option<u64>,
}

/// What a proxy has yet to be sent.
#[derive(Debug, Default, PartialEq)]
pub(super) enum Pending {
    #[default]
    Everything,
    Changes(BTreeSet<Principal>),
}

/// One proxy's connection. Once it is dropped, nothing waits for it.
pub(crate) struct Follower {
    state: watch::Sender<FollowerState>,
    key: u64,
}

impl Followers {
    pub(super) fn open(marker: PathBuf, is_supervised: bool) -> Self {
        let is_expected = marker.exists() || is_supervised;
        let state = watch::Sender::new(FollowerState { is_expected, ..FollowerState::default() });
        Self { state, started: Instant::now(), marker }
    }

    pub(crate) fn join(&self, proxy_url: Option<String>) -> Follower {
        if !self.marker.exists()
            && let Err(error) = portcullis_files::write_atomically(&self.marker, b"", 0o600)
        {
            tracing::error!("cannot write {}: {error}", self.marker.display());
        }
        let mut key = 0;
        self.state.send_modify(|state| {
            state.joined += 1;
            key = state.joined;
            state.progress.insert(key, Progress::default());
            state.is_expected = true;
            state.proxy_url = proxy_url;
        });
        tracing::debug!("a proxy has linked");
        Follower { state: self.state.clone(), key }
    }

    pub(super) fn notify(&self, principal: &Principal) {
        self.state.send_modify(|state| {
            state.changes += 1;
            for progress in state.progress.values_mut() {
                if let Pending::Changes(changed) = &mut progress.pending {
                    changed.insert(principal.clone());
                }
            }
        });
    }

    /// Whether every change so far is in force at every proxy, within `wait`.
    pub(crate) async fn confirm(&self, wait: Duration) -> bool {
        let mut state = self.state.subscribe();
        let deadline = Instant::now() + wait;
        let changes = Some(state.borrow().changes);
        if timeout_at(self.started + STARTUP_GRACE, state.wait_for(|it| it.is_expected))
            .await
            .is_err()
        {
            return true;
        }
        let confirmed = state.wait_for(|state| {
            !state.progress.is_empty() && state.progress.values().all(|it| it.confirmed >= changes)
        });
        timeout_at(deadline, confirmed).await.is_ok()
    }

    pub(crate) fn is_expected(&self) -> bool {
        self.state.borrow().is_expected
    }

    /// A proxy sends its CA with the call that confirms a session.
    pub(crate) fn set_ca_certificate(&self, certificate: String) {
        self.state.send_if_modified(|state| {
            state.ca_certificate = Some(certificate);
            false
        });
    }

    pub(crate) fn ca_certificate(&self) -> Option<String> {
        self.state.borrow().ca_certificate.clone()
    }

    pub(crate) fn proxy_url(&self) -> Option<String> {
        self.state.borrow().proxy_url.clone()
    }
}

impl Follower {
    /// Confirms the last update, and waits until there is another.
    pub(crate) async fn confirm_and_wait(&self) {
        self.state.send_modify(|state| {
            state.progress.entry(self.key).and_modify(|it| it.confirmed = it.sent);
        });
        let has_update = |it: &Progress| match &it.pending {
            Pending::Everything => true,
            Pending::Changes(changed) => !changed.is_empty(),
        };
        let mut state = self.state.subscribe();
        let _ = state.wait_for(|state| state.progress.get(&self.key).is_none_or(has_update)).await;
    }

    pub(super) fn take_pending(&self) -> Pending {
        let mut pending = Pending::Everything;
        self.state.send_if_modified(|state| {
            if let Some(progress) = state.progress.get_mut(&self.key) {
                progress.sent = Some(state.changes);
                pending =
                    std::mem::replace(&mut progress.pending, Pending::Changes(BTreeSet::new()));
            }
            false
        });
        pending
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        tracing::debug!("a proxy's link has closed");
        self.state.send_modify(|state| drop(state.progress.remove(&self.key)));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn change_is_confirmed_only_by_asking_again_after_receiving_it() {
        let folder = tempfile::tempdir().unwrap();
        let followers = Followers::open(folder.path().join("linked"), false);
        let live = followers.join(None);
        let dead = followers.join(None);
        assert_eq!(live.take_pending(), Pending::Everything);
        let principal: Principal = "one".parse().unwrap();
        followers.notify(&principal);
        live.confirm_and_wait().await;
        assert_eq!(live.take_pending(), Pending::Changes([principal].into()));
        drop(dead);
        assert!(!followers.confirm(Duration::ZERO).await);
        assert!(live.confirm_and_wait().now_or_never().is_none());
        assert!(followers.confirm(Duration::ZERO).await);

        drop(live);
        assert!(!followers.confirm(Duration::ZERO).await);
        assert!(
            !Followers::open(folder.path().join("linked"), false).confirm(Duration::ZERO).await
        );
    }
}
