//! How a service's tasks learn that it stops or retires, and how it knows that they have ended.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use portcullis_api::Peer;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{Listener, Service, Stream};

const LAST_RESETS: Duration = Duration::from_secs(1);

type Chore = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone, Default)]
pub struct Shutdown {
    asked: CancellationToken,
    /// Once a new generation takes over.
    retiring: CancellationToken,
    tasks: TaskTracker,
    before_handover: TaskTracker,
    after_handover: Arc<Mutex<Vec<Chore>>>,
}

impl Shutdown {
    /// Spawns a task that a drain waits for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// The result of `work`, or `None` once the service has been told to stop.
    pub async fn until<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.asked.run_until_cancelled(work).await
    }

    /// The same, but it also ends when the listener is to be handed over.
    pub async fn while_listening<T>(
        &self,
        listener: &Listener,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let handed_over = async {
            match listener.is_handed_over() {
                true => self.retiring.cancelled().await,
                false => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.asked.cancelled() => None,
            () = handed_over => None,
            done = work => Some(done),
        }
    }

    /// The next connection, for as long as this generation takes any.
    pub async fn accept(&self, listener: &Listener) -> Option<(Stream, Peer)> {
        self.while_listening(listener, listener.accept()).await
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_cancelled()
    }

    pub fn is_retiring(&self) -> bool {
        self.retiring.is_cancelled()
    }

    /// A handover waits a few seconds for this to be dropped.
    pub fn delay_handover(&self) -> TaskTrackerToken {
        self.before_handover.token()
    }

    /// For what would disturb the other service if it were done at once. It runs on another runtime.
    pub fn after_handover(&self, chore: impl Future<Output = ()> + Send + 'static) {
        self.after_handover.lock().push(Box::pin(chore));
    }

    pub(crate) fn take_chores(&self) -> Vec<Chore> {
        std::mem::take(&mut self.after_handover.lock())
    }

    /// One that retires with this one, and is never told to stop.
    pub(crate) fn beyond_the_drain(&self) -> Self {
        Self { asked: CancellationToken::new(), tasks: TaskTracker::new(), ..self.clone() }
    }

    pub(crate) fn retire(&self) {
        self.retiring.cancel();
    }

    pub(crate) async fn ready_for_handover(&self) {
        self.before_handover.close();
        self.before_handover.wait().await;
    }

    /// Tells listeners to stop, and returns when every task has ended.
    pub(crate) async fn drain(&self) {
        self.asked.cancel();
        self.idle().await;
    }

    /// Stops the service, and lets the tasks whose streams that cuts reset them. An exit would close
    /// them as if they were whole.
    pub(crate) async fn stop<S: Service>(&self, service: &S) {
        service.stop();
        if S::HAS_STREAMS {
            let _ = tokio::time::timeout(LAST_RESETS, self.drain()).await;
        }
    }

    pub(crate) async fn idle(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}
