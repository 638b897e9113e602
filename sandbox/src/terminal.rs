//! The user's terminal and standard streams, while a sandbox has them.

use std::io::{IsTerminal, stderr, stdin, stdout};
use std::os::fd::AsFd;

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::control::Window;

/// Every key goes to the sandbox as it is typed, until this is dropped.
pub(crate) struct Raw(Termios);

impl Raw {
    /// `None` unless both input and output are a terminal.
    pub(crate) fn enter() -> Option<Self> {
        let before = tcgetattr(stdin()).ok().filter(|_| stdout().is_terminal())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }

    pub(crate) fn window(&self) -> Window {
        let size = tcgetwinsize(stdout());
        size.map_or(Window { rows: 24, columns: 80 }, |size| Window {
            rows: size.ws_row,
            columns: size.ws_col,
        })
    }
}

impl Drop for Raw {
    /// Unread input goes too: a sandbox can make a terminal type its answers, and the shell would run them.
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Flush, &self.0);
    }
}

/// Whether standard input, output and error block. gVisor changes that for all who share them.
pub(crate) fn blocking() -> [bool; 3] {
    [stdin().as_fd(), stdout().as_fd(), stderr().as_fd()]
        .map(|fd| !fcntl_getfl(fd).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK)))
}

pub(crate) fn set_blocking(blocking: [bool; 3]) {
    for (fd, blocks) in
        [stdin().as_fd(), stdout().as_fd(), stderr().as_fd()].into_iter().zip(blocking)
    {
        // It fails only for one that is closed.
        let _ = rustix::io::ioctl_fionbio(fd, !blocks);
    }
}
