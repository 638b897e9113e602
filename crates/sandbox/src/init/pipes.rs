//! Pipes inside gVisor for the command's output. A large write to a host pipe ends short there,
//! and a program that does not expect that, such as `python -u`, loses the rest.

use std::fs::File;
use std::io::{self, PipeWriter};
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::thread::JoinHandle;

use rustix::fs::{FileType, fstat};
use rustix::stdio::{stderr, stdout};

use super::pty::copy_and_flush;
use crate::streams::is_same_stream;

#[derive(Default)]
pub(super) struct OutputPipes(Vec<JoinHandle<io::Result<()>>>);

impl OutputPipes {
    pub(super) fn open(command: &mut Command) -> io::Result<Self> {
        let mut pipes = Self::default();
        let output = pipes.relay_to(stdout())?;
        let errors = match &output {
            // One pipe keeps the order of the two.
            Some(output) if is_same_stream(stdout(), stderr()) => Some(output.try_clone()?),
            _ => pipes.relay_to(stderr())?,
        };
        if let Some(output) = output {
            command.stdout(output);
        }
        if let Some(errors) = errors {
            command.stderr(errors);
        }
        Ok(pipes)
    }

    /// `None` for a terminal.
    fn relay_to(&mut self, stream: BorrowedFd<'_>) -> io::Result<Option<PipeWriter>> {
        if FileType::from_raw_mode(fstat(stream)?.st_mode) != FileType::Fifo {
            return Ok(None);
        }
        let (reader, writer) = io::pipe()?;
        let to = File::from(stream.try_clone_to_owned()?);
        self.0.push(std::thread::Builder::new().spawn(move || copy_and_flush(reader, to))?);
        Ok(Some(writer))
    }

    /// Once no process is left that could write.
    pub(super) fn drain(self) {
        // A relay fails only when its reader has gone.
        for relay in self.0 {
            let _ = relay.join();
        }
    }
}
