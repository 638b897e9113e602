//! Why one kind of work on a log has failed, until it next succeeds.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::AuditError;

pub(super) struct Failure {
    action: &'static str,
    message: Mutex<Option<String>>,
    /// Read for every request, so it takes no lock.
    is_set: AtomicBool,
}

impl Failure {
    pub(super) fn new(action: &'static str) -> Self {
        Self { action, message: Mutex::default(), is_set: AtomicBool::new(false) }
    }

    /// Keeps an outcome, and reports the start of a run of failures.
    pub(super) fn track(&self, folder: &Path, outcome: io::Result<()>) -> Result<(), AuditError> {
        let outcome = outcome.map_err(AuditError::file(self.action, folder));
        let mut message = self.message.lock();
        if let (None, Err(error)) = (&*message, &outcome) {
            tracing::error!("{error}");
        }
        *message = outcome.as_ref().err().map(ToString::to_string);
        self.is_set.store(outcome.is_err(), Relaxed);
        outcome
    }

    pub(super) fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }

    pub(super) fn message(&self) -> Option<String> {
        self.message.lock().clone()
    }
}
