//! Turns many callers' signatures into few calls to Vault.
//!
//! There is no timer: a batch is whatever queued up while the earlier calls were under way.

use std::sync::Arc;

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::SignError;
use crate::vault::TIMEOUT;

const MAX_BATCH: usize = 64;
const MAX_CONCURRENT_CALLS: usize = 2;
const QUEUE_LENGTH: usize = 1024;

struct Job {
    claims: Vec<u8>,
    answer: oneshot::Sender<Result<String, SignError>>,
}

pub(crate) struct Batcher(mpsc::Sender<Job>);

impl Batcher {
    /// `sign_all` gives one token for each set of claims, in order.
    pub(super) fn start<F, Signing>(sign_all: F) -> Self
    where
        F: Fn(Vec<Vec<u8>>) -> Signing + Send + 'static,
        Signing: Future<Output = Result<Vec<String>, SignError>> + Send + 'static,
    {
        let (sender, mut queue) = mpsc::channel::<Job>(QUEUE_LENGTH);
        tokio::spawn(async move {
            let slots = Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS));
            while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
                let mut jobs = Vec::new();
                if queue.recv_many(&mut jobs, MAX_BATCH).await == 0 {
                    return;
                }
                let waiting = jobs.into_iter().filter(|job| !job.answer.is_closed());
                let (claims, answers): (Vec<_>, Vec<_>) =
                    waiting.map(|job| (job.claims, job.answer)).unzip();
                if claims.is_empty() {
                    continue;
                }
                let signing = sign_all(claims);
                tokio::spawn(async move {
                    let tokens = match signing.await {
                        Ok(tokens) => tokens.into_iter().map(Ok).collect(),
                        Err(error) => vec![Err(error); answers.len()],
                    };
                    drop(slot);
                    for (answer, token) in answers.into_iter().zip(tokens) {
                        // An error means that the caller has left.
                        let _ = answer.send(token);
                    }
                });
            }
        });
        Self(sender)
    }

    pub(super) async fn sign(&self, claims: Vec<u8>) -> Result<String, SignError> {
        let (answer, token) = oneshot::channel();
        let signed = tokio::time::timeout(TIMEOUT, async {
            self.0.send(Job { claims, answer }).await.ok()?;
            token.await.ok()
        });
        match signed.await {
            Ok(Some(token)) => token,
            _ => Err(SignError(format!("Vault did not sign within {} s", TIMEOUT.as_secs()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn callers_share_calls_and_each_gets_its_own_token() {
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&sizes);
        let batcher = Batcher::start(move |claims| {
            seen.lock().push(claims.len());
            async { Ok(claims.into_iter().map(|c| String::from_utf8(c).unwrap()).collect()) }
        });
        assert_eq!(batcher.sign(b"alone".to_vec()).await.unwrap(), "alone");
        let tokens = join_all((0..100).map(|n| batcher.sign(n.to_string().into_bytes()))).await;
        for (n, token) in tokens.into_iter().enumerate() {
            assert_eq!(token.unwrap(), n.to_string());
        }
        let sizes = sizes.lock();
        assert!(sizes.len() < 10 && sizes.iter().all(|&size| size <= MAX_BATCH), "{sizes:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn caller_does_not_wait_for_a_call_that_hangs() {
        let batcher = Batcher::start(|_| std::future::pending());
        assert!(batcher.sign(Vec::new()).await.unwrap_err().0.contains("within 2 s"));
    }
}
