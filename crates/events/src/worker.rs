//! A background thread that sleeps until it is notified of work.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const RETRY_DELAY: Duration = Duration::from_millis(500);

/// Tells a [`Worker`] that there is work. Notifying again before it starts wakes nobody.
#[derive(Default)]
pub(crate) struct Notifier {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    pending: bool,
    stopped: bool,
}

impl Notifier {
    pub(crate) fn notify(&self) {
        if !std::mem::replace(&mut self.state.lock().pending, true) {
            self.changed.notify_one();
        }
    }

    /// Waits until a round of work is due. False means that it is the last.
    fn wait(&self, batch_delay: Duration, retry: bool) -> bool {
        let mut state = self.state.lock();
        state.pending |= retry;
        self.changed.wait_while(&mut state, |s| !s.pending && !s.stopped);
        let delay = if retry { RETRY_DELAY } else { batch_delay };
        self.changed.wait_while_for(&mut state, |s| !s.stopped, delay);
        state.pending = false;
        !state.stopped
    }
}

/// Does one last round when it is dropped.
pub(crate) struct Worker {
    notifier: Arc<Notifier>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Runs `work` after each notification, and again for as long as it returns false. It first lets work
    /// pile up for `batch_delay`, so that one system call serves many events.
    pub(crate) fn spawn(
        name: &str,
        notifier: &Arc<Notifier>,
        batch_delay: Duration,
        work: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let notified = Arc::clone(notifier);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            let mut done = true;
            while notified.wait(batch_delay, !done) {
                done = work();
            }
            work();
        })?;
        Ok(Self { notifier: Arc::clone(notifier), thread: Some(thread) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.notifier.state.lock().stopped = true;
        self.notifier.changed.notify_one();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// The log's sync is such work, and must come within 100 ms however busy the log is.
    #[test]
    fn constant_notifications_do_not_postpone_work() {
        let notifier = Arc::<Notifier>::default();
        let (sender, rounds) = mpsc::channel();
        let _worker = Worker::spawn("test", &notifier, crate::writer::BATCH_DELAY, move || {
            sender.send(()).is_ok()
        })
        .unwrap();
        let delay = || {
            let start = std::time::Instant::now();
            while rounds.try_recv().is_err() && start.elapsed() < Duration::from_secs(1) {
                notifier.notify();
                thread::yield_now();
            }
            start.elapsed()
        };
        // A busy machine can delay some rounds, but only the design delays most.
        assert!((0..9).filter(|_| delay() < Duration::from_millis(100)).count() >= 5);
    }
}
