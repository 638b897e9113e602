//! Limits on CPU, memory and processes, under cgroup v1 or v2.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::plan::Limits;

const ROOT: &str = "/sys/fs/cgroup";
const PERIOD_US: f64 = 100_000.0;

/// A group for each controller that could be had. Under v2 they are all one folder.
#[derive(Default)]
pub(crate) struct Cgroups(Vec<Group>);

struct Group {
    controller: &'static str,
    folder: PathBuf,
    is_v2: bool,
    /// Or else an engine made it, and will remove it.
    is_ours: bool,
}

impl Cgroups {
    pub(crate) const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

    pub(crate) fn create(name: &str, limits: Limits) -> Self {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::create_under(Path::new(ROOT), &own, name, limits)
    }

    fn create_under(root: &Path, own: &str, name: &str, limits: Limits) -> Self {
        let groups = Self::CONTROLLERS.into_iter().filter_map(|controller| {
            let (parents, is_v2) = parents(root, own, controller)?;
            parents.into_iter().find_map(|parent| {
                let group = Group { controller, folder: parent.join(name), is_v2, is_ours: true };
                fs::create_dir(&group.folder)
                    .or_else(|error| if group.folder.is_dir() { Ok(()) } else { Err(error) })
                    .ok()?;
                group
                    .limit(limits)
                    .inspect_err(|_| _ = fs::remove_dir(&group.folder))
                    .ok()
                    .map(|()| group)
            })
        });
        Self(groups.collect())
    }

    /// The groups that limit a process which an engine has started.
    pub(crate) fn of_process(pid: i32) -> Self {
        let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        let groups = Self::CONTROLLERS.into_iter().filter_map(|controller| {
            let (folder, is_v2) = place(Path::new(ROOT), &lines, controller)?;
            // Some runtimes put the process one level below its limits.
            let groups = folder.ancestors().take(2).map(|it| Group {
                controller,
                folder: it.to_owned(),
                is_v2,
                is_ours: false,
            });
            groups.into_iter().find(Group::is_limited)
        });
        Self(groups.collect())
    }

    pub(crate) fn has(&self, controller: &str) -> bool {
        self.0.iter().any(|group| group.controller == controller)
    }

    /// A process with one thread joins by writing 0 to each. Under v1, `tasks` spares it a global lock.
    pub(crate) fn doors(&self) -> Vec<PathBuf> {
        let mut doors: Vec<_> = self
            .0
            .iter()
            .map(|it| it.folder.join(if it.is_v2 { "cgroup.procs" } else { "tasks" }))
            .collect();
        doors.dedup();
        doors
    }

    /// Whether the kernel has killed for memory, or refused a process.
    pub(crate) fn was_hit(&self, controller: &str) -> bool {
        self.0.iter().filter(|group| group.controller == controller).any(|group| {
            let (file, key) = match (controller, group.is_v2) {
                ("memory", true) => ("memory.events", "oom_kill "),
                ("memory", false) => ("memory.oom_control", "oom_kill "),
                _ => ("pids.events", "max "),
            };
            let events = fs::read_to_string(group.folder.join(file)).unwrap_or_default();
            events.lines().filter_map(|line| line.strip_prefix(key)).any(|count| count != "0")
        })
    }

    /// A group can go only once its last process has, so this also waits for that.
    pub(crate) async fn drain(&self) {
        for Group { folder, .. } in &self.0 {
            for _ in 0..2000 {
                if !fs::remove_dir(folder)
                    .is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
                {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.0
            .iter()
            .filter(|group| group.is_ours)
            .for_each(|group| _ = fs::remove_dir(&group.folder));
    }
}

/// A process's group, from its lines in /proc, and whether it is of v2.
fn place(root: &Path, lines: &str, controller: &str) -> Option<(PathBuf, bool)> {
    let mut lines = lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    match lines.clone().find(|(controllers, _)| controllers.split(',').any(|it| it == controller)) {
        Some((_, path)) => Some((root.join(controller).join(path), false)),
        None => Some((root.join(lines.find(|(controllers, _)| controllers.is_empty())?.1), true)),
    }
}

/// Where a group could be made, nearest to our own first, so that the limits on us hold for it too.
fn parents(root: &Path, own: &str, controller: &str) -> Option<(Vec<PathBuf>, bool)> {
    let (own, is_v2) = place(root, own, controller)?;
    if !is_v2 {
        // In a container, the mount may start at our own group.
        return Some((vec![own, root.join(controller)], false));
    }
    // A v2 group with processes in it cannot pass controllers down, so ours has to be a sibling.
    let delegates = |folder: &&Path| {
        fs::read_to_string(folder.join("cgroup.subtree_control"))
            .is_ok_and(|it| it.split_whitespace().any(|it| it == controller))
    };
    Some((
        own.ancestors()
            .take_while(|it| it.starts_with(root))
            .filter(delegates)
            .map(Path::to_owned)
            .collect(),
        true,
    ))
}

impl Group {
    fn is_limited(&self) -> bool {
        let file = match (self.controller, self.is_v2) {
            ("cpu", true) => "cpu.max",
            ("cpu", false) => "cpu.cfs_quota_us",
            ("memory", true) => "memory.max",
            ("memory", false) => "memory.limit_in_bytes",
            _ => "pids.max",
        };
        // No limit reads as "max", -1, or nearly the largest number.
        let value = fs::read_to_string(self.folder.join(file)).unwrap_or_default();
        value
            .split_whitespace()
            .next()
            .and_then(|it| it.parse::<u64>().ok())
            .is_some_and(|it| it < 1 << 62)
    }

    fn limit(&self, limits: Limits) -> io::Result<()> {
        let set = |file: &str, value: String| fs::write(self.folder.join(file), value);
        let (quota, memory) = ((limits.cpus * PERIOD_US) as u64, limits.memory.0.to_string());
        // The files for swap are missing where the kernel does not count it.
        match (self.controller, self.is_v2) {
            ("cpu", true) => set("cpu.max", format!("{quota} {PERIOD_US}")),
            ("cpu", false) => set("cpu.cfs_quota_us", quota.to_string()),
            ("memory", true) => {
                set("memory.max", memory).map(|()| _ = set("memory.swap.max", "0".into()))
            }
            ("memory", false) => set("memory.limit_in_bytes", memory.clone())
                .map(|()| _ = set("memory.memsw.limit_in_bytes", memory)),
            _ => set("pids.max", (limits.pids + Limits::OUR_TASKS).to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stand-in for the kernel's files, since a machine has a controller under only one version.
    #[test]
    fn under_v2_the_group_is_a_sibling_with_the_controllers_that_are_delegated() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("user/shell")).unwrap();
        fs::write(root.path().join("user/cgroup.subtree_control"), "memory pids\n").unwrap();
        let limits = Limits::of(&crate::Options::default()).unwrap();
        let cgroups = Cgroups::create_under(root.path(), "0::/user/shell\n", "box", limits);
        let group = root.path().join("user/box");
        assert_eq!(fs::read_to_string(group.join("memory.max")).unwrap(), "536870912");
        assert_eq!(cgroups.doors(), [group.join("cgroup.procs")]);
        assert!(cgroups.has("pids") && !cgroups.has("cpu"));
    }
}
