//! The runtimes. Each builds a [`Plan`] and starts `init` in it, with the sandbox's ends of the [`Streams`].

mod bwrap;
pub(crate) mod choice;
mod container;
mod gvisor;
mod host_root;
mod installation;
mod limits;
mod lookup;
pub(crate) mod namespace;
mod netlink;
pub(crate) mod network;
mod portable;
mod restriction;
pub(crate) mod stage;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open, pidfd_send_signal};
use tokio::process::{Child, Command};

use crate::cgroup::Cgroups;
use crate::control::{NoexecPaths, PolledLimits};
use crate::home::Home;
use crate::limits::{Limit, ResourceLimits};
use crate::plan::{PROGRAM, Plan};
use crate::streams::Streams;
use crate::work::Work;
use crate::{RunOptions, RuntimeName};
use container::Engine;
use host_root::HostRoot;
use stage::{PendingStage, RunningStage, Stage};

/// How long an engine may take to remove a container whose `init` has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Sandbox {
    /// Ends with the command's status.
    pub(crate) child: Child,
    cgroups: Cgroups,
    limit_check: limits::LimitCheck,
    /// For `init`, if the runtime may not have mounted `noexec`.
    pub(crate) noexec_paths: Option<NoexecPaths>,
    backend: Backend,
    /// Whether `init` has connected.
    pub(crate) has_started: bool,
    /// A pidfd, once `init` has connected.
    init: Option<OwnedFd>,
}

enum Backend {
    Container {
        /// Removes a container that has not gone by itself.
        remove: Box<Command>,
    },
    /// bubblewrap or gVisor, started through a [`stage`].
    Stage {
        /// Its path, if it is the runtime.
        bwrap: Option<PathBuf>,
        _fifo: std::fs::File,
    },
}

/// What to run. A runtime may adapt it to where the sandbox will find the program.
pub(crate) struct Invocation {
    pub(crate) command: Vec<String>,
    pub(crate) environment: BTreeMap<String, String>,
    /// More of the host's programs to show.
    pub(crate) tools: Vec<String>,
}

impl Sandbox {
    /// Begins what needs no session. With an image, that is nothing.
    pub(crate) fn prepare(
        options: &RunOptions,
        limits: ResourceLimits,
        folder: &Path,
        streams: &Streams,
    ) -> anyhow::Result<Option<PendingStage>> {
        if options.image.is_some() {
            return Ok(None);
        }
        Ok(Some(PendingStage::spawn(folder, on_host(options, limits)?, streams.ends()?)?))
    }

    #[expect(clippy::too_many_arguments, reason = "they have nothing else in common")]
    pub(crate) async fn start(
        options: &RunOptions,
        pending_stage: Option<PendingStage>,
        mut plan: Plan,
        limits: ResourceLimits,
        work: &Work,
        home: Option<&Home>,
        streams: &Streams,
        invocation: &mut Invocation,
    ) -> anyhow::Result<Self> {
        let has_own_kernel = options.runtime == RuntimeName::Gvisor;
        let limit_check =
            limits::LimitCheck::new(options, &plan, limits, on_host(options, limits)?);
        let engine = match (options.runtime, &options.image) {
            (RuntimeName::Bwrap | RuntimeName::Gvisor, None) => None,
            (RuntimeName::Bwrap, Some(_)) => bail!(
                "bwrap shows the host's own programs; for --image, choose --runtime gvisor, podman or docker"
            ),
            (RuntimeName::Podman | RuntimeName::Docker, None) => {
                bail!("this runtime needs --image")
            }
            (RuntimeName::Docker, Some(image)) => Some((Engine::Docker, image)),
            (RuntimeName::Podman, Some(image)) => Some((Engine::Podman, image)),
            (RuntimeName::Gvisor, Some(_)) if !is_root() => {
                bail!("gvisor needs root for --image; without one it shows the host's programs")
            }
            (RuntimeName::Gvisor, Some(image)) => Some((Engine::PodmanWithGvisor, image)),
        };
        tracing::debug!(runtime = ?options.runtime, has_image = engine.is_some(), "runtime chosen");
        if let Some((engine, image)) = engine {
            portable::bundle_binary(&mut plan)?;
            home.map_or(Ok(()), |home| home.lock_for(&plan.volumes))?;
            plan.log_mounts();
            let mut run = engine.run(image, &plan, on_host(options, limits)?)?;
            let backend = Backend::Container { remove: Box::new(engine.remove(&plan)?) };
            let noexec_paths = (engine == Engine::Docker).then(|| plan.noexec_paths());
            let [stdin, stdout, stderr] = streams.ends()?;
            // Only gVisor cannot be handed the streams later.
            run.stdin(if has_own_kernel { stdin.into() } else { Stdio::null() })
                .stdout(stdout)
                .stderr(stderr);
            let child = run.kill_on_drop(true).spawn().context("cannot start the runtime")?;
            let cgroups = Cgroups::default();
            return Ok(Self {
                child,
                cgroups,
                limit_check,
                noexec_paths,
                backend,
                has_started: false,
                init: None,
            });
        }
        let root = HostRoot::show(&mut plan, work, invocation)?;
        home.map_or(Ok(()), |home| home.lock_for(&plan.volumes))?;
        plan.log_mounts();
        let noexec_paths = (!has_own_kernel).then(|| plan.noexec_paths());
        let stage = if has_own_kernel {
            Stage::Gvisor(gvisor::Bundle::write(&plan, &root)?)
        } else {
            Stage::Bwrap(bwrap::Bwrap::new(plan, root)?)
        };
        let bwrap = match &stage {
            Stage::Bwrap(bwrap) => Some(bwrap.program().to_owned()),
            Stage::Gvisor(_) => None,
        };
        let RunningStage { child, cgroups, fifo } =
            pending_stage.context("there is no stage")?.build(&stage).await?;
        let backend = Backend::Stage { bwrap, _fifo: fifo };
        Ok(Self {
            child,
            cgroups,
            limit_check,
            noexec_paths,
            backend,
            has_started: false,
            init: None,
        })
    }

    /// The arguments that start this program in the sandbox.
    pub(crate) fn own_program(&self) -> Vec<String> {
        match self.backend {
            Backend::Container { .. } => portable::own_program(),
            Backend::Stage { .. } => vec![PROGRAM.to_owned()],
        }
    }

    /// For a runtime that has ended before `init` connected.
    pub(crate) async fn failure_to_start(&self, status: ExitStatus) -> anyhow::Error {
        let restriction = match &self.backend {
            Backend::Stage { bwrap: Some(bwrap), .. } => restriction::explain(bwrap).await,
            _ => None,
        };
        let cause = restriction.unwrap_or_else(|| format!("its runtime ended with {status}"));
        anyhow!("the sandbox did not start: {cause}")
    }

    /// Before the command starts. Returns the limits that are left to `init`, whose pid this takes.
    pub(crate) fn check_limits(&mut self, init: Option<i32>) -> anyhow::Result<PolledLimits> {
        self.init =
            init.and_then(Pid::from_raw).and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok());
        // It is 0 for a process that our own pid namespace does not hold.
        let init = init.and_then(|pid| pid.try_into().ok()).filter(|&pid| pid != 0);
        self.limit_check.run(&mut self.cgroups, init)
    }

    pub(crate) fn limits_hit(&self) -> impl Iterator<Item = Limit> {
        self.cgroups.limits_hit()
    }

    /// Kills whatever still runs. The control socket has to be closed by now.
    pub(crate) async fn end(mut self) {
        if let Backend::Container { remove } = &mut self.backend {
            let timeout = if self.has_started { EXIT_TIMEOUT } else { Duration::ZERO };
            if tokio::time::timeout(timeout, self.child.wait()).await.is_err() {
                let _ = self.child.kill().await;
                let _ = remove.stdout(Stdio::null()).stderr(Stdio::null()).status().await;
            }
        } else if let Some(leader) = self.child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            // The whole group: a child that bubblewrap has just forked would wait for it for ever.
            let _ = kill_process_group(leader, Signal::KILL);
            let _ = self.child.wait().await;
        }
        // It ends only after every other process of the sandbox, which till then may write to the host.
        if let Some(init) = self.init {
            let _ = pidfd_send_signal(&init, Signal::KILL);
            let timeout = Timespec::try_from(EXIT_TIMEOUT).ok();
            let ended = || poll(&mut [PollFd::new(&init, PollFlags::IN)], timeout.as_ref());
            let _ = rustix::io::retry_on_intr(ended);
        }
        self.cgroups.remove().await;
    }
}

fn on_host(options: &RunOptions, limits: ResourceLimits) -> anyhow::Result<ResourceLimits> {
    if options.runtime == RuntimeName::Gvisor { gvisor::on_host(limits) } else { Ok(limits) }
}

/// Where a path of the sandbox's lies, in a root that is being built.
fn within(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

pub(crate) fn is_root() -> bool {
    rustix::process::getuid().is_root()
}

fn text(path: &Path) -> anyhow::Result<&str> {
    path.to_str().with_context(|| format!("this runtime cannot mount {path:?}, which is not UTF-8"))
}
