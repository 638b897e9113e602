//! The sandbox's first process. It confines itself, bridges to the gate, and runs the command.
//!
//! When it ends, the kernel kills all that is left. Nothing inside can signal or trace it, and it holds
//! nothing that the command may not have.

mod bridge;
mod landlock;
mod monitor;
mod pipes;
mod pty;
pub(crate) mod seccomp;

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context as _, bail};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal, WaitOptions};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};

use crate::control::{self, ControlMessage, ExitReport, Start};
use crate::folders::entries;
use crate::plan::{RUN_DIR, WORK};
use crate::print_note;
use crate::signals::killed_by;
pub(crate) use landlock::can_scope_sockets;
use monitor::ResourceMonitor;
use pipes::OutputPipes;
use pty::Pty;

/// Returns the command's exit status.
pub fn init() -> anyhow::Result<u8> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    close_inherited();
    let control = std::os::unix::net::UnixStream::connect(format!("{RUN_DIR}/{}", control::SOCKET));
    let control = control.context("cannot reach the supervisor")?;
    control::receive_streams(&control).context("cannot take the standard streams")?;
    control.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(control))
}

async fn serve(control: std::os::unix::net::UnixStream) -> anyhow::Result<u8> {
    let mut messages = BufReader::new(UnixStream::from_std(control)?).lines();
    let Some(ControlMessage::Start(start)) = next(&mut messages).await else {
        bail!("the supervisor has exited")
    };
    confine(&start).await?;
    if start.folder != std::path::Path::new(WORK) {
        // It fails only where a mount has taken the name.
        let _ = std::os::unix::fs::symlink(&start.folder, WORK);
    }
    let mut exit_report = ExitReport::default();
    let status = run(*start, &mut messages, &mut exit_report).await?;
    if messages.get_mut().write_u8(exit_report.byte()).await.is_ok() {
        while next(&mut messages).await.is_some() {}
    }
    Ok(status)
}

/// Applies seccomp and Landlock, and opens the ports that lead to the gate.
async fn confine(start: &Start) -> anyhow::Result<()> {
    start.filter.apply().context("cannot apply the seccomp filter")?;
    if let Some(forwards) = &start.forwards {
        bridge::start(forwards).await.context("cannot listen on loopback")?;
    }
    landlock::scope_sockets().context("cannot apply Landlock")?;
    if let Some(noexec_paths) = &start.noexec_paths
        && !landlock::enforce_noexec(noexec_paths).context("cannot apply Landlock")?
    {
        print_note(
            "without Landlock, as Linux 5.19 has it, programs in the work folder can run under this runtime\r",
        );
    }
    Ok(())
}

/// Whatever the user's shell left open must not reach the command.
fn close_inherited() {
    let names = entries("/proc/self/fd".as_ref()).map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for fd in open {
        if fd > 2 {
            let _ = nix::unistd::close(fd);
        }
    }
}

async fn next(messages: &mut Lines<BufReader<UnixStream>>) -> Option<ControlMessage> {
    serde_json::from_str(&messages.next_line().await.ok()??).ok()
}

async fn run(
    mut start: Start,
    messages: &mut Lines<BufReader<UnixStream>>,
    exit_report: &mut ExitReport,
) -> anyhow::Result<u8> {
    process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let mut resource_monitor = ResourceMonitor::start(&start.polled_limits, start.has_own_kernel);
    if start.has_image
        && let Ok(image) = std::env::var("PATH")
        && let Some(path) = start.environment.get_mut("PATH")
    {
        *path = format!("{image}:{path}");
    }
    let (program, arguments) = start.command.split_first().context("there is no command")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(&start.environment)
        .current_dir(&start.folder)
        .process_group(0);
    let pipes = if start.has_own_kernel { Some(OutputPipes::open(&mut command)?) } else { None };
    // It takes the place of the pipes.
    let pty = match start.window {
        Some(window) => Some(Pty::open(window, start.stderr_is_terminal, &mut command)?),
        None => None,
    };
    let mut children = signal(SignalKind::child())?;
    let child = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            let hint = match error.kind() {
                ErrorKind::PermissionDenied => {
                    "; only --profile build runs programs from a writable folder"
                }
                ErrorKind::NotFound if program.contains('/') => {
                    "; --work and --mount show the host's files"
                }
                _ => "",
            };
            print_note(format_args!("cannot run {program} in the sandbox: {error}{hint}\r"));
            return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    drop(command);
    // When memory runs out, the kernel kills the command before `init`.
    let _ = std::fs::write(format!("/proc/{}/oom_score_adj", child.as_raw_nonzero()), "1000");
    if let Some(pty) = &pty {
        pty.set_foreground(child);
    }
    let mut status = None;
    let mut waits_for_all = false;
    let code = loop {
        tokio::select! {
            _ = children.recv() => {
                let has_children = reap(child, &mut status);
                if let Some(code) = status.filter(|_| !(waits_for_all && has_children)) {
                    break code;
                }
            }
            () = resource_monitor.next_check() => resource_monitor.check(exit_report),
            message = next(messages) => match message {
                Some(ControlMessage::Signal(number)) => {
                    if let Some(signal) = Signal::from_named_raw(number) {
                        let _ = process::kill_process_group(child, signal);
                    }
                }
                Some(ControlMessage::Terminate) => {
                    // A shell ends at once, while the programs that it started may have output to save.
                    waits_for_all = true;
                    signal_all(Signal::TERM);
                    signal_all(Signal::CONT);
                }
                Some(ControlMessage::Resize(window)) => {
                    if let Some(pty) = &pty {
                        pty.resize(window);
                    }
                    // gVisor's terminals do not send it themselves.
                    let _ = process::kill_process_group(child, Signal::WINCH);
                }
                Some(ControlMessage::Start(_)) | None => return Ok(killed_by(Signal::KILL)),
            },
        }
    };
    resource_monitor.check_last(exit_report);
    if let Some(pty) = pty {
        pty.drain();
    }
    if let Some(pipes) = pipes {
        signal_all(Signal::KILL);
        pipes.drain();
    }
    Ok(code)
}

/// Every process of the sandbox but this one.
fn signal_all(signal: Signal) {
    // This is `kill(-1)`.
    let _ = process::kill_process_group(Pid::INIT, signal);
}

/// Reaps orphans too, and sets `code` once the command has ended. Returns whether any process is left.
fn reap(command: Pid, code: &mut Option<u8>) -> bool {
    loop {
        let (pid, status) = match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some(changed)) => changed,
            Ok(None) => return true,
            Err(_) => return false,
        };
        match status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)) {
            Some(status) if pid == command => *code = Some(status as u8),
            // There is no shell to bring it back from a Ctrl-Z.
            None if pid == command => _ = process::kill_process_group(command, Signal::CONT),
            _ => {}
        }
    }
}
