//! A service from start to end: load, confine, open the log, serve, and drain at a signal.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use portcullis_config::{Config, FixedConfig, LiveConfig, Mode, Snapshot, note_gate};
use portcullis_events::{AuditOptions, stderr};
use portcullis_files::Invalid;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::TaskTracker;

use crate::generation::Generation;
use crate::handover::{Greeting, Handover, Mailbox, door, sockets};
use crate::{Context, Successor, private, socket_owner, state_dir};

const LAST_WRITES: Duration = Duration::from_secs(2);

/// The proxy, or the mediator.
pub trait Service: Send + Sync + Sized + 'static {
    const NAME: &'static str;
    /// The starts of the fixed keys that it uses, and so has to be restarted for.
    const FIXED_KEYS: &'static [&'static str];
    /// Whether it goes on beside its successor. If not, it is drained and stopped first.
    const HAS_STREAMS: bool;

    /// What would make [`Self::start`] fail, as far as that shows while another process serves.
    fn preflight(fixed: &FixedConfig, live: &Arc<LiveConfig>) -> anyhow::Result<()>;

    /// Binds, spawns its tasks and returns.
    fn start(context: &Context) -> impl Future<Output = anyhow::Result<Self>>;

    /// Puts a snapshot in force, and gives an error for each file that it names and that cannot be used.
    /// Such a file must hold up no other change. This may block.
    fn reload(&self, snapshot: &Arc<Snapshot>) -> Vec<anyhow::Error>;

    /// Called after the drain and before the log closes, to record what is cut off.
    fn stop(&self) {}

    /// Once this returns, the service's stored state is its successor's. This may block.
    fn retire(&self, _successor: Successor) {}

    /// Answers a retired generation's [`Successor::ask`].
    fn answer(&self, _question: Value) -> Value {
        Value::Null
    }
}

/// How a service's process is set up.
pub struct Launch {
    /// Reads the config, at the start and for each reload. It must start no thread.
    pub load: Load,
    /// Whether standard input is a socket to a `serve` or a `run`.
    pub is_supervised: bool,
    /// Whether it takes the place of a process that has the same state, and yields to the next.
    pub take_over: bool,
    /// For the proxy, which confines itself: the command that runs its file broker.
    pub broker: Option<Command>,
}

pub(crate) type Load = Arc<dyn Fn() -> Result<Config, Invalid> + Send + Sync>;

/// Runs a service until SIGTERM or SIGINT, or until it has handed over and finished.
///
/// It confines the process and tunes its allocator, so call it before starting any thread.
pub fn run<S: Service>(mut launch: Launch) -> anyhow::Result<()> {
    let config = (launch.load)()?;
    state_dir::prepare(&config.fixed)?;
    note_gate(&config);
    if config.fixed.mode == Mode::Private {
        let slot = config.fixed.state_dir.clone();
        portcullis_files::mark_throwaway(move |path| private::is_cleared(&slot, path));
    }
    prepare_process()?;
    // Counted first, since a cgroup's quota is in files that a confined process cannot read.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    #[cfg(target_env = "gnu")]
    crate::heap::bound(cores);
    if let Some(broker) = launch.broker.take() {
        if config.fixed.mode == Mode::Gate
            && let Err(error) = socket_owner::open()
        {
            tracing::warn!("cannot look up local callers, so they need a session: {error}");
        }
        portcullis_confine::confine_proxy(&config, broker)?;
    }
    let snapshot = Arc::new(Snapshot::load(config.live)?);
    #[cfg(target_env = "gnu")]
    crate::heap::trim();
    stderr::start_queue()?;

    let mut given = launch.is_supervised.then(|| Mailbox::given(std::io::stdin())).flatten();
    if launch.take_over {
        sockets::keep_ports();
        given = Some(door::knock(&config.fixed, S::NAME)?);
    }
    let (mailbox, greeting) = given.unzip();
    let Greeting { takes_over, is_alone } = greeting.unwrap_or_default();
    let mut handover = None;
    if let Some(mailbox) = mailbox.as_ref().filter(|_| takes_over) {
        S::preflight(&config.fixed, &snapshot.config)?;
        audit_options(S::NAME, &config.fixed, &snapshot.config).prepare().check()?;
        handover = Some(mailbox.take_over(&config.fixed)?);
    }
    let generation = Generation {
        fixed: Arc::new(config.fixed),
        load: launch.load,
        has_parent: launch.is_supervised,
        is_alone,
        has_door: launch.take_over,
        mailbox,
        earlier: TaskTracker::new(),
    };
    live::<S>(generation, snapshot, handover, cores)
}

/// If its successor fails to start, a service takes over from itself, with the config that it had.
fn live<S: Service>(
    generation: Generation,
    mut snapshot: Arc<Snapshot>,
    mut from: Option<Handover>,
    cores: usize,
) -> anyhow::Result<()> {
    let mut finishing = Vec::new();
    loop {
        let mut runtime = new_runtime(cores)?;
        #[cfg(target_env = "gnu")]
        runtime.spawn(crate::heap::keep_trimming());
        let (retired, to) = match runtime.block_on(generation.serve::<S>(snapshot, from.take())) {
            Ok(Some(retired)) => retired,
            ended => {
                runtime.shutdown_background();
                return ended.map(drop);
            }
        };
        if !S::HAS_STREAMS {
            // So that no task of its own can touch the state again.
            runtime.shutdown_timeout(LAST_WRITES);
            runtime = new_runtime(1)?;
        }
        snapshot = retired.snapshot();
        let finish = runtime.block_on(async { retired.finish(generation.has_door) })?;
        let finish = generation.earlier.track_future(finish);
        finishing.push(std::thread::Builder::new().spawn(move || {
            runtime.block_on(finish);
            runtime.shutdown_background();
        })?);
        match to.release() {
            Ok(()) => break,
            Err(error) => {
                tracing::warn!("the new {} did not start, so this one goes on: {error}", S::NAME)
            }
        }
    }
    drop(generation);
    for thread in finishing {
        thread.join().map_err(|_| anyhow!("the retired {} has panicked", S::NAME))?;
    }
    Ok(())
}

/// The audit log and the sinks of one service, as a config has them.
pub fn audit_options(
    service: &'static str,
    fixed: &FixedConfig,
    live: &LiveConfig,
) -> AuditOptions {
    AuditOptions {
        service,
        gate: fixed.name.clone(),
        state_dir: fixed.state_dir.clone(),
        budget: live.limits.audit_log_size.0,
        alerts: live.alerts.clone(),
        terminal: live.alerts.is_empty(),
        stdout: live.audit.stdout,
        heartbeat: live.audit.heartbeat.0,
    }
}

fn new_runtime(cores: usize) -> std::io::Result<Runtime> {
    let mut builder = match cores {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(cores);
    }
    builder.enable_all().build()
}

fn prepare_process() -> anyhow::Result<()> {
    // A tunnel takes two descriptors, and the usual soft limit is 1,024.
    let Rlimit { maximum, .. } = process::getrlimit(Resource::Nofile);
    if let Err(error) = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    // Secrets live in this memory: no core dump, and no ptrace by other processes of the same user.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .context("cannot turn off core dumps")
}
