//! A service's life: open its log, start, and drain at a signal.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use anyhow::Context as _;
use portcullis_config::{Config, Policies};
use portcullis_events::{Audit, AuditOptions};
use portcullis_files::Invalid;
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::reload::{Load, Reloader};
use crate::{Health, notify};

/// What a service starts with.
#[derive(Clone)]
pub struct Context {
    /// The config as it was at the start.
    pub config: Arc<Config>,
    /// The policies in force.
    pub policies: watch::Receiver<Arc<Policies>>,
    pub audit: Audit,
    pub health: Health,
    pub shutdown: Shutdown,
}

/// Tells listeners to stop, and knows which tasks a drain waits for.
#[derive(Clone, Default)]
pub struct Shutdown {
    asked: CancellationToken,
    tasks: TaskTracker,
}

impl Shutdown {
    /// Spawns a task that a drain waits for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// The result of `work`, or `None` once the service has been told to stop.
    pub async fn until<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.asked.run_until_cancelled(work).await
    }

    pub fn is_asked(&self) -> bool {
        self.asked.is_cancelled()
    }
}

/// Runs a service until SIGTERM or SIGINT. `load` is called again for each reload.
///
/// It tunes the whole process's allocator, so call it before starting any thread, and start none in `load`.
///
/// `start` binds, spawns its tasks and returns. What it returns is dropped after the drain and before
/// the log closes, so that it can record what it cuts off.
pub fn run<T>(
    service: &'static str,
    load: impl Fn() -> Result<Policies, Invalid> + Send + Sync + 'static,
    start: impl AsyncFnOnce(&Context) -> anyhow::Result<T>,
) -> anyhow::Result<()> {
    run_after(|_| Ok(()), service, move || load().inspect(portcullis_config::note_gate), start)
}

/// Like [`run`], for the proxy. `config` is the file that `load` starts from.
pub fn run_confined<T>(
    config: Option<&std::path::Path>,
    load: impl Fn() -> Result<Policies, Invalid> + Send + Sync + 'static,
    start: impl AsyncFnOnce(&Context) -> anyhow::Result<T>,
) -> anyhow::Result<()> {
    if portcullis_confine::is_this_process() {
        return portcullis_confine::serve(config, move || {
            load().inspect(portcullis_config::note_gate)
        });
    }
    run_after(portcullis_confine::confine, "proxy", load, async |context: &Context| {
        context.health.require(portcullis_confine::opener_lives);
        start(context).await
    })
}

/// `confine` is called while the process has only one thread.
pub(crate) fn run_after<T>(
    confine: fn(&Policies) -> anyhow::Result<()>,
    service: &'static str,
    load: impl Fn() -> Result<Policies, Invalid> + Send + Sync + 'static,
    start: impl AsyncFnOnce(&Context) -> anyhow::Result<T>,
) -> anyhow::Result<()> {
    let policies = load()?;
    let config = &policies.config;
    // Private unless the operator has made it otherwise: the default sockets lie in it.
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&config.state_dir);
    created.with_context(|| format!("cannot create {}", config.state_dir.display()))?;
    prepare_process()?;
    // Counted first, since a cgroup's quota is in files that a confined process cannot read.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    #[cfg(target_env = "gnu")]
    crate::heap::bound(cores);
    confine(&policies)?;
    let mut runtime = match cores {
        1 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        runtime.worker_threads(cores);
    }
    let runtime = runtime.enable_all().build()?;
    #[cfg(target_env = "gnu")]
    runtime.spawn(crate::heap::keep_trimming());
    let outcome = runtime.block_on(live(service, Arc::new(load), policies, start));
    runtime.shutdown_background();
    outcome
}

async fn live<T>(
    service: &'static str,
    load: Load,
    policies: Policies,
    start: impl AsyncFnOnce(&Context) -> anyhow::Result<T>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (config, health) = (policies.config.clone(), Health::default());
    let options = AuditOptions {
        service,
        state_dir: config.state_dir.clone(),
        budget: config.limits.audit_log_size.0,
        alerts: config.alerts.clone(),
        terminal: config.alerts.is_empty(),
        stdout: config.audit.stdout,
        heartbeat: config.audit.heartbeat.0,
    };
    let audit = Audit::open(options, health.registry())?;
    let policies = Reloader::start(service, load, policies, audit.clone())?;
    let context = Context { config, policies, audit, health, shutdown: Shutdown::default() };
    let (audit, shutdown) = (context.audit.clone(), context.shutdown.clone());
    context
        .health
        .require(move || if shutdown.is_asked() { Err("draining".into()) } else { audit.ready() });

    let running = start(&context).await?;
    tracing::info!("{service} ready");
    notify::ready();
    let drain = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("{service} draining");
        notify::stopping();
        context.shutdown.asked.cancel();
        context.shutdown.tasks.close();
        tokio::select! {
            () = context.shutdown.tasks.wait() => {}
            () = tokio::time::sleep(context.config.limits.drain.0) => {}
            _ = interrupt.recv() => {}
        }
    };
    // A `serve` that was killed is about to be started again, and needs our locks and sockets.
    tokio::select! {
        () = drain => {}
        () = crate::supervise::report_ready_until_orphaned() => {}
    }
    drop(running);
    context.audit.close().await;
    Ok(())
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
