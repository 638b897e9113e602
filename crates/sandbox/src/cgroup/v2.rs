//! Where a sandbox's group goes under cgroup v2. Three rules decide it:
//!
//! - A group that holds processes cannot pass controllers down. This one is the kernel's.
//! - Under systemd, we may write only in a unit with `Delegate=yes`. See its CGROUP_DELEGATION.md.
//! - The sandbox never leaves a group on which someone has set a limit.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use rustix::fs::{Access, access};

use super::systemd::{self, ScopeLocation, TransientScope, Unit};
use super::{Controller, ROOT, folder_of, make, number, read, write};

/// Where the processes of a delegated group go, so that it can pass its controllers down.
const LEAF: &str = "supervisor";

/// A group that passes its controllers down, and in which we may make one.
pub(super) struct ParentGroup {
    pub(super) folder: PathBuf,
    pub(super) scope: Option<TransientScope>,
}

/// Under systemd, this may move `pid` to a new scope.
pub(super) fn parent(name: &str, pid: u32) -> anyhow::Result<ParentGroup> {
    let own = own_folder()?;
    if !systemd::manages(&own) {
        return Ok(ParentGroup { folder: without_systemd(&own)?, scope: None });
    }
    if let Some(unit) = Unit::around(&own).filter(Unit::is_delegated) {
        let is_parent =
            |it: &&Path| *it == unit.folder || has_subtree_control(it) || has_limits(it);
        let folder = own.ancestors().find(is_parent).unwrap_or(&unit.folder);
        enable_controllers(folder)?;
        return Ok(ParentGroup { folder: folder.to_owned(), scope: None });
    }
    let destination = ScopeLocation::near(&own);
    if let Some(unit) = systemd::limits_lost_by_move(&own, &destination.folder) {
        bail!("the sandbox stays in {unit}, which has limits of its own and no Delegate=yes");
    }
    let scope = TransientScope::start(name, &destination, pid)?;
    enable_controllers(&scope.folder)?;
    Ok(ParentGroup { folder: scope.folder.clone(), scope: Some(scope) })
}

pub(super) fn own_folder() -> anyhow::Result<PathBuf> {
    folder_of(std::process::id(), Controller::Memory).context("cannot read /proc/self/cgroup")
}

/// No group is known to be delegated to us, so this moves no process and turns on no controller. Of the
/// groups that pass the most controllers down, it takes the nearest.
fn without_systemd(own: &Path) -> anyhow::Result<PathBuf> {
    let mut best = None;
    let mut max = 0;
    for folder in own.ancestors().take_while(|it| it.starts_with(ROOT)) {
        let count = Controller::listed_in(&folder.join("cgroup.subtree_control")).len();
        if count > max && access(folder, Access::WRITE_OK).is_ok() {
            best = Some(folder.to_owned());
            max = count;
        }
        if has_limits(folder) {
            break;
        }
    }
    best.context("no cgroup is delegated to this user")
}

/// Enables a delegated group's controllers for its children.
fn enable_controllers(folder: &Path) -> anyhow::Result<()> {
    let available = Controller::listed_in(&folder.join("cgroup.controllers"));
    ensure!(!available.is_empty(), "no controller is delegated to {}", folder.display());
    let request = Vec::from_iter(available.iter().map(|it| format!("+{it}"))).join(" ");
    let leaf = folder.join(LEAF);
    // A process may fork while we move the others.
    for _ in 0..100 {
        let processes = read(&folder.join("cgroup.procs"));
        if processes.is_empty() {
            break;
        }
        if let Err(error) = make(&leaf)
            && !leaf.is_dir()
        {
            return Err(error);
        }
        for pid in processes.lines() {
            // It may have ended. One that cannot be moved makes the request fail.
            let _ = fs::write(leaf.join("cgroup.procs"), pid);
        }
    }
    write(&folder.join("cgroup.subtree_control"), &request)
}

fn has_subtree_control(folder: &Path) -> bool {
    !Controller::listed_in(&folder.join("cgroup.subtree_control")).is_empty()
}

fn has_limits(folder: &Path) -> bool {
    limits_resources(folder) || number(&folder.join("pids.max")).is_some()
}

/// Any limit but that on processes, which systemd sets on every unit by default.
pub(super) fn limits_resources(folder: &Path) -> bool {
    let numbers = ["cpu.max", "memory.max", "memory.high", "memory.swap.max"];
    let lists = ["io.max", "cpuset.cpus", "cpuset.mems"];
    numbers.iter().any(|file| number(&folder.join(file)).is_some())
        || lists.iter().any(|file| !read(&folder.join(file)).trim().is_empty())
}
