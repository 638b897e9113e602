//! Where a sandbox's group goes under cgroup v2. Three rules decide it:
//!
//! - A group that holds processes cannot pass controllers down. This one is the kernel's.
//! - Under systemd, only a unit with `Delegate=yes` is ours to write in. See its CGROUP_DELEGATION.md.
//! - The sandbox never leaves a group on which someone has set a limit.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use rustix::fs::{Access, access};

use super::systemd::{self, Destination, Scope, Unit};
use super::{Controller, ROOT, folder_of, make, number, read, write};

/// Where the processes of a delegated group go, so that it can pass its controllers down.
const LEAF: &str = "supervisor";

/// A group that passes its controllers down, and in which we may make one.
pub(super) struct Parent {
    pub(super) folder: PathBuf,
    pub(super) scope: Option<Scope>,
}

/// Under systemd, this may move `pid` to a new scope.
pub(super) fn parent(name: &str, pid: u32) -> anyhow::Result<Parent> {
    let own = own_folder()?;
    if !systemd::manages(&own) {
        return Ok(Parent { folder: without_systemd(&own)?, scope: None });
    }
    if let Some(unit) = Unit::around(&own).filter(Unit::is_delegated) {
        let is_parent = |it: &&Path| *it == unit.folder || passes_down(it) || has_limits(it);
        let folder = own.ancestors().find(is_parent).unwrap_or(&unit.folder);
        take_over(folder)?;
        return Ok(Parent { folder: folder.to_owned(), scope: None });
    }
    let destination = Destination::near(&own);
    if let Some(unit) = systemd::limits_left_behind(&own, &destination.folder) {
        bail!("the sandbox stays in {unit}, which has limits of its own and no Delegate=yes");
    }
    let scope = Scope::start(name, &destination, pid)?;
    take_over(&scope.folder)?;
    Ok(Parent { folder: scope.folder.clone(), scope: Some(scope) })
}

pub(super) fn own_folder() -> anyhow::Result<PathBuf> {
    folder_of(std::process::id(), Controller::Memory).context("cannot read /proc/self/cgroup")
}

/// Nobody has said which groups are ours, so this moves no process and turns on no controller. Of the
/// groups that pass the most controllers down, it takes the nearest.
fn without_systemd(own: &Path) -> anyhow::Result<PathBuf> {
    let mut best = None;
    let mut most = 0;
    for folder in own.ancestors().take_while(|it| it.starts_with(ROOT)) {
        let count = Controller::listed_in(&folder.join("cgroup.subtree_control")).len();
        if count > most && access(folder, Access::WRITE_OK).is_ok() {
            best = Some(folder.to_owned());
            most = count;
        }
        if has_limits(folder) {
            break;
        }
    }
    best.context("no cgroup is delegated to this user")
}

/// Makes a delegated group pass down the controllers that it has.
fn take_over(folder: &Path) -> anyhow::Result<()> {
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

fn passes_down(folder: &Path) -> bool {
    !Controller::listed_in(&folder.join("cgroup.subtree_control")).is_empty()
}

fn has_limits(folder: &Path) -> bool {
    limits_resources(folder) || number(&folder.join("pids.max")).is_some()
}

/// Any limit but that on processes, which systemd puts on every unit unasked.
pub(super) fn limits_resources(folder: &Path) -> bool {
    let numbers = ["cpu.max", "memory.max", "memory.high", "memory.swap.max"];
    let lists = ["io.max", "cpuset.cpus", "cpuset.mems"];
    numbers.iter().any(|file| number(&folder.join(file)).is_some())
        || lists.iter().any(|file| !read(&folder.join(file)).trim().is_empty())
}
