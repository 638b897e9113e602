//! The process that the user started. It stands for the sandbox, and cleans up only if the keeper dies.

use std::future::poll_fn;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::task::Poll;

use anyhow::Context as _;
use rustix::process::{Pid, Signal};
use tokio::signal::unix::{self, SignalKind};

use crate::{Options, keeper, record};

/// Holds the launcher's pid in its keeper.
const LAUNCHER: &str = "PORTCULLIS_LAUNCHER";
/// What the kernel tells a keeper whose launcher has died.
pub(crate) const ORPHANED: Signal = Signal::POWER;
const PASSED_ON: [Signal; 7] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];

/// Runs the command, and gives its exit status. The program starts itself again as the keeper, with
/// the same arguments, which have to lead here again.
pub fn run(options: &Options) -> anyhow::Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut signals = Signals::listen()?;
        let Ok(launcher) = std::env::var(LAUNCHER) else { return launch(&mut signals).await };
        // In a session of its own, it also outlives a kill of the launcher's whole group.
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(ORPHANED))?;
        anyhow::ensure!(
            Pid::as_raw(rustix::process::getppid()).to_string() == launcher,
            "the launcher has ended"
        );
        keeper::keep(options, &mut signals).await
    })
}

async fn launch(signals: &mut Signals) -> anyhow::Result<u8> {
    let mut keeper = tokio::process::Command::new(std::env::current_exe()?);
    keeper.args(std::env::args_os().skip(1)).env(LAUNCHER, std::process::id().to_string());
    let mut keeper = keeper.spawn().context("cannot start the sandbox's keeper")?;
    let pid = keeper
        .id()
        .and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
        .context("the keeper has no pid")?;
    let status = loop {
        tokio::select! {
            status = keeper.wait() => break status?,
            signal = signals.next() => { let _ = rustix::process::kill_process(pid, signal); }
        }
    };
    if status.signal().is_some() {
        record::sweep().await;
        crate::work::finish_killed()?;
    }
    Ok(exit_code(status))
}

/// As a shell reports it.
pub(crate) fn exit_code(status: ExitStatus) -> u8 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .and_then(|code| code.try_into().ok())
        .unwrap_or(1)
}

pub(crate) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    fn listen() -> std::io::Result<Self> {
        let listen =
            |signal: Signal| Ok((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        PASSED_ON.into_iter().chain([ORPHANED]).map(listen).collect::<Result<_, _>>().map(Self)
    }

    /// The next one that asks for more than a redraw.
    pub(crate) async fn ending(&mut self) -> Signal {
        loop {
            match self.next().await {
                Signal::WINCH => {}
                signal => return signal,
            }
        }
    }

    pub(crate) async fn next(&mut self) -> Signal {
        poll_fn(|cx| {
            let arrived = self
                .0
                .iter_mut()
                .find_map(|(signal, stream)| stream.poll_recv(cx).is_ready().then_some(*signal));
            arrived.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}
