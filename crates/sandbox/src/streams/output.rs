//! Standard output or error. A terminal gets only what [`Screen`] lets through, and all else the very bytes.

use std::io::{self, ErrorKind, IsTerminal, PipeReader};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::PollFlags;
use rustix::io::{Errno, read, write};
use tokio::sync::oneshot;

use super::escape_filter::Screen;
use super::{is_ready, terminal, wait};

pub(super) struct Output(oneshot::Receiver<io::Result<bool>>);

impl Output {
    /// Also gives the sandbox's end. If it `is_interactive`, `init` makes the command's terminal.
    pub(super) fn start(
        to: BorrowedFd<'static>,
        is_interactive: bool,
        ended: PipeReader,
    ) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = if to.is_terminal() && !is_interactive {
            terminal::like(to)?
        } else {
            io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into()))?
        };
        let screen = to.is_terminal().then(|| Screen::new(is_interactive));
        let (done, is_done) = oneshot::channel();
        let relay = move || match relay(ours, to, screen, &ended) {
            // The sandbox's own write fails next, as it would have.
            Err(error) if error.kind() == ErrorKind::BrokenPipe || to.is_terminal() => {
                done.send(Ok(false))
            }
            outcome => done.send(outcome),
        };
        std::thread::Builder::new().name("output".into()).spawn(relay)?;
        Ok((Self(is_done), theirs))
    }

    /// Says whether the terminal may have yet to answer a question of the sandbox's.
    pub(super) async fn finish(self) -> io::Result<bool> {
        self.0.await.unwrap_or(Ok(false))
    }
}

fn relay(
    from: OwnedFd,
    to: BorrowedFd<'_>,
    mut screen: Option<Screen>,
    ended: &PipeReader,
) -> io::Result<bool> {
    let mut buffer = vec![0; 64 << 10];
    // A helper of the runtime's may keep its end open after the sandbox has died.
    while wait(&from, PollFlags::IN, ended)? || is_ready(&from, PollFlags::IN, 0) {
        let bytes = match read(&from, &mut buffer[..]) {
            Ok(0) | Err(Errno::IO) => break,
            Err(Errno::INTR) => continue,
            length => &buffer[..length?],
        };
        write_all(to, screen.as_mut().map_or(bytes, |screen| screen.filter(bytes)))?;
    }
    let Some(screen) = screen else { return Ok(false) };
    write_all(to, screen.reset().as_bytes())?;
    Ok(screen.may_be_answered())
}

/// Another of the shell's commands may have made it non-blocking.
fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => _ = is_ready(to, PollFlags::OUT, 1000),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
