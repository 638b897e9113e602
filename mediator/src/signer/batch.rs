//! Turns many callers' signatures into few calls to Vault.
//!
//! A batch is whatever queued up while the earlier calls were under way. When those are slow, it does
//! not wait for them, so that nobody's time runs out behind another caller's signatures.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::SignError;
use crate::vault::TIMEOUT;

const MAX_BATCH: usize = 64;
/// Few, so that batches are large while Vault is fast.
const USUAL_CALLS: usize = 2;
/// How long a job waits for one of the usual calls before another is made.
const MAX_DELAY: Duration = Duration::from_millis(50);
/// More than [`TIMEOUT`] / [`MAX_DELAY`], so that small batches cannot take them all.
const MAX_CALLS: usize = 64;
const QUEUE_LENGTH: usize = 1024;

struct Job {
    claims: Vec<u8>,
    queued_at: Instant,
    answer: oneshot::Sender<Result<String, SignError>>,
    /// Here, so that a caller who leaves does not get it back while Vault is still at work.
    _share: OwnedSemaphorePermit,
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
            let usual_calls = Arc::new(Semaphore::new(USUAL_CALLS));
            let all_calls = Arc::new(Semaphore::new(MAX_CALLS));
            while let Some(first) = queue.recv().await {
                let due = first.queued_at + MAX_DELAY;
                let usual = timeout_at(due, Arc::clone(&usual_calls).acquire_owned()).await;
                let call = Arc::clone(&all_calls).acquire_owned().await;
                let mut jobs = fill_batch(first, &mut queue);
                if jobs.is_empty() {
                    continue;
                }
                let claims = jobs.iter_mut().map(|job| std::mem::take(&mut job.claims));
                let signing = sign_all(claims.collect());
                tokio::spawn(async move {
                    let signed = signing.await;
                    drop((usual, call));
                    answer_all(jobs, signed);
                });
            }
        });
        Self(sender)
    }

    pub(super) async fn sign(
        &self,
        claims: Vec<u8>,
        share: OwnedSemaphorePermit,
    ) -> Result<String, SignError> {
        let (answer, token) = oneshot::channel();
        let job = Job { claims, queued_at: Instant::now(), answer, _share: share };
        let signed = timeout(TIMEOUT, async {
            self.0.send(job).await.ok()?;
            token.await.ok()
        });
        match signed.await {
            Ok(Some(token)) => token,
            _ => Err(SignError(format!("Vault did not sign within {} s", TIMEOUT.as_secs()))),
        }
    }
}

/// Leaves out the jobs that nobody waits for any more.
fn fill_batch(first: Job, queue: &mut mpsc::Receiver<Job>) -> Vec<Job> {
    let mut jobs = vec![first];
    while jobs.len() < MAX_BATCH
        && let Ok(job) = queue.try_recv()
    {
        jobs.push(job);
    }
    jobs.retain(|job| !job.answer.is_closed());
    jobs
}

fn answer_all(jobs: Vec<Job>, signed: Result<Vec<String>, SignError>) {
    let tokens = match signed {
        Ok(tokens) => tokens.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error); jobs.len()],
    };
    for (job, token) in jobs.into_iter().zip(tokens) {
        // An error means that the caller has left.
        let _ = job.answer.send(token);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use parking_lot::Mutex;

    use super::*;
    use crate::error::TokenError;
    use crate::vault::VaultShare;

    fn share() -> OwnedSemaphorePermit {
        Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap()
    }

    async fn ask(batcher: &Batcher, caller: &VaultShare) -> Result<String, TokenError> {
        let signed = batcher.sign(Vec::new(), caller.signature().await?).await;
        signed.map_err(|why| TokenError::Unavailable { cause: why.0 })
    }

    #[tokio::test(start_paused = true)]
    async fn slow_vault_and_greedy_callers_cost_a_neighbour_nothing() {
        let slow = Duration::from_millis(1800);
        let batcher = &Batcher::start(move |claims| async move {
            tokio::time::sleep(slow).await;
            Ok(vec![String::new(); claims.len()])
        });
        // One asks all at once, and one so as to take as many calls as it can.
        let greedy = &[VaultShare::default(), VaultShare::default()];
        let burst = join_all((0..600).map(|_| ask(batcher, &greedy[0])));
        let trickle = join_all((0..100).map(|n| async move {
            tokio::time::sleep((MAX_DELAY + Duration::from_millis(2)) * n).await;
            ask(batcher, &greedy[1]).await
        }));
        let neighbour = async {
            for _ in 0..3 {
                tokio::time::sleep(Duration::from_millis(200)).await;
                ask(batcher, &VaultShare::default()).await.unwrap();
            }
        };
        let (burst, _, ()) = tokio::join!(burst, trickle, neighbour);
        let refused: Vec<_> = burst.into_iter().filter_map(Result::err).collect();
        assert_eq!(refused.len(), 600 - 2 * MAX_BATCH);
        assert!(refused.iter().all(|why| why.to_string().contains("simultaneous signatures")));
    }

    #[tokio::test]
    async fn callers_share_calls_and_each_gets_its_own_token() {
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&sizes);
        let batcher = Batcher::start(move |claims| {
            seen.lock().push(claims.len());
            async { Ok(claims.into_iter().map(|c| String::from_utf8(c).unwrap()).collect()) }
        });
        assert_eq!(batcher.sign(b"alone".to_vec(), share()).await.unwrap(), "alone");
        let tokens =
            join_all((0..100).map(|n| batcher.sign(n.to_string().into_bytes(), share()))).await;
        for (n, token) in tokens.into_iter().enumerate() {
            assert_eq!(token.unwrap(), n.to_string());
        }
        let sizes = sizes.lock();
        assert!(sizes.len() < 10 && sizes.iter().all(|&size| size <= MAX_BATCH), "{sizes:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn caller_does_not_wait_for_a_call_that_hangs() {
        let batcher = Batcher::start(|_| std::future::pending());
        assert!(batcher.sign(Vec::new(), share()).await.unwrap_err().0.contains("within 2 s"));
    }
}
