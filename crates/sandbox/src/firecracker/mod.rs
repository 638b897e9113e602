//! A Firecracker microVM whose only way out is one session's sockets.
//!
//! The guest's half is in `deploy/firecracker/guest`. No Portcullis process stays running on the host:
//! Firecracker itself connects to the sockets.

mod folder;
mod job;

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context as _;

pub use folder::{Vm, prepare};
pub use job::exec;

/// Firecracker listens here, and takes the guest's port N to this name with `_N` added.
const VSOCK: &str = "v.sock";

/// In the guest: becomes `command`, under the seccomp filter of every other sandbox.
pub fn confine(command: &[String]) -> anyhow::Result<Infallible> {
    let (program, arguments) = command.split_first().context("there is no command")?;
    crate::init::seccomp::filter()?.apply().context("cannot apply the seccomp filter")?;
    Err(Command::new(program).args(arguments).exec()).context(format!("cannot run {program}"))
}
