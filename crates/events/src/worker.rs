//! A background thread that sleeps until it is told of work.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const RETRY: Duration = Duration::from_millis(500);

/// Tells a [`Worker`] that there is work. Ringing again before it starts wakes nobody.
#[derive(Default)]
pub(crate) struct Bell {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    rung: bool,
    stopped: bool,
}

impl Bell {
    pub(crate) fn ring(&self) {
        if !std::mem::replace(&mut self.state.lock().rung, true) {
            self.changed.notify_one();
        }
    }

    /// Waits until a round of work is due. False means that it is the last.
    fn wait(&self, gather: Duration, retry: bool) -> bool {
        let mut state = self.state.lock();
        state.rung |= retry;
        self.changed.wait_while(&mut state, |s| !s.rung && !s.stopped);
        self.changed.wait_while_for(&mut state, |s| !s.stopped, if retry { RETRY } else { gather });
        state.rung = false;
        !state.stopped
    }
}

/// Does one last round when it is dropped.
pub(crate) struct Worker {
    bell: Arc<Bell>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// Runs `work` after each ring, and again for as long as it returns false. It first lets work
    /// pile up for `gather`, so that one system call serves many events.
    pub(crate) fn spawn(
        name: &str,
        bell: &Arc<Bell>,
        gather: Duration,
        work: impl Fn() -> bool + Send + 'static,
    ) -> io::Result<Self> {
        let heard = Arc::clone(bell);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            let mut done = true;
            while heard.wait(gather, !done) {
                done = work();
            }
            work();
        })?;
        Ok(Self { bell: Arc::clone(bell), thread: Some(thread) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.bell.state.lock().stopped = true;
        self.bell.changed.notify_one();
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
    fn ringing_without_pause_does_not_put_work_off() {
        let bell = Arc::<Bell>::default();
        let (sender, rounds) = mpsc::channel();
        let _worker =
            Worker::spawn("test", &bell, crate::writer::GATHER, move || sender.send(()).is_ok())
                .unwrap();
        let delay = || {
            let start = std::time::Instant::now();
            while rounds.try_recv().is_err() && start.elapsed() < Duration::from_secs(1) {
                bell.ring();
                thread::yield_now();
            }
            start.elapsed()
        };
        // A busy machine can delay some rounds, but only the design delays most.
        assert!((0..9).filter(|_| delay() < Duration::from_millis(100)).count() >= 5);
    }
}
