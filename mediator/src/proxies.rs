//! Puts an operator's queries to the linked proxies, which wait for them in a long poll.

use std::time::Duration;

use parking_lot::Mutex;
use portcullis_api::link::{Query, Reply};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::sessions::SessionError;

const REPLY_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_QUEUED: usize = 64;

type Call = (Query, oneshot::Sender<Reply>);

#[derive(Default)]
pub(crate) struct Proxies(Mutex<Vec<mpsc::Sender<Call>>>);

/// One proxy's connection.
pub(crate) struct Poller {
    calls: mpsc::Receiver<Call>,
    unanswered: Option<oneshot::Sender<Reply>>,
}

impl Proxies {
    pub(crate) fn join(&self) -> Poller {
        let (sender, calls) = mpsc::channel(MAX_QUEUED);
        let mut all = self.0.lock();
        all.retain(|proxy| !proxy.is_closed());
        all.push(sender);
        Poller { calls, unanswered: None }
    }

    /// The replies of all, as one.
    pub(crate) async fn ask(&self, query: Query) -> Result<Reply, SessionError> {
        let mut pending = Vec::new();
        for proxy in self.0.lock().iter() {
            let (sender, reply) = oneshot::channel();
            pending.extend(proxy.try_send((query.clone(), sender)).is_ok().then_some(reply));
        }
        let mut whole: Option<Reply> = None;
        for reply in pending {
            let Ok(Ok(reply)) = timeout(REPLY_TIMEOUT, reply).await else { continue };
            match &mut whole {
                Some(whole) => merge(whole, reply),
                None => whole = Some(reply),
            }
        }
        whole.ok_or(SessionError::NoProxy)
    }
}

/// During a handover, two proxies may serve one session.
fn merge(whole: &mut Reply, reply: Reply) {
    whole.approvals.extend(reply.approvals);
    for session in reply.sessions {
        match whole.sessions.iter_mut().find(|it| it.id == session.id) {
            Some(known) => {
                known.open = known.open.saturating_add(session.open);
                known.traffic.add(session.traffic);
            }
            None => whole.sessions.push(session),
        }
    }
}

impl Poller {
    /// Passes on the reply to the last query, and waits for the next whose asker still waits.
    pub(crate) async fn exchange(&mut self, reply: Reply) -> Option<Query> {
        if let Some(asker) = self.unanswered.take() {
            let _ = asker.send(reply);
        }
        loop {
            let (query, asker) = self.calls.recv().await?;
            if !asker.is_closed() {
                self.unanswered = Some(asker);
                return Some(query);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use portcullis_api::approval::SessionActivity;
    use portcullis_api::summary::Traffic;

    use super::*;

    #[test]
    fn a_session_on_two_proxies_has_their_sum() {
        let reply = |ids: &[&str]| {
            let traffic = || Traffic { input_tokens: 5, ..Traffic::default() };
            let activity = |id: &&str| SessionActivity {
                id: id.parse().unwrap(),
                open: 1,
                traffic: traffic(),
            };
            Reply { sessions: ids.iter().map(activity).collect(), ..Reply::default() }
        };
        let mut whole = reply(&["both"]);
        merge(&mut whole, reply(&["new", "both"]));
        let sums =
            whole.sessions.iter().map(|it| (it.id.as_str(), it.open, it.traffic.input_tokens));
        assert_eq!(Vec::from_iter(sums), [("both", 2, 10), ("new", 1, 5)]);
    }
}
