//! One sandbox from start to end: a session, a runtime, the command, and then nothing left.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, bail};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{Instrument as _, debug, debug_span};

use crate::control::{self, Ending, Order, Start};
use crate::folders::name_of;
use crate::gate::{Gate, Services, Wishes};
use crate::init::seccomp;
use crate::limits::{Limit, Limits};
use crate::plan::Plan;
use crate::record::{self, Recorder};
use crate::runtime::stage::Waiting;
use crate::runtime::{Invocation, Sandbox};
use crate::signals::{ORPHANED, Signals, exit_code, killed_by};
use crate::streams::Streams;
use crate::summary::{Outcome, Summary};
use crate::work::Work;
use crate::{Options, RuntimeName, environment, say};

/// As `timeout(1)` reports it.
const TIMED_OUT: u8 = 124;
/// How long a command that was asked to end may take over it.
const GRACE: Duration = Duration::from_secs(5);
/// An engine may have to pull its image first.
const START_PATIENCE: Duration = Duration::from_secs(600);

struct Keeper<'a> {
    options: &'a Options,
    limits: Limits,
    wishes: &'a Wishes,
    signals: &'a mut Signals,
    streams: &'a mut Streams,
    work: &'a mut Work,
    hit: BTreeSet<Limit>,
    stopped_because: Option<String>,
    /// Dropped when the command has ended.
    over: Option<oneshot::Sender<()>>,
}

/// Runs the command for the launcher with this pid, and gives its exit status.
pub fn supervise(options: &Options, launcher: i32) -> anyhow::Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut signals = Signals::listen()?;
        // In a session of its own, it also outlives a kill of the launcher's whole group.
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(ORPHANED))?;
        let parent = Pid::as_raw(rustix::process::getppid());
        anyhow::ensure!(parent == launcher, "the launcher has ended");
        keep(options, &mut signals).instrument(debug_span!("run", id = tracing::field::Empty)).await
    })
}

async fn keep(options: &Options, signals: &mut Signals) -> anyhow::Result<u8> {
    anyhow::ensure!(
        !options.offline || options.forwards.is_empty(),
        "--forward leads through the gate, and with --network none there is no gate"
    );
    let limits = Limits::of(options)?;
    let wishes = Wishes::of(options)?;
    record::sweep().await;
    let mut record = Recorder::begin(options)?;
    tracing::Span::current().record("id", record.id().as_str());
    debug!(cpus = limits.cpus, memory = %limits.memory, pids = limits.pids, timeout = %limits.timeout, "limits chosen");
    let folder = make_run_folder(options, &mut record)?;
    let mut streams = Streams::open().context("cannot relay the standard streams")?;
    let waiting = Sandbox::prepare(options, limits, folder.path(), &streams)?;
    let services = Services::find(options, &wishes.config).await?;
    let mut work =
        Work::open(options, &wishes.config, record.id().as_str(), &name_of(folder.path())?)?;
    let summary = Summary::prepare(options, record.id())?;
    let gate = match services {
        Some(services) => Some(Gate::open(services, options, &wishes, &mut record).await?),
        None => None,
    };
    let (over, is_over) = oneshot::channel();

    let mut keeper = Keeper {
        options,
        limits,
        wishes: &wishes,
        signals,
        streams: &mut streams,
        work: &mut work,
        hit: BTreeSet::new(),
        stopped_because: None,
        over: Some(over),
    };
    let contained = async {
        let status = match summary.begin(gate.as_ref()) {
            Ok(()) => keeper.contain(waiting, gate.as_ref(), folder.path()).await,
            Err(error) => Err(error),
        };
        keeper.over = None;
        keeper.clear_up(status).await
    };
    // The session ends while the runtime clears up.
    let (status, session) =
        tokio::join!(contained, async { gate.as_ref()?.last_until(is_over).await });
    if let Some(gate) = gate {
        gate.close(&wishes).await;
    }
    record.session_ended(session.as_ref());
    let outcome = Outcome { status: status?, limits, hit: keeper.hit, session };
    debug!(status = outcome.status, limits_hit = ?outcome.hit, "run ended");
    record.ended(&outcome);
    summary.tell(options, &wishes, &outcome)?;
    Ok(outcome.status)
}

/// The keeper's own. Making and deleting it on a disk takes a tenth of a short run, so it is in memory.
/// But for an image it holds our libraries, and /dev/shm may be noexec.
fn make_run_folder(options: &Options, record: &mut Recorder) -> anyhow::Result<TempDir> {
    if options.image.is_none()
        && let Ok(folder) = record.temporary_folder("/dev/shm")
    {
        return Ok(folder);
    }
    record.temporary_folder("/tmp")
}

impl Keeper<'_> {
    async fn contain(
        &mut self,
        waiting: Option<Waiting>,
        gate: Option<&Gate>,
        folder: &Path,
    ) -> anyhow::Result<u8> {
        let options = self.options;
        let limits = self.limits;
        let plan = Plan::new(options, self.work, gate.and_then(Gate::folder), folder)?;
        let environment = environment::of(options, self.wishes, gate, self.work, &plan.ours)?;
        let socket = plan.ours.join(control::SOCKET);
        let listener = UnixListener::bind(&socket)?;
        fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
        let user =
            if options.runtime == RuntimeName::Bwrap { plan.owner } else { plan.unmapped_user() };
        let mut invocation = Invocation { command: options.command.clone(), environment };
        let mut sandbox = Sandbox::start(
            options,
            waiting,
            plan,
            limits,
            self.work,
            self.streams,
            &mut invocation,
        )
        .await?;

        let status = self.start_command(&mut sandbox, listener, invocation, user, gate).await;
        sandbox.end().await;
        status
    }

    /// Waits for `init` to connect, has it start the command, and gives the exit status.
    async fn start_command(
        &mut self,
        sandbox: &mut Sandbox,
        listener: UnixListener,
        invocation: Invocation,
        user: (u32, u32),
        gate: Option<&Gate>,
    ) -> anyhow::Result<u8> {
        let options = self.options;
        // While the runtime starts.
        let filter = seccomp::filter()?;
        debug!("waiting for init to connect");
        let (mut control, _) = tokio::select! {
                    control = listener.accept() => control?,
                    status = sandbox.child.wait() => return Err(sandbox.failure_to_start(status?).await),
                    () = sleep(START_PATIENCE) => bail!("the sandbox did not start within {} s", START_PATIENCE.as_secs()),
                    signal = self.signals.ending() => return Ok(killed_by(signal)),
        };
        drop(listener);
        sandbox.has_started = true;
        let watch = sandbox.check_limits(control.peer_cred()?.pid())?;
        self.work.check_mounts()?;
        let ends = match options.runtime {
            RuntimeName::Podman | RuntimeName::Docker => Some(self.streams.ends()?),
            RuntimeName::Bwrap | RuntimeName::Gvisor => None,
        };
        self.streams.begin(user)?;
        control::send_streams(&control, ends.as_ref()).context("cannot reach the sandbox")?;
        drop(ends);
        let start = Start {
            command: invocation.command,
            environment: invocation.environment,
            filter,
            has_image: options.image.is_some(),
            folder: self.work.start.clone(),
            programs: sandbox.programs.take(),
            forwards: gate.map(|_| options.forwards.clone()),
            window: self.streams.window(),
            stderr_is_terminal: std::io::stderr().is_terminal(),
            has_own_kernel: options.runtime == RuntimeName::Gvisor,
            watch,
        };
        let order = Order::Start(Box::new(start));
        control.write_all(&order.line()).await.context("cannot reach the sandbox")?;
        debug!("command started");
        self.attend(sandbox, control).await
    }

    /// Makes the host's folders safe first, since the output's reader may take any time.
    async fn clear_up(&mut self, status: anyhow::Result<u8>) -> anyhow::Result<u8> {
        debug!("sandbox ended; checking its folders");
        let changes = self.work.finish();
        let was_stopped =
            !status.as_ref().is_ok_and(|&it| it < 128) || self.hit.contains(&Limit::Timeout);
        let written = tokio::select! {
            written = self.streams.finish() => written,
            () = sleep(GRACE), if was_stopped => Ok(()),
            _ = self.signals.ending() => Ok(()),
        };
        self.streams.give_back();
        if let Some(why) = &self.stopped_because {
            say(format_args!("the sandbox was stopped: {why}"));
        }
        changes.tell();
        written.context("cannot write the sandbox's output")?;
        status
    }

    /// Passes signals on until the command ends or has to, and gives its exit status.
    async fn attend(
        &mut self,
        sandbox: &mut Sandbox,
        mut control: UnixStream,
    ) -> anyhow::Result<u8> {
        let mut deadline = Instant::now() + self.limits.timeout.0;
        // Set once the command has been asked to end: the status if it has to be killed.
        let mut status_if_killed = None;
        let mut is_listening = true;
        let mut has_ended = false;
        let status = loop {
            let signal = tokio::select! {
                biased;
                ending = control.read_u8(), if is_listening => {
                    has_ended = ending.is_ok();
                    let ending = ending.map(Ending::from_byte).unwrap_or_default();
                    self.hit.extend(sandbox.limits_hit().chain(ending.limits_hit()));
                    is_listening = false;
                    self.over = None;
                    let _ = control.shutdown().await;
                    continue;
                }
                status = sandbox.child.wait() => break exit_code(status?),
                () = sleep_until(deadline) => {
                    if let Some(status) = status_if_killed {
                        break status;
                    }
                    debug!("time limit reached; asking the command to end");
                    self.hit.insert(Limit::Timeout);
                    status_if_killed = Some(TIMED_OUT);
                    deadline = Instant::now() + GRACE;
                    let _ = tokio::time::timeout(GRACE, control.write_all(&Order::Terminate.line())).await;
                    continue;
                }
                signal = self.signals.next() => signal,
                why = self.work.alarm() => {
                    self.stopped_because = Some(why);
                    break killed_by(Signal::KILL);
                }
            };
            let order = match (signal, self.streams.window()) {
                (ORPHANED, _) => break killed_by(Signal::KILL),
                (Signal::WINCH, Some(window)) => Order::Resize(window),
                _ => Order::Signal(signal.as_raw()),
            };
            if matches!(signal, Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT)
                && Instant::now() + GRACE < deadline
            {
                deadline = Instant::now() + GRACE;
                status_if_killed = Some(killed_by(signal));
            }
            // A sandbox that has stopped listening is about to be seen to end.
            let _ = tokio::time::timeout(GRACE, control.write_all(&order.line())).await;
        };
        self.hit.extend(sandbox.limits_hit());
        drop(control);
        if self.hit.contains(&Limit::Timeout) {
            return Ok(TIMED_OUT);
        }
        // Under gVisor the victim is a part of its kernel, and what it reports is only a failure.
        let status_is_unclear =
            !has_ended || self.options.runtime == RuntimeName::Gvisor && status != 0;
        let was_killed = status_is_unclear && self.hit.contains(&Limit::Memory);
        Ok(if was_killed { killed_by(Signal::KILL) } else { status })
    }
}
