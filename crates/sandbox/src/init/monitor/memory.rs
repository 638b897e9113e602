//! The sandbox's total of memory that the kernel cannot give back. Each page counts once.

use std::path::PathBuf;

use super::process::Process;
use super::shared::{self, Mappings};
use super::{bytes, read};
use crate::control::PolledLimits;

pub(super) struct MemoryMeter {
    limit: u64,
    tmpfs: Vec<PathBuf>,
    has_own_kernel: bool,
    /// The least shared memory that the host has had, apart from what we know to be the sandbox's.
    others_shared: u64,
}

impl MemoryMeter {
    pub(super) fn new(limit: u64, polled_limits: &PolledLimits, has_own_kernel: bool) -> Self {
        Self {
            limit,
            tmpfs: polled_limits.tmpfs.clone(),
            has_own_kernel,
            others_shared: shared_on_host(),
        }
    }

    /// A lower bound on the bytes that are left. `None` if the sandbox is over its limit.
    pub(super) fn headroom(&mut self) -> Option<u64> {
        if self.has_own_kernel {
            // Here the whole machine is the sandbox.
            let info = read("/proc/meminfo");
            let size = |key| bytes(&info, key).unwrap_or(0);
            return self.limit.checked_sub(size("AnonPages") + size("Shmem"));
        }
        let processes = Process::all();
        let at_most = self.shared(&processes) + processes.iter().map(|it| it.private).sum::<u64>();
        // Pages move while we count, so the limit counts as exceeded only if two exact counts agree.
        self.limit
            .checked_sub(at_most)
            .or_else(|| self.exact_headroom())
            .or_else(|| self.exact_headroom())
    }

    fn exact_headroom(&mut self) -> Option<u64> {
        let before = Process::all();
        let owners = before.iter().filter(|it| !it.borrows_memory(&before));
        let sizes = Vec::from_iter(owners.map(|it| (it, it.proportional())));
        // One that has ended or called `exec` meanwhile has left its share to those counted after it.
        let after = Process::all();
        let surviving =
            sizes.iter().filter(|(it, _)| after.iter().any(|now| it.has_same_program(now)));
        let private: u64 = surviving.map(|(_, size)| size).sum();
        self.limit.checked_sub(private + self.shared(&after))
    }

    fn shared(&mut self, processes: &[Process]) -> u64 {
        let memfds = shared::memfds(processes);
        let known =
            shared::in_tmpfs(&self.tmpfs) + shared::system_v() + memfds.values().sum::<u64>();
        let mappings = Mappings::of(processes, &memfds);
        // A mapping also holds pages that no process has in its tables, such as those that a worker
        // wrote before it ended. Only the host's total shows them.
        let unknown = shared_on_host().saturating_sub(known);
        if mappings.size == 0 || unknown < self.others_shared {
            self.others_shared = unknown;
        }
        let growth = unknown - self.others_shared;
        known + growth.min(mappings.size).max(mappings.resident)
    }
}

fn shared_on_host() -> u64 {
    bytes(&read("/proc/meminfo"), "Shmem").unwrap_or(0)
}
