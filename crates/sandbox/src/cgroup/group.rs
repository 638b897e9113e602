//! One controller's files in one group.

use std::fmt;
use std::path::{Path, PathBuf};

use super::{ROOT, folder_of, number, read, write};
use crate::limits::{Limit, ResourceLimits};

/// The period of a CPU quota. It is also the kernel's default, and the engines'.
const PERIOD_US: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Controller {
    Cpu,
    Memory,
    Pids,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CgroupVersion {
    V1,
    V2,
}

pub(super) struct Group {
    pub(super) controller: Controller,
    pub(super) folder: PathBuf,
    pub(super) version: CgroupVersion,
}

impl Controller {
    pub(crate) const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Pids];

    /// What holds without it.
    pub(crate) fn fallback(self) -> &'static str {
        match self {
            Self::Cpu => "CPU time is unlimited",
            Self::Memory => "memory is polled, and can overshoot",
            Self::Pids => "processes are still capped",
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }

    /// From a `cgroup.controllers` or a `cgroup.subtree_control`.
    pub(super) fn listed_in(file: &Path) -> Vec<Self> {
        let listed = read(file);
        let is_listed = |it: &Self| listed.split_whitespace().any(|name| name == it.name());
        Self::ALL.into_iter().filter(is_listed).collect()
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl CgroupVersion {
    /// A hybrid system has its controllers under v1.
    pub(super) fn of_host() -> Self {
        if Path::new(ROOT).join("cgroup.controllers").exists() { Self::V2 } else { Self::V1 }
    }
}

impl Group {
    pub(super) fn set(&self, limits: ResourceLimits) -> anyhow::Result<()> {
        let value = self.value(limits).to_string();
        write(&self.file(), &value)?;
        if self.controller != Controller::Memory {
            return Ok(());
        }
        let (swap, value) = match self.version {
            CgroupVersion::V1 => (self.folder.join("memory.memsw.limit_in_bytes"), value.as_str()),
            CgroupVersion::V2 => (self.folder.join("memory.swap.max"), "0"),
        };
        // The file is missing where the kernel does not count swap.
        if swap.exists() { write(&swap, value) } else { Ok(()) }
    }

    /// Whether this is the limit in force. Another would be that of a group which the sandbox shares.
    pub(super) fn enforces(&self, limits: ResourceLimits) -> bool {
        let rounding = match self.controller {
            Controller::Cpu => 1,
            Controller::Memory => 64 << 10,
            Controller::Pids => 0,
        };
        number(&self.file()).is_some_and(|found| found.abs_diff(self.value(limits)) <= rounding)
    }

    pub(super) fn contains(&self, pid: u32) -> bool {
        folder_of(pid, self.controller).is_some_and(|folder| folder.starts_with(&self.folder))
    }

    /// Set if the kernel has killed for memory, or refused a process.
    pub(super) fn limit_hit(&self) -> Option<Limit> {
        let (file, key, limit) = match (self.controller, self.version) {
            (Controller::Cpu, _) => return None,
            (Controller::Memory, CgroupVersion::V1) => {
                ("memory.oom_control", "oom_kill ", Limit::Memory)
            }
            (Controller::Memory, CgroupVersion::V2) => {
                ("memory.events", "oom_kill ", Limit::Memory)
            }
            (Controller::Pids, _) => ("pids.events", "max ", Limit::Pids),
        };
        let events = read(&self.folder.join(file));
        let count = events.lines().find_map(|line| line.strip_prefix(key))?;
        (count != "0").then_some(limit)
    }

    fn file(&self) -> PathBuf {
        self.folder.join(match (self.controller, self.version) {
            (Controller::Cpu, CgroupVersion::V1) => "cpu.cfs_quota_us",
            (Controller::Cpu, CgroupVersion::V2) => "cpu.max",
            (Controller::Memory, CgroupVersion::V1) => "memory.limit_in_bytes",
            (Controller::Memory, CgroupVersion::V2) => "memory.max",
            (Controller::Pids, _) => "pids.max",
        })
    }

    fn value(&self, limits: ResourceLimits) -> u64 {
        match self.controller {
            Controller::Cpu => (limits.cpus * PERIOD_US as f64).round() as u64,
            Controller::Memory => limits.memory.0,
            Controller::Pids => (limits.pids + ResourceLimits::OVERHEAD_TASKS).into(),
        }
    }
}
