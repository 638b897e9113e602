//! Limits on CPU, memory and processes, under cgroup v1 or v2.
//!
//! Under v1 the sandbox gets a group in each controller's hierarchy, below our own. Under v2 a process
//! is in one group only, and [`v2`] finds the place for it.

mod engine;
mod group;
mod sweep;
mod systemd;
mod v2;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

use crate::limits::{Limit, ResourceLimits};
pub(crate) use engine::{podman_controllers, unit_with_limits};
pub(crate) use group::Controller;
use group::{CgroupVersion, Group};
pub(crate) use sweep::sweep;
use systemd::TransientScope;

const ROOT: &str = "/sys/fs/cgroup";

/// The groups that limit one sandbox. Dropping it kills what is in those that we made, and removes them.
#[derive(Default)]
pub(crate) struct Cgroups {
    /// One for each controller that could be had. Under v2 they are all one folder.
    groups: Vec<Group>,
    /// The folders that we made. An engine removes its own.
    made: Vec<PathBuf>,
    /// Has to outlast the groups, which lie in it.
    scope: Option<TransientScope>,
    /// Why a controller is missing.
    unavailable_reason: Option<String>,
}

impl Cgroups {
    /// Makes as many of the groups as this machine allows, for a process that has started no other.
    /// Under v2 the process is moved. Under v1 it has yet to [join](Self::files_to_join).
    pub(crate) fn create(name: &str, limits: ResourceLimits, pid: u32) -> Self {
        let mut cgroups = Self::default();
        let made = match CgroupVersion::of_host() {
            CgroupVersion::V1 => cgroups.create_v1(name, limits),
            CgroupVersion::V2 => cgroups.create_v2(name, limits, pid),
        };
        cgroups.unavailable_reason = made.err().map(|error| format!("{error:#}"));
        cgroups
    }

    fn create_v1(&mut self, name: &str, limits: ResourceLimits) -> anyhow::Result<()> {
        let mut result = Ok(());
        for controller in Controller::ALL {
            result = result.and(self.add_v1(controller, name, limits));
        }
        result
    }

    fn add_v1(
        &mut self,
        controller: Controller,
        name: &str,
        limits: ResourceLimits,
    ) -> anyhow::Result<()> {
        let own = folder_of(std::process::id(), controller)
            .with_context(|| format!("this system has no {controller} cgroup"))?;
        let folder = own.join(name);
        // Two controllers may share a hierarchy.
        if !folder.is_dir() {
            make(&folder)?;
            self.made.push(folder.clone());
        }
        let group = Group { controller, folder, version: CgroupVersion::V1 };
        group.set(limits)?;
        self.groups.push(group);
        Ok(())
    }

    fn create_v2(&mut self, name: &str, limits: ResourceLimits, pid: u32) -> anyhow::Result<()> {
        let parent = v2::parent(name, pid)?;
        self.scope = parent.scope;
        let folder = parent.folder.join(name);
        make(&folder)?;
        self.made.push(folder.clone());
        let mut groups = Vec::new();
        for controller in Controller::listed_in(&folder.join("cgroup.controllers")) {
            let group = Group { controller, folder: folder.clone(), version: CgroupVersion::V2 };
            group.set(limits)?;
            groups.push(group);
        }
        write(&folder.join("cgroup.procs"), &pid.to_string())?;
        self.groups = groups;
        Ok(())
    }

    /// The groups in which an engine has set these limits on a process.
    pub(crate) fn of_container(pid: u32, limits: ResourceLimits) -> Self {
        let version = CgroupVersion::of_host();
        let mut cgroups = Self::default();
        for controller in Controller::ALL {
            let Some(own) = folder_of(pid, controller) else { continue };
            // Some runtimes put the process one level below its limits.
            let mut nearest = own.ancestors().take(2).map(|folder| Group {
                controller,
                folder: folder.to_owned(),
                version,
            });
            cgroups.groups.extend(nearest.find(|group| group.enforces(limits)));
        }
        cgroups
    }

    /// A process with one thread joins v1's groups by writing 0 to each, which takes no global lock.
    pub(crate) fn files_to_join(&self) -> Vec<PathBuf> {
        let groups = self.groups.iter().filter(|group| group.version == CgroupVersion::V1);
        groups.map(|group| group.folder.join("tasks")).collect()
    }

    /// Asks the kernel, and from now on counts only the groups that hold this process to these limits.
    pub(crate) fn verify(&mut self, pid: u32, limits: ResourceLimits) {
        let before = self.groups.len();
        self.groups.retain(|group| group.contains(pid) && group.enforces(limits));
        if self.groups.len() < before {
            self.unavailable_reason =
                Some("something else has changed the sandbox's cgroup".into());
        }
    }

    pub(crate) fn has(&self, controller: Controller) -> bool {
        self.groups.iter().any(|group| group.controller == controller)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Why a controller is missing.
    pub(crate) fn unavailable_reason(&self) -> &str {
        self.unavailable_reason
            .as_deref()
            .unwrap_or("no such cgroup controller is delegated to this user")
    }

    /// As the kernel has counted. An engine deletes the counts with its container.
    pub(crate) fn limits_hit(&self) -> impl Iterator<Item = Limit> {
        self.groups.iter().filter_map(Group::limit_hit)
    }

    /// As dropping it does, but off this thread, since it waits for the last process to go.
    pub(crate) async fn remove(self) {
        let _ = tokio::task::spawn_blocking(move || drop(self)).await;
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for folder in &self.made {
            sweep::remove(folder);
        }
    }
}

/// The group that a process is in. Under v2 it is the same for every controller.
fn folder_of(pid: u32, controller: Controller) -> Option<PathBuf> {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let mut lines = lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    if CgroupVersion::of_host() == CgroupVersion::V2 {
        let (_, path) = lines.find(|(controllers, _)| controllers.is_empty())?;
        return Some(Path::new(ROOT).join(path));
    }
    let name = controller.name();
    let (_, path) = lines.find(|(controllers, _)| controllers.split(',').any(|it| it == name))?;
    let mount = Path::new(ROOT).join(name);
    // In a container, the mount may start some way down the path.
    let mut path = Path::new(path).components();
    while !mount.join(&path).is_dir() {
        path.next()?;
    }
    Some(mount.join(path))
}

fn make(folder: &Path) -> anyhow::Result<()> {
    let parent = folder.parent().unwrap_or(folder);
    fs::create_dir(folder).with_context(|| format!("cannot make a cgroup in {}", parent.display()))
}

fn write(file: &Path, value: &str) -> anyhow::Result<()> {
    fs::write(file, value).with_context(|| format!("cannot write {value} to {}", file.display()))
}

/// A file that is missing belongs to a controller that is off, and so reads as empty.
fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

/// The number that a file starts with. "No limit" is `max` or -1, and so gives `None`.
fn number(file: &Path) -> Option<u64> {
    read(file).split_whitespace().next()?.parse().ok()
}
