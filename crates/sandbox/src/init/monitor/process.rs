//! A process of the sandbox, as `/proc` shows it.

use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};

use super::{bytes, number, read};
use crate::folders::paths_in;

pub(super) struct Process {
    pid: Pid,
    parent: Option<Pid>,
    /// In `/proc`. If the first thread has ended, it is that of another.
    pub(super) folder: PathBuf,
    pub(super) threads: u64,
    /// Anonymous memory, resident or swapped, and page tables. After a fork, both sides count a page.
    pub(super) private: u64,
    /// Shared memory that it has touched.
    pub(super) shared: u64,
    page_tables: u64,
    address_space: u64,
}

impl Process {
    /// In the order of their ids.
    pub(super) fn all() -> Vec<Self> {
        let pid = |folder: PathBuf| Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?);
        paths_in("/proc".as_ref()).filter_map(pid).filter_map(Self::read).collect()
    }

    fn read(pid: Pid) -> Option<Self> {
        let mut folder = PathBuf::from(format!("/proc/{}", pid.as_raw_nonzero()));
        let mut status = read(folder.join("status"));
        if bytes(&status, "VmSize").is_none()
            && let Some(thread) = paths_in(&folder.join("task")).last()
        {
            status = read(thread.join("status"));
            folder = thread;
        }
        let size = |key| bytes(&status, key).unwrap_or(0);
        // gVisor gives only the total.
        let anonymous = bytes(&status, "RssAnon").unwrap_or_else(|| size("VmRSS"));
        Some(Self {
            pid,
            parent: Pid::from_raw(number(&status, "PPid")?.try_into().ok()?),
            threads: number(&status, "Threads")?,
            private: anonymous + size("VmSwap") + size("VmPTE"),
            shared: size("RssShmem"),
            page_tables: size("VmPTE"),
            address_space: size("VmSize"),
            folder,
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.private + self.shared
    }

    /// As `private`, but with each page divided among those that share it. The kernel walks the page
    /// tables for this, so it is slow.
    pub(super) fn proportional(&self) -> u64 {
        let rollup = read(self.folder.join("smaps_rollup"));
        match bytes(&rollup, "Pss_Anon").or_else(|| bytes(&rollup, "Pss")) {
            Some(resident) => resident + bytes(&rollup, "SwapPss").unwrap_or(0) + self.page_tables,
            // It has either ended or made its `/proc` files unreadable.
            None => Self::read(self.pid).map_or(0, |now| now.private),
        }
    }

    /// Between `vfork` and `exec`, a child shows its parent's memory as its own, and the parent waits.
    pub(super) fn borrows_memory(&self, all: &[Self]) -> bool {
        let is_waiting = |thread: PathBuf| read(thread.join("status")).contains("\nState:\tD");
        let Some(parent) = all.iter().find(|it| Some(it.pid) == self.parent) else { return false };
        parent.address_space == self.address_space
            && paths_in(&parent.folder.join("task")).any(is_waiting)
    }

    pub(super) fn has_same_program(&self, other: &Self) -> bool {
        self.pid == other.pid && self.address_space / 2 <= other.address_space
    }

    pub(super) fn is_init(&self) -> bool {
        self.pid.is_init()
    }

    pub(super) fn kill(&self) {
        let _ = kill_process(self.pid, Signal::KILL);
    }
}

#[cfg(test)]
impl Process {
    /// One that does not exist, with this much private memory.
    pub(super) fn sized(pid: i32, private: u64) -> Self {
        Self {
            pid: Pid::from_raw(pid).unwrap(),
            parent: None,
            folder: PathBuf::new(),
            threads: 1,
            private,
            shared: 0,
            page_tables: 0,
            address_space: 1 << 30,
        }
    }

    pub(super) fn raw_pid(&self) -> i32 {
        self.pid.as_raw_nonzero().get()
    }
}
