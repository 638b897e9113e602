//! The linked proxies: what each has yet to hear, and how far each has confirmed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use portcullis_api::Principal;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// How long after a start a proxy that has never linked is still waited for.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Followers {
    state: watch::Sender<State>,
    started: Instant,
    /// Exists once a proxy has linked, and so may be enforcing a stored copy.
    marker: PathBuf,
}

#[derive(Default)]
struct State {
    /// How many changes there have been.
    changes: u64,
    joined: u64,
    each: HashMap<u64, Progress>,
    is_expected: bool,
    proxy_url: Option<String>,
    ca_certificate: Option<String>,
}

#[derive(Default)]
struct Progress {
    /// `None` until it has been sent the whole state.
    news: Option<BTreeSet<Principal>>,
    sent: Option<u64>,
    confirmed: Option<u64>,
}

/// One proxy's connection. Once it is dropped, nothing waits for it.
pub(crate) struct Follower {
    state: watch::Sender<State>,
    key: u64,
}

impl Followers {
    pub(super) fn open(marker: PathBuf, is_supervised: bool) -> Self {
        let is_expected = marker.exists() || is_supervised;
        let state = watch::Sender::new(State { is_expected, ..State::default() });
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
            state.each.insert(key, Progress::default());
            state.is_expected = true;
            state.proxy_url = proxy_url;
        });
        Follower { state: self.state.clone(), key }
    }

    pub(super) fn tell(&self, principal: &Principal) {
        self.state.send_modify(|state| {
            state.changes += 1;
            for news in state.each.values_mut().filter_map(|it| it.news.as_mut()) {
                news.insert(principal.clone());
            }
        });
    }

    /// Whether every change so far is in force at every proxy, within `patience`.
    pub(crate) async fn confirm(&self, patience: Duration) -> bool {
        let mut state = self.state.subscribe();
        let deadline = Instant::now() + patience;
        let changes = Some(state.borrow().changes);
        if timeout_at(self.started + GRACE, state.wait_for(|it| it.is_expected)).await.is_err() {
            return true;
        }
        let confirmed = state.wait_for(|state| {
            !state.each.is_empty() && state.each.values().all(|it| it.confirmed >= changes)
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
    pub(crate) async fn ask_again(&self) {
        self.state.send_modify(|state| {
            state.each.entry(self.key).and_modify(|it| it.confirmed = it.sent);
        });
        let has_news = |it: &Progress| it.news.as_ref().is_none_or(|news| !news.is_empty());
        let mut state = self.state.subscribe();
        let _ = state.wait_for(|state| state.each.get(&self.key).is_none_or(has_news)).await;
    }

    /// `None` means everything.
    pub(super) fn take_news(&self) -> Option<BTreeSet<Principal>> {
        let mut news = None;
        self.state.send_if_modified(|state| {
            if let Some(progress) = state.each.get_mut(&self.key) {
                progress.sent = Some(state.changes);
                news = progress.news.replace(BTreeSet::new());
            }
            false
        });
        news
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.state.send_modify(|state| drop(state.each.remove(&self.key)));
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn change_is_confirmed_only_by_asking_again_after_hearing_it() {
        let folder = tempfile::tempdir().unwrap();
        let followers = Followers::open(folder.path().join("linked"), false);
        let live = followers.join(None);
        let dead = followers.join(None);
        assert_eq!(live.take_news(), None);
        let principal: Principal = "one".parse().unwrap();
        followers.tell(&principal);
        live.ask_again().await;
        assert_eq!(live.take_news(), Some([principal].into()));
        drop(dead);
        assert!(!followers.confirm(Duration::ZERO).await);
        assert!(live.ask_again().now_or_never().is_none());
        assert!(followers.confirm(Duration::ZERO).await);

        drop(live);
        assert!(!followers.confirm(Duration::ZERO).await);
        assert!(
            !Followers::open(folder.path().join("linked"), false).confirm(Duration::ZERO).await
        );
    }
}
