//! The user's terminal, while a sandbox has its keys.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{
    LocalModes, OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcgetwinsize,
    tcsetattr, tcsetwinsize,
};

use super::is_ready;
use crate::control::Window;

/// Every key goes to the sandbox as it is typed, until this is dropped.
pub(super) struct Raw(Termios);

impl Raw {
    pub(super) fn enter() -> io::Result<Self> {
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    /// Unread input goes too: a sandbox can make a terminal type its answers, and the shell would run them.
    fn drop(&mut self) {
        let _ = tcflush(stdin(), QueueSelector::IFlush);
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

pub(super) fn window(terminal: BorrowedFd<'_>) -> Window {
    let size = tcgetwinsize(terminal);
    size.map_or(Window { rows: 24, columns: 80 }, |it| Window {
        rows: it.ws_row,
        columns: it.ws_col,
    })
}

/// A new terminal of the same size, only to write to: our end, and the sandbox's.
pub(super) fn like(terminal: BorrowedFd<'_>) -> io::Result<(OwnedFd, OwnedFd)> {
    let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&ours)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    let mut modes = tcgetattr(&theirs)?;
    modes.make_raw();
    tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    tcsetwinsize(&ours, tcgetwinsize(terminal)?)?;
    Ok((ours, theirs))
}

/// Whether the shell has given the terminal to our launcher. We are in a session of our own, so the
/// kernel would not stop us from taking the shell's keys.
pub(super) fn is_in_foreground() -> bool {
    let launcher = rustix::process::Pid::as_raw(rustix::process::getppid());
    let stat = std::fs::read_to_string(format!("/proc/{launcher}/stat")).unwrap_or_default();
    let fields: Vec<&str> =
        stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    // Its group, and its terminal's.
    matches!(fields[..], [_, _, group, _, _, foreground, ..] if foreground == group || foreground == "-1")
}

/// A pager at the pipeline's end reads key by key.
pub(super) fn is_free() -> bool {
    tcgetattr(stdin()).is_ok_and(|it| it.local_modes.contains(LocalModes::ICANON))
        && is_in_foreground()
}

pub(super) fn discard_input() {
    if is_free() {
        let _ = tcflush(stdin(), QueueSelector::IFlush);
    }
}

/// A terminal answers in order, so once it has answered a question of ours, it has answered all.
pub(super) fn await_answers() {
    const QUESTION: &[u8] = b"\x1b[5n";
    const ANSWER: &[u8] = b"\x1b[0n";
    let deadline = Instant::now() + Duration::from_secs(1);
    if rustix::io::write(stdout(), QUESTION).is_err() {
        return;
    }
    let mut typed = Vec::new();
    // The sandbox may have asked the same, so read on until it is quiet.
    while Instant::now() < deadline {
        let mut buffer = [0; 1024];
        if is_ready(stdin(), PollFlags::IN, 50) {
            let Ok(length @ 1..) = rustix::io::read(stdin(), &mut buffer) else { return };
            typed.drain(..typed.len().saturating_sub(ANSWER.len()));
            typed.extend(&buffer[..length]);
        } else if typed.ends_with(ANSWER) {
            return;
        }
    }
}
