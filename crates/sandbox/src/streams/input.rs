//! Standard input. What the sandbox has not read of a file or a pipe stays for the shell's next command.

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

use rustix::event::PollFlags;
use rustix::fs::{FileType, SeekFrom, fstat, seek};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, read, write};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};
use rustix::stdio::stdin;

use super::{is_ready, terminal, wait};

pub(super) struct Input {
    /// Ours, and the sandbox's, by which we see what it has left unread.
    pipe: Option<(PipeWriter, PipeReader)>,
    relay: Option<JoinHandle<io::Result<()>>>,
}

impl Input {
    /// Also gives the sandbox's end.
    pub(super) fn open() -> io::Result<(Self, OwnedFd)> {
        let (theirs, ours) = io::pipe()?;
        ioctl_fionbio(&ours, true)?;
        Ok((Self { pipe: Some((ours, theirs.try_clone()?)), relay: None }, theirs.into()))
    }

    pub(super) fn start(&mut self, is_interactive: bool, ended: PipeReader) -> io::Result<()> {
        let Some((ours, theirs)) = self.pipe.take() else { return Ok(()) };
        let kind = fstat(stdin()).map(|it| FileType::from_raw_mode(it.st_mode));
        let relay = move || match kind {
            Ok(FileType::Fifo) => lend_pipe(&ours, &theirs, &ended),
            Ok(FileType::RegularFile) => lend_file(ours, &theirs, &ended),
            _ => copy(
                &ours,
                &ended,
                io::stdin().is_terminal() && !is_interactive,
                &mut Progress::default(),
            ),
        };
        self.relay = Some(std::thread::Builder::new().name("stdin".into()).spawn(relay)?);
        Ok(())
    }

    pub(super) fn has_started(&self) -> bool {
        self.pipe.is_none()
    }

    /// An input that fails is one that has ended.
    pub(super) fn finish(&mut self) {
        let _ = self.relay.take().map(JoinHandle::join);
    }
}

#[derive(Default)]
struct Progress {
    read: u64,
    written: u64,
}

/// With `takes_turns`, a terminal is read only while the shell and the rest of the pipeline do not want it.
fn copy(
    to: &PipeWriter,
    ended: &PipeReader,
    takes_turns: bool,
    progress: &mut Progress,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while wait(stdin(), PollFlags::IN, ended)? {
        if takes_turns && !terminal::is_free() {
            is_ready(ended, PollFlags::IN, 100);
            continue;
        }
        let mut rest = match read(stdin(), &mut buffer[..]) {
            Ok(0) => break,
            Ok(length) => &buffer[..length],
            Err(Errno::AGAIN | Errno::INTR) => continue,
            Err(error) => return Err(error.into()),
        };
        progress.read += rest.len() as u64;
        while !rest.is_empty() && wait(to, PollFlags::OUT, ended)? {
            let length = match write(to, rest) {
                Err(Errno::AGAIN) => 0,
                written => written?,
            };
            progress.written += length as u64;
            rest = &rest[length..];
        }
    }
    Ok(())
}

fn lend_file(ours: PipeWriter, theirs: &PipeReader, ended: &PipeReader) -> io::Result<()> {
    let mut progress = Progress::default();
    copy(&ours, ended, false, &mut progress)?;
    drop(ours);
    wait(ended, PollFlags::IN, ended)?;
    // The sandbox may have filled the pipe itself.
    let unread = progress.read - progress.written + ioctl_fionread(theirs)?.min(progress.written);
    seek(stdin(), SeekFrom::Current(-unread.cast_signed()))?;
    Ok(())
}

/// Copies a page without taking it, and takes it once the sandbox has.
fn lend_pipe(ours: &PipeWriter, theirs: &PipeReader, ended: &PipeReader) -> io::Result<()> {
    // A pipe of one page has room only when it is empty.
    let mut page = vec![0; fcntl_setpipe_size(ours, 1)?];
    while wait(stdin(), PollFlags::IN, ended)? && wait(ours, PollFlags::OUT, ended)? {
        let lent = match tee(stdin(), ours, page.len(), SpliceFlags::NONBLOCK) {
            Ok(0) => break,
            Err(Errno::AGAIN | Errno::INTR) => continue,
            lent => lent?,
        };
        let unread = if wait(ours, PollFlags::OUT, ended)? { 0 } else { ioctl_fionread(theirs)? };
        let taken = lent.saturating_sub(unread.try_into().unwrap_or(usize::MAX));
        // Another reader of the user's may have been quicker.
        if taken > 0 && is_ready(stdin(), PollFlags::IN, 0) {
            read(stdin(), &mut page[..taken])?;
        }
    }
    Ok(())
}
