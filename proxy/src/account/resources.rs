//! What the layers above keep for one caller, such as its idle connections and its credentials.

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) trait Resource: Any + Send + Sync {
    /// Drops what has been kept for too long.
    fn expire(&self, now: Instant);

    /// Drops everything, because the caller has lost its access.
    fn clear(&self);

    /// Drops what was obtained under the caller's earlier policy.
    fn policy_changed(&self) {}

    fn is_empty(&self) -> bool;
}

/// At most one of each type.
#[derive(Default)]
pub(super) struct Resources(Mutex<Vec<Arc<dyn Resource>>>);

impl Resources {
    pub(super) fn get<R: Resource + Default>(&self) -> Arc<R> {
        let mut all = self.0.lock();
        for resource in all.iter() {
            let resource: Arc<dyn Any + Send + Sync> = resource.clone();
            if let Ok(found) = resource.downcast() {
                return found;
            }
        }
        let new = Arc::<R>::default();
        all.push(new.clone());
        new
    }

    pub(super) fn expire(&self, now: Instant) {
        self.0.lock().iter().for_each(|resource| resource.expire(now));
    }

    pub(super) fn clear(&self) {
        self.0.lock().iter().for_each(|resource| resource.clear());
    }

    pub(super) fn policy_changed(&self) {
        self.0.lock().iter().for_each(|resource| resource.policy_changed());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().iter().all(|resource| resource.is_empty())
    }
}
