//! What a running service has of its process.

use std::sync::Arc;

use portcullis_config::{FixedConfig, Limits, Snapshot};
use portcullis_events::Audit;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Health;

#[derive(Clone)]
pub struct Context {
    pub fixed: Arc<FixedConfig>,
    /// The live config and the policies in force.
    pub live: watch::Receiver<Arc<Snapshot>>,
    /// Whether one parent runs both services.
    pub is_supervised: bool,
    pub audit: Audit,
    pub health: Health,
    pub shutdown: Shutdown,
}

impl Context {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.live.borrow().clone()
    }

    pub fn limits(&self) -> Limits {
        self.live.borrow().config.limits
    }
}

/// Tells listeners to stop, and knows which tasks a drain waits for.
#[derive(Clone, Default)]
pub struct Shutdown {
    asked: CancellationToken,
    tasks: TaskTracker,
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

    /// Tells listeners to stop, and returns when every task has ended.
    pub(crate) async fn drain(&self) {
        self.asked.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_cancelled()
    }
}
