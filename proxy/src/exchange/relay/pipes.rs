//! Kernel pipes for `splice`, borrowed only while bytes move, so that an idle tunnel holds none.

use std::os::fd::OwnedFd;

use parking_lot::Mutex;
use rustix::pipe::{PipeFlags, fcntl_setpipe_size, pipe_with};

pub(super) const PIPE_SIZE: usize = 1 << 20;
/// Only so many get that size. The kernel gives a user 64 MiB of pipes, and stalled tunnels fill theirs.
const MAX_LARGE: usize = 16;
const SPARE_SIZE: usize = 128 << 10;

pub(crate) struct Pipes(Mutex<Stock>);

struct Stock {
    /// All of them large.
    idle: Vec<(OwnedFd, OwnedFd)>,
    /// How many more may be borrowed. Stalled tunnels must not use up the descriptors.
    allowance: usize,
    /// How many of the large ones are open.
    large: usize,
}

pub(super) struct Pipe<'p> {
    ends: Option<(OwnedFd, OwnedFd)>,
    /// The bytes in it.
    pub(super) held: usize,
    is_large: bool,
    home: &'p Pipes,
}

impl Pipes {
    pub(crate) fn new(allowance: usize) -> Self {
        Self(Mutex::new(Stock { idle: Vec::new(), allowance, large: 0 }))
    }

    pub(super) fn borrow(&self) -> Option<Pipe<'_>> {
        let mut stock = self.0.lock();
        let left = stock.allowance.checked_sub(1)?;
        let (ends, is_large) = stock.idle.pop().map(|ends| (ends, true)).or_else(|| {
            let ends = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            let is_large = stock.large < MAX_LARGE;
            stock.large += usize::from(is_large);
            // A smaller pipe only takes more calls.
            let _ = fcntl_setpipe_size(&ends.0, if is_large { PIPE_SIZE } else { SPARE_SIZE });
            Some((ends, is_large))
        })?;
        stock.allowance = left;
        Some(Pipe { ends: Some(ends), held: 0, is_large, home: self })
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
        match (self.is_large, self.held) {
            (true, 0) => stock.idle.extend(self.ends.take()),
            (true, _) => stock.large -= 1,
            (false, _) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_that_holds_bytes_is_never_reused() {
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
