//! Which limits the kernel enforces on a sandbox, and which `init` has to poll.

use std::path::PathBuf;

use anyhow::bail;

use crate::cgroup::{Cgroups, Controller};
use crate::control::PolledLimits;
use crate::limits::ResourceLimits;
use crate::plan::{Content, Plan};
use crate::{RunOptions, RuntimeName, print_note};

/// What has to be known of a sandbox to check its limits once it has started.
pub(super) struct LimitCheck {
    name: String,
    runtime: RuntimeName,
    has_image: bool,
    is_strict: bool,
    limits: ResourceLimits,
    /// Under gVisor these differ from the sandbox's.
    on_host: ResourceLimits,
    tmpfs: Vec<PathBuf>,
}

impl LimitCheck {
    pub(super) fn new(
        options: &RunOptions,
        plan: &Plan,
        limits: ResourceLimits,
        on_host: ResourceLimits,
    ) -> Self {
        let tmpfs = plan.volumes.iter().filter(|it| matches!(it.content, Content::Memory(_)));
        Self {
            name: plan.name.clone(),
            runtime: options.runtime,
            has_image: options.image.is_some(),
            is_strict: options.strict,
            limits,
            on_host,
            tmpfs: tmpfs.map(|it| it.target.clone()).collect(),
        }
    }

    /// Before the command starts. `init` is the host's pid of the process that has connected to us.
    pub(super) fn run(
        &self,
        cgroups: &mut Cgroups,
        init: Option<u32>,
    ) -> anyhow::Result<PolledLimits> {
        if let Some(init) = init {
            if self.has_image {
                *cgroups = self.of_container(init);
            }
            cgroups.verify(init, self.on_host);
        }
        self.report_missing_controllers(cgroups)?;
        // gVisor's processes are not the host's, so a cgroup cannot count them.
        let has_own_kernel = self.runtime == RuntimeName::Gvisor;
        let counts_tasks = has_own_kernel || !cgroups.has(Controller::Pids);
        let polled_limits = PolledLimits {
            max_tasks: counts_tasks
                .then_some((self.limits.pids + ResourceLimits::OVERHEAD_TASKS).into()),
            max_memory: (!cgroups.has(Controller::Memory)).then_some(self.limits.memory.0),
            tmpfs: self.tmpfs.clone(),
        };
        tracing::debug!(
            cpu_cgroup = cgroups.has(Controller::Cpu),
            polled_tasks = polled_limits.max_tasks,
            polled_memory = polled_limits.max_memory,
            "limits checked"
        );
        Ok(polled_limits)
    }

    /// An engine drops a limit that it cannot enforce, so read its cgroups to check.
    fn of_container(&self, init: u32) -> Cgroups {
        let found = Cgroups::of_container(init, self.on_host);
        // podman has then left the container in our own group, where we may be able to do better.
        if found.is_empty() && self.runtime == RuntimeName::Podman {
            return Cgroups::create(&self.name, self.on_host, init);
        }
        found
    }

    fn report_missing_controllers(&self, cgroups: &Cgroups) -> anyhow::Result<()> {
        let missing = Vec::from_iter(Controller::ALL.into_iter().filter(|it| !cgroups.has(*it)));
        if missing.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(missing.iter().map(|it| it.name())).join(", ");
        let what = format!(
            "the kernel cannot enforce the limits on {names}: {}",
            cgroups.unavailable_reason()
        );
        if self.is_strict {
            bail!("{what}");
        }
        let effects = Vec::from_iter(missing.iter().map(|it| it.fallback())).join("; ");
        print_note(format_args!("{what}. {effects}. --strict refuses to run like this"));
        Ok(())
    }
}
