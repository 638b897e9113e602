//! The sandbox's first process. It confines itself, bridges to the gate, and runs the command.
//!
//! When it ends, the kernel kills all that is left. Nothing inside can signal or trace it, and it holds
//! nothing that the command may not have.

mod channel;
mod children;
mod exec;
mod landlock;
mod monitor;
mod network;
mod pipes;
mod pty;
pub(crate) mod seccomp;
mod settings;
mod user;

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context as _, bail};
use rustix::process::{self, DumpableBehavior, Pid, Resource, Rlimit, Signal};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};

use crate::control::{self, ControlMessage, ExitReport, STOPPED, Start};
use crate::folders::entries;
use crate::plan::{RUN_DIR, WORK};
use crate::print_note;
use crate::signals::killed_by;
use children::Children;
use exec::Executor;
pub use exec::exec_on_terminal;
pub(crate) use landlock::{can_scope_sockets, has_landlock};
use monitor::ResourceMonitor;
use pipes::OutputPipes;
use pty::Pty;

/// Returns the command's exit status.
pub fn init(leave_root: bool) -> anyhow::Result<u8> {
    if leave_root {
        user::leave_root().context("cannot become the sandbox's user")?;
    }
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    close_inherited();
    let connect = || {
        let socket =
            std::os::unix::net::UnixStream::connect(format!("{RUN_DIR}/{}", control::SOCKET));
        socket.context("cannot reach the supervisor")
    };
    let control = connect()?;
    let channel = connect()?;
    control::receive_streams(&control).context("cannot take the standard streams")?;
    control.set_nonblocking(true)?;
    channel.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        serve(UnixStream::from_std(control)?, UnixStream::from_std(channel)?).await
    })
}

async fn serve(control: UnixStream, channel: UnixStream) -> anyhow::Result<u8> {
    let mut messages = BufReader::new(control).lines();
    let Some(ControlMessage::Start(start)) = next(&mut messages).await else {
        bail!("the supervisor has exited")
    };
    confine(&start).await?;
    if start.folder != std::path::Path::new(WORK) {
        // A lasting home has an earlier run's. They fail only where a mount has taken the name.
        let _ = std::fs::remove_dir(WORK);
        if std::fs::read_link(WORK).is_ok_and(|it| it != start.folder) {
            let _ = std::fs::remove_file(WORK);
        }
        let _ = std::os::unix::fs::symlink(&start.folder, WORK);
    }
    start.settings.iter().for_each(settings::apply);
    let mut exit_report = ExitReport::default();
    let status = run(*start, channel, &mut messages, &mut exit_report).await?;
    if messages.get_mut().write_u8(exit_report.byte()).await.is_ok() {
        while next(&mut messages).await.is_some() {}
    }
    Ok(status)
}

/// Applies seccomp and Landlock, and opens the ports that lead to the gate.
async fn confine(start: &Start) -> anyhow::Result<()> {
    start.filter.apply().context("cannot apply the seccomp filter")?;
    if let Some(network) = &start.network {
        network::start(network).await.context("cannot listen on loopback")?;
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
    channel: UnixStream,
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
    let mut child_signals = signal(SignalKind::child())?;
    let child = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => {
            let (status, message) = failure_to_run(program, &error);
            print_note(format_args!("{message}\r"));
            return Ok(status);
        }
    };
    drop(command);
    // When memory runs out, the kernel kills the command before `init`.
    let _ = std::fs::write(format!("/proc/{}/oom_score_adj", child.as_raw_nonzero()), "1000");
    if let Some(pty) = &pty {
        pty.set_foreground(child)?;
    }
    // Each of the sandbox's connections takes two descriptors here.
    let most = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let children = Arc::<Children>::default();
    tokio::spawn(channel::serve(channel, Executor::new(&start, children.clone())));
    let mut status = None;
    let mut waits_for_all = false;
    let code = loop {
        tokio::select! {
            _ = child_signals.recv() => {
                let reaped = children.reap(child);
                status = status.or(reaped.status);
                if let Some(code) = status.filter(|_| !(waits_for_all && reaped.has_children)) {
                    break code;
                }
                if reaped.has_stopped {
                    let _ = messages.get_mut().write_u8(STOPPED).await;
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

/// The exit status that a shell would give, and what to tell the user.
fn failure_to_run(program: &str, error: &std::io::Error) -> (u8, String) {
    let (status, hint) = match error.kind() {
        ErrorKind::PermissionDenied => {
            (126, "; it needs chmod +x, and in a writable folder --profile build")
        }
        ErrorKind::NotFound if program.contains('/') => {
            (127, "; --work and --mount show the host's files")
        }
        ErrorKind::NotFound => (127, ""),
        _ => (126, ""),
    };
    (status, format!("cannot run {program} in the sandbox: {error}{hint}"))
}
