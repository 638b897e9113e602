//! A sandbox's limits on CPU, memory, processes and time.

use anyhow::ensure;
use portcullis_files::{Period, Size};
use serde::Serialize;

use crate::{Profile, RunOptions};

/// The longest that a run can take, which stands for no limit.
pub const NO_TIME_LIMIT: Period = Period::seconds(365 * 86_400);

#[derive(Clone, Copy)]
pub(crate) struct ResourceLimits {
    pub(crate) cpus: f64,
    pub(crate) memory: Size,
    pub(crate) pids: u32,
    pub(crate) timeout: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Limit {
    Memory,
    Pids,
    Timeout,
}

impl ResourceLimits {
    /// The tasks of `init` and the runtime, on top of the command's own processes.
    pub(crate) const OVERHEAD_TASKS: u32 = 4;

    pub(crate) fn of(options: &RunOptions) -> anyhow::Result<Self> {
        let defaults = Self::defaults(options.profile)?;
        let limits = Self {
            cpus: options.cpus.unwrap_or(defaults.cpus),
            memory: options.memory.unwrap_or(defaults.memory),
            pids: options.pids.unwrap_or(defaults.pids),
            timeout: options.timeout.unwrap_or(defaults.timeout),
        };
        ensure!((0.01..=4096.0).contains(&limits.cpus), "--cpus must be from 0.01 to 4096");
        ensure!(limits.memory.0 >= 16 << 20, "--memory must be at least 16MiB");
        ensure!((1..=4_000_000).contains(&limits.pids), "--pids must be from 1 to 4000000");
        ensure!(
            (1..=NO_TIME_LIMIT.0.as_secs()).contains(&limits.timeout.0.as_secs()),
            "--timeout must be from 1 second to 365 days"
        );
        Ok(limits)
    }

    fn defaults(profile: Profile) -> std::io::Result<Self> {
        Ok(match profile {
            Profile::Default => Self {
                cpus: 1.0,
                memory: Size(512 << 20),
                pids: 100,
                timeout: Period::seconds(300),
            },
            Profile::Build => Self {
                cpus: std::thread::available_parallelism()?.get().min(4) as f64,
                memory: Size(4 << 30),
                pids: 1024,
                timeout: Period::seconds(3600),
            },
        })
    }

    pub(crate) fn hit_message(self, limit: Limit) -> String {
        match limit {
            Limit::Memory => {
                format!("the memory limit of {} was hit; --memory changes it", self.memory)
            }
            Limit::Pids => {
                format!("the limit of {} processes was hit; --pids changes it", self.pids)
            }
            Limit::Timeout => {
                format!("the time limit of {} was hit; --timeout changes it", self.timeout)
            }
        }
    }
}
