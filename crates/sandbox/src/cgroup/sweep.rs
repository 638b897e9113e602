//! Removing groups, with whatever still runs in them.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getuid, kill_process};

use super::{ROOT, read};
use crate::folders::entries;

/// A process that waits for a dead disk cannot be killed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Removes the groups of a sandbox whose supervisor was killed. `name` is that of the supervisor's folder.
/// The run may have started in any unit, so this searches the whole tree, for groups of this user's.
pub(crate) fn sweep(name: &str) {
    let is_a_sandbox = name
        .strip_prefix("portcullis-")
        .is_some_and(|id| id.len() == 10 && id.bytes().all(|it| it.is_ascii_alphanumeric()));
    if is_a_sandbox {
        sweep_below(Path::new(ROOT), name);
    }
}

fn sweep_below(folder: &Path, name: &str) {
    for entry in entries(folder) {
        if !entry.file_type().is_ok_and(|it| it.is_dir()) {
            continue;
        }
        if entry.file_name() != name {
            sweep_below(&entry.path(), name);
        } else if entry.metadata().is_ok_and(|it| it.uid() == getuid().as_raw()) {
            remove(&entry.path());
        }
    }
}

/// A group can go only once its last process has.
pub(super) fn remove(folder: &Path) {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    let is_busy = || fs::remove_dir(folder).is_err_and(|it| it.kind() == ErrorKind::ResourceBusy);
    while is_busy() && Instant::now() < deadline {
        kill_all(folder);
        sleep(Duration::from_millis(1));
    }
}

fn kill_all(folder: &Path) {
    // Only v2 has this file, since Linux 5.14.
    if fs::write(folder.join("cgroup.kill"), "1").is_ok() {
        return;
    }
    let processes = read(&folder.join("cgroup.procs"));
    for pid in processes.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command};

    use super::*;
    use crate::cgroup::Cgroups;
    use crate::folders::{name_of, temporary_folder};
    use crate::limits::ResourceLimits;

    fn sandbox() -> (String, Child, Cgroups) {
        let name = name_of(temporary_folder("/tmp").unwrap().path()).unwrap();
        let child = Command::new("sleep").arg("600").spawn().unwrap();
        let limits = ResourceLimits::of(&crate::RunOptions::default()).unwrap();
        let cgroups = Cgroups::create(&name, limits, child.id());
        assert!(!cgroups.is_empty(), "this test needs cgroups: {}", cgroups.unavailable_reason());
        for file in cgroups.files_to_join() {
            fs::write(file, child.id().to_string()).unwrap();
        }
        (name, child, cgroups)
    }

    #[test]
    fn a_sweep_ends_the_named_sandbox_and_no_other() {
        let (name, mut dead, left_behind) = sandbox();
        let (_, mut live, in_use) = sandbox();
        sweep(&name);
        assert!(left_behind.made.iter().all(|folder| !folder.exists()));
        assert_eq!(dead.wait().unwrap().signal(), Some(9));
        assert!(in_use.made.iter().all(|folder| folder.exists()));
        assert_eq!(live.try_wait().unwrap(), None);

        drop(in_use);
        assert_eq!(live.wait().unwrap().signal(), Some(9));
    }
}
