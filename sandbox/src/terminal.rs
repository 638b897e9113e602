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

/// Standard input, output and error, whose flags we share with the shell and its other commands.
///
/// gVisor makes them non-blocking, which is undone on drop. In a file it keeps its own position for each
/// stream, from the file's start, and so would overwrite what is there unless they append. That is never
/// undone, since another sandbox may be writing to the same open file.
pub(crate) struct Lent {
    was_nonblocking: [bool; 3],
    appending: Vec<BorrowedFd<'static>>,
}

impl Lent {
    pub(crate) fn new(is_gvisor: bool) -> Self {
        let was_nonblocking =
            standard().map(|fd| fcntl_getfl(fd).is_ok_and(|it| it.contains(OFlags::NONBLOCK)));
        let outputs = standard().into_iter().skip(1);
        let appending = outputs.filter(|&fd| is_gvisor && make_append(fd) == Ok(true)).collect();
        Self { was_nonblocking, appending }
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // These fail only for a stream that is closed.
        for (fd, was_nonblocking) in standard().into_iter().zip(self.was_nonblocking) {
            let _ = rustix::io::ioctl_fionbio(fd, was_nonblocking);
        }
        for fd in &self.appending {
            let _ = seek(fd, SeekFrom::End(0));
        }
    }
}

/// Leaves alone what is not a file, and says whether it was one.
fn make_append(fd: BorrowedFd<'_>) -> rustix::io::Result<bool> {
    let is_file = FileType::from_raw_mode(fstat(fd)?.st_mode).is_file();
    if is_file {
        fcntl_setfl(fd, fcntl_getfl(fd)? | OFlags::APPEND)?;
    }
    Ok(is_file)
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
