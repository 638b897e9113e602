//! One sandbox from start to end: a session, a runtime, the command, and then nothing left.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, bail};
use portcullis_files::Period;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{Instrument as _, debug, debug_span};

use crate::channel::Channel;
use crate::control::{self, AllowedPorts, ControlMessage, ExitReport, Network, STOPPED, Start};
use crate::folders::{make_folder, name_of};
use crate::gate::{Gate, ResolvedOptions, Services};
use crate::home::Home;
use crate::init::seccomp;
use crate::job::{self, Job};
use crate::limits::{Limit, ResourceLimits};
use crate::options::split_port;
use crate::plan::Plan;
use crate::publish::Published;
use crate::record::{self, LiveRecord};
use crate::runtime::stage::PendingStage;
use crate::runtime::{Invocation, Sandbox};
use crate::signals::{ORPHANED, Signals, exit_code, is_terminating, killed_by};
use crate::streams::Streams;
use crate::summary::{Reporter, RunOutcome};
use crate::work::Work;
use crate::{RunOptions, RuntimeName, environment, known_hosts, print_note, remote, trust};

/// As `timeout(1)` reports it.
pub const TIMED_OUT: u8 = 124;
/// How long a command that was asked to end may take to do so.
pub(crate) const GRACE_PERIOD: Duration = Duration::from_secs(5);
/// An engine may have to pull its image first.
const START_TIMEOUT: Duration = Duration::from_secs(600);

struct Supervisor<'a> {
    options: &'a RunOptions,
    limits: ResourceLimits,
    resolved: &'a ResolvedOptions,
    signals: &'a mut Signals,
    streams: &'a mut Streams,
    work: &'a mut Work,
    record: &'a mut LiveRecord,
    home: Option<Home>,
    /// They wait until the command starts.
    entrances: Option<(Published, UnixListener)>,
    limits_hit: BTreeSet<Limit>,
    stop_reason: Option<String>,
    /// Dropped when the command has ended.
    command_running: Option<oneshot::Sender<()>>,
}

/// Runs the command for the launcher with this pid, and returns its exit status.
pub fn supervise(options: RunOptions, launcher: i32) -> anyhow::Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut signals = Signals::listen()?;
        // In a session of its own, it also outlives a kill of the launcher's whole group.
        rustix::process::setsid()?;
        rustix::process::set_parent_process_death_signal(Some(ORPHANED))?;
        let parent = Pid::as_raw(rustix::process::getppid());
        anyhow::ensure!(parent == launcher, "the launcher has ended");
        run(options, &mut signals).instrument(debug_span!("run", id = tracing::field::Empty)).await
    })
}

async fn run(mut options: RunOptions, signals: &mut Signals) -> anyhow::Result<u8> {
    anyhow::ensure!(
        !options.offline || options.forwards.is_empty(),
        "--forward leads through the gate, and with --network none there is no gate"
    );
    anyhow::ensure!(
        !options.offline || !(options.ask || options.registries || !options.injections.is_empty()),
        "--ask, --inject and --registries need the gate, and with --network none there is no gate"
    );
    let resolved = ResolvedOptions::resolve(&mut options)?;
    let options = &options;
    let limits = ResourceLimits::of(options)?;
    let published = Published::bind(&options.published).await?;
    record::sweep().await;
    let mut record = LiveRecord::begin(options)?;
    tracing::Span::current().record("id", record.id().as_str());
    debug!(
        cpus = limits.cpus,
        memory = %limits.memory,
        pids = limits.pids,
        timeout = %limits.timeout,
        "limits chosen"
    );
    let folder = make_run_folder(options, &mut record)?;
    make_folder(&folder.path().join("private"), 0o700)?;
    let remote = UnixListener::bind(folder.path().join(remote::SOCKET))?;
    record.note_socket(folder.path().join(remote::SOCKET))?;
    let mut streams = Streams::open().context("cannot relay the standard streams")?;
    let pending_stage = Sandbox::prepare(options, limits, folder.path(), &streams)?;
    if resolved.rules.may_intercept_tls() {
        trust::prepare();
    }
    let services = Services::find(options, &resolved.config).await?;
    let mut work =
        Work::open(options, &resolved.config, record.id().as_str(), &name_of(folder.path())?)?;
    let home = options.home.as_ref().map(|name| Home::open(name, work.owner)).transpose()?;
    let reporter = Reporter::prepare(options, record.id())?;
    let gate = match services {
        Some(services) => {
            Some(Gate::open(services, options, &resolved, work.fingerprints(), &mut record).await?)
        }
        None => None,
    };
    let (command_running, command_ended) = oneshot::channel();

    let mut supervisor = Supervisor {
        options,
        limits,
        resolved: &resolved,
        signals,
        streams: &mut streams,
        work: &mut work,
        record: &mut record,
        home,
        entrances: Some((published, remote)),
        limits_hit: BTreeSet::new(),
        stop_reason: None,
        command_running: Some(command_running),
    };
    let sandbox_run = async {
        let status = match reporter.begin(gate.as_ref()) {
            Ok(()) => supervisor.run_sandbox(pending_stage, gate.as_ref(), folder.path()).await,
            Err(error) => Err(error),
        };
        supervisor.command_running = None;
        supervisor.clean_up(status).await
    };
    // The session ends while the runtime cleans up.
    let (status, session) = tokio::join!(sandbox_run, async {
        gate.as_ref()?.keep_until(&resolved, command_ended).await
    });
    if let Some(gate) = gate {
        gate.close(&resolved).await;
    }
    let Supervisor { limits, limits_hit, .. } = supervisor;
    record.session_ended(session.as_ref());
    let outcome = RunOutcome { status: status?, limits, limits_hit, session };
    debug!(status = outcome.status, limits_hit = ?outcome.limits_hit, "run ended");
    record.ended(&outcome);
    reporter.print_report(options, &resolved, &outcome)?;
    Ok(outcome.status)
}

/// In memory, since making and deleting it on a disk takes a tenth of a short run. But for an
/// image it holds our libraries, and /dev/shm may be noexec.
fn make_run_folder(options: &RunOptions, record: &mut LiveRecord) -> anyhow::Result<TempDir> {
    if options.image.is_none()
        && let Ok(folder) = record.temporary_folder("/dev/shm")
    {
        return Ok(folder);
    }
    record.temporary_folder("/tmp")
}

impl Supervisor<'_> {
    async fn run_sandbox(
        &mut self,
        pending_stage: Option<PendingStage>,
        gate: Option<&Gate>,
        folder: &Path,
    ) -> anyhow::Result<u8> {
        let options = self.options;
        let limits = self.limits;
        let mut plan =
            Plan::new(options, self.work, self.home.as_ref(), gate.and_then(Gate::folder), folder)?;
        let environment = environment::of(options, self.resolved, gate, self.work, &mut plan)?;
        let network = gate.map(|_| self.network());
        if let Some(network) = &network {
            known_hosts::provide(&network.allowed, &mut plan)?;
        }
        let socket = plan.run_dir.join(control::SOCKET);
        let listener = UnixListener::bind(&socket)?;
        fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
        let is_mapped = match options.runtime {
            RuntimeName::Bwrap => true,
            RuntimeName::Gvisor => !crate::runtime::is_root(),
            RuntimeName::Podman | RuntimeName::Docker => false,
        };
        let user = if is_mapped { plan.owner } else { plan.unmapped_user() };
        let mut invocation = Invocation {
            command: options.command.clone(),
            environment,
            tools: self.resolved.additions.tools.clone(),
        };
        let mut sandbox = Sandbox::start(
            options,
            pending_stage,
            plan,
            limits,
            self.work,
            self.home.as_ref(),
            self.streams,
            &mut invocation,
        )
        .await?;

        let status = self.start_command(&mut sandbox, listener, invocation, user, network).await;
        sandbox.end().await;
        status
    }

    fn network(&self) -> Network {
        let of_flags = self.options.allow.iter().filter_map(|host| match split_port(host) {
            Ok((host, Some(port))) => Some(AllowedPorts { host, ports: vec![port] }),
            _ => None,
        });
        let mut allowed = self.resolved.rules.unusual_ports();
        allowed.extend(of_flags);
        Network { forwards: self.options.forwards.clone(), allowed }
    }

    /// Waits for `init` to connect, has it start the command, and returns the exit status.
    async fn start_command(
        &mut self,
        sandbox: &mut Sandbox,
        listener: UnixListener,
        invocation: Invocation,
        user: (u32, u32),
        network: Option<Network>,
    ) -> anyhow::Result<u8> {
        let options = self.options;
        // While the runtime starts.
        let filter = seccomp::filter()?;
        debug!("waiting for init to connect");
        let accept_both =
            async { std::io::Result::Ok((listener.accept().await?.0, listener.accept().await?.0)) };
        let (mut control, channel) = tokio::select! {
            both = accept_both => both?,
            status = sandbox.child.wait() => return Err(sandbox.failure_to_start(status?).await),
            () = sleep(START_TIMEOUT) => bail!("the sandbox did not start within {} s", START_TIMEOUT.as_secs()),
            signal = self.signals.next_interrupt() => return Ok(killed_by(signal)),
        };
        drop(listener);
        sandbox.has_started = true;
        let polled_limits = sandbox.check_limits(control.peer_cred()?.pid())?;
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
            noexec_paths: sandbox.noexec_paths.take(),
            network,
            settings: self.resolved.additions.settings.clone(),
            own_program: sandbox.own_program(),
            window: self.streams.window(),
            stderr_is_terminal: std::io::stderr().is_terminal(),
            has_own_kernel: options.runtime == RuntimeName::Gvisor,
            polled_limits,
        };
        let message = ControlMessage::Start(Box::new(start));
        control.write_all(&message.to_line()).await.context("cannot reach the sandbox")?;
        debug!("command started");
        let channel = Channel::open(channel).await.context("cannot reach the sandbox")?;
        let (extend, extensions) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        if let Some((published, remote)) = self.entrances.take() {
            tasks.spawn(remote::serve(remote, channel, published, extend));
        }
        self.wait_for_exit(sandbox, control, extensions).await
    }

    /// Makes the host's folders safe first, since the output's reader may take any time.
    async fn clean_up(&mut self, status: anyhow::Result<u8>) -> anyhow::Result<u8> {
        debug!("sandbox ended; checking its folders");
        let changes = self.work.finish();
        let was_stopped =
            !status.as_ref().is_ok_and(|&it| it < 128) || self.limits_hit.contains(&Limit::Timeout);
        let written = tokio::select! {
            written = self.streams.finish() => written,
            () = sleep(GRACE_PERIOD), if was_stopped => Ok(()),
            _ = self.signals.next_interrupt() => Ok(()),
        };
        self.streams.restore_terminal();
        if let Some(why) = &self.stop_reason {
            print_note(format_args!("the sandbox was stopped: {why}"));
        }
        changes.print_report();
        written.context("cannot write the sandbox's output")?;
        status
    }

    /// Passes signals on until the command ends or has to, and returns its exit status.
    async fn wait_for_exit(
        &mut self,
        sandbox: &mut Sandbox,
        mut control: UnixStream,
        mut extensions: mpsc::Receiver<Duration>,
    ) -> anyhow::Result<u8> {
        let started = Instant::now();
        let mut deadline = started + self.limits.timeout.0;
        self.record.note_time_left(self.limits.timeout.0);
        let mut job = Job::new();
        // Set once the command has been asked to end: the status if it has to be killed.
        let mut status_if_killed = None;
        let mut is_listening = true;
        let mut has_ended = false;
        let status = loop {
            let signal = tokio::select! {
                biased;
                exit_report = control.read_u8(), if is_listening => {
                    if matches!(exit_report, Ok(STOPPED)) {
                        send_all(&mut control, job.command_stopped(self.streams).await).await;
                        continue;
                    }
                    has_ended = exit_report.is_ok();
                    let exit_report = exit_report.map(ExitReport::from_byte).unwrap_or_default();
                    self.limits_hit.extend(sandbox.limits_hit().chain(exit_report.limits_hit()));
                    is_listening = false;
                    self.command_running = None;
                    let _ = control.shutdown().await;
                    continue;
                }
                status = sandbox.child.wait() => break exit_code(status?),
                () = sleep_until(deadline) => {
                    if let Some(status) = status_if_killed {
                        break status;
                    }
                    debug!("time limit reached; asking the command to end");
                    self.limits_hit.insert(Limit::Timeout);
                    status_if_killed = Some(TIMED_OUT);
                    deadline = Instant::now() + GRACE_PERIOD;
                    send(&mut control, &ControlMessage::Terminate).await;
                    continue;
                }
                signal = self.signals.next() => signal,
                Some(time) = extensions.recv(), if status_if_killed.is_none() => {
                    deadline = Instant::now() + time;
                    self.record.note_time_left(time);
                    self.limits.timeout = Period::seconds((deadline - started).as_secs());
                    continue;
                }
                () = job.next_check() => {
                    send_all(&mut control, job.check(self.streams).await).await;
                    continue;
                }
                why = self.work.alarm() => {
                    self.stop_reason = Some(why);
                    break killed_by(Signal::KILL);
                }
            };
            let message = match (signal, self.streams.window()) {
                (ORPHANED, _) => break killed_by(Signal::KILL),
                (Signal::WINCH, Some(window)) => ControlMessage::Resize(window),
                _ => ControlMessage::Signal(signal.as_raw()),
            };
            if is_terminating(signal) && Instant::now() + GRACE_PERIOD < deadline {
                deadline = Instant::now() + GRACE_PERIOD;
                status_if_killed = Some(killed_by(signal));
            }
            send(&mut control, &message).await;
            if is_terminating(signal) && job.is_suspended {
                send(&mut control, &job::resume()).await;
            }
        };
        self.limits_hit.extend(sandbox.limits_hit());
        drop(control);
        if self.limits_hit.contains(&Limit::Timeout) {
            return Ok(TIMED_OUT);
        }
        // Under gVisor the victim is a part of its kernel, and what it reports is only a failure.
        let status_is_unclear =
            !has_ended || self.options.runtime == RuntimeName::Gvisor && status != 0;
        let was_killed = status_is_unclear && self.limits_hit.contains(&Limit::Memory);
        Ok(if was_killed { killed_by(Signal::KILL) } else { status })
    }
}

/// A failure is ignored: a sandbox that has stopped listening is about to exit.
async fn send(control: &mut UnixStream, message: &ControlMessage) {
    let _ = tokio::time::timeout(GRACE_PERIOD, control.write_all(&message.to_line())).await;
}

async fn send_all(control: &mut UnixStream, messages: Vec<ControlMessage>) {
    for message in &messages {
        send(control, message).await;
    }
}
