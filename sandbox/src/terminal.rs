//! The user's terminal and standard streams, while a sandbox has them.

use std::io::{IsTerminal, stdin, stdout};
use std::os::fd::BorrowedFd;

use rustix::fs::{FileType, OFlags, SeekFrom, fcntl_getfl, fcntl_setfl, fstat, seek, tell};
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

/// Standard input, output and error, which are as they were once this is dropped.
///
/// gVisor makes them non-blocking for all who share them. In a file it keeps its own position for each
/// stream, from the file's start, and so would overwrite what is there unless they append.
pub(crate) struct Lent([Option<OFlags>; 3]);

impl Lent {
    pub(crate) fn new(is_gvisor: bool) -> Self {
        let flags = standard().map(|fd| fcntl_getfl(fd).ok());
        for (fd, flags) in standard().into_iter().zip(flags).skip(1) {
            let is_file =
                || fstat(fd).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
            if let Some(flags) = flags.filter(|_| is_gvisor && is_file()) {
                let _ = fcntl_setfl(fd, flags | OFlags::APPEND);
            }
        }
        Self(flags)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        for (fd, before) in standard().into_iter().zip(self.0) {
            let (Some(before), Ok(now)) = (before, fcntl_getfl(fd)) else { continue };
            if now.difference(before).contains(OFlags::APPEND) {
                let _ = seek(fd, SeekFrom::End(0));
            }
            let _ = fcntl_setfl(fd, before);
        }
    }
}

/// How much of standard input has been read, if it is a file.
pub(crate) fn input_position() -> Option<u64> {
    tell(stdin()).ok().filter(|&position| position > 0)
}

/// Inside the sandbox, undoes what gVisor does to the streams.
pub(crate) fn take_over(input_position: Option<u64>) {
    // Each call fails only for a stream that is closed, or that an engine has made a pipe.
    for fd in standard() {
        // Where two of them are one file, it leaves one non-blocking, which few programs survive.
        let _ = rustix::io::ioctl_fionbio(fd, false);
    }
    let _ = input_position.map(|position| seek(stdin(), SeekFrom::Start(position)));
}

fn standard() -> [BorrowedFd<'static>; 3] {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()]
}
