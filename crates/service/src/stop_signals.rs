//! SIGTERM and SIGINT, at which a service drains.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::sleep;

use crate::Context;

pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub(crate) async fn any(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }

    /// Another Ctrl-C cuts it short.
    pub(crate) async fn drain(&mut self, context: &Context, time: Duration) {
        tokio::select! {
            biased;
            () = context.shutdown.drain() => {}
            () = sleep(time) => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
