//! Kernel pipes for `splice`, lent only while bytes move, so that an idle tunnel holds none.

use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

pub(super) const PIPE_SIZE: usize = 256 << 10;
const MAX_IDLE: usize = 16;

pub(crate) struct Pipes(Mutex<Stock>);

struct Stock {
    idle: Vec<(OwnedFd, OwnedFd)>,
    /// How many more may be lent. Stalled tunnels must not use up the descriptors.
    allowance: usize,
}

pub(super) struct Pipe<'p> {
    ends: Option<(OwnedFd, OwnedFd)>,
    /// The bytes in it.
    pub(super) held: usize,
    home: &'p Pipes,
}

impl Pipes {
    pub(crate) fn new(allowance: usize) -> Self {
        Self(Mutex::new(Stock { idle: Vec::new(), allowance }))
    }

    pub(super) fn borrow(&self) -> Option<Pipe<'_>> {
        let mut stock = self.0.lock();
        let left = stock.allowance.checked_sub(1)?;
        let ends = stock.idle.pop().or_else(|| {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // A smaller pipe only takes more calls.
            let _ = fcntl_setpipe_size(&ends.0, PIPE_SIZE);
            Some(ends)
        })?;
        stock.allowance = left;
        Some(Pipe { ends: Some(ends), held: 0, home: self })
    }
}

impl Pipe<'_> {
    /// The reading end and the writing end.
    pub(super) fn ends(&self) -> std::io::Result<&(OwnedFd, OwnedFd)> {
        self.ends.as_ref().ok_or_else(|| std::io::ErrorKind::BrokenPipe.into())
    }
}

impl Drop for Pipe<'_> {
    fn drop(&mut self) {
        let mut stock = self.home.0.lock();
        stock.allowance += 1;
        // Bytes left in a pipe would be delivered to its next borrower's peer.
        if self.held == 0 && stock.idle.len() < MAX_IDLE {
            stock.idle.extend(self.ends.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_holds_bytes_is_never_lent_again() {
        let pipes = Pipes::new(1);
        let mut pipe = pipes.borrow().unwrap();
        assert!(pipes.borrow().is_none());
        pipe.held = rustix::io::write(&pipe.ends().unwrap().1, b"secret").unwrap();
        drop(pipe);
        let next = pipes.borrow().unwrap();
        assert_eq!(
            rustix::io::read(&next.ends().unwrap().0, &mut [0; 8]),
            Err(rustix::io::Errno::AGAIN)
        );
    }
}
