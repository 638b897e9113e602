//! A transient scope with `Delegate=yes`, for one sandbox.
//!
//! Only the sandbox moves there. Our own processes, a private proxy among them, stay under whatever
//! rules their unit has for the network.

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};

use super::bus::{Manager, SystemdJob, system_program};
use super::{is_slice, name_of, user_manager_folder};
use crate::cgroup::{Controller, ROOT, folder_of};

const START_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a new scope goes.
pub(in crate::cgroup) struct ScopeLocation {
    manager: Manager,
    /// A slice, or the manager's own group.
    pub(in crate::cgroup) folder: PathBuf,
}

pub(in crate::cgroup) struct TransientScope {
    pub(in crate::cgroup) folder: PathBuf,
    _keep_alive: KeepAlive,
}

/// An idle process that ends when we do. systemd removes a scope once it is empty, and with it the
/// counts that tell why the sandbox died.
struct KeepAlive(Child);

impl ScopeLocation {
    /// In the slice that we are in, if the manager that serves this user has it, so that its limits hold.
    pub(in crate::cgroup) fn near(own: &Path) -> Self {
        let (manager, mut folder) = if rustix::process::getuid().is_root() {
            (Manager::System, PathBuf::from(ROOT))
        } else {
            (Manager::User, user_manager_folder())
        };
        if let Ok(below) = own.strip_prefix(&folder) {
            folder.extend(below.iter().take_while(|name| is_slice(name.as_ref())));
        }
        Self { manager, folder }
    }
}

impl TransientScope {
    /// Returns once `pid` is in it.
    pub(in crate::cgroup) fn start(
        name: &str,
        at: &ScopeLocation,
        pid: u32,
    ) -> anyhow::Result<Self> {
        let keep_alive = KeepAlive::spawn()?;
        let unit = format!("{name}.scope");
        let pids = [keep_alive.0.id(), pid];
        let [first, second] = pids.map(|pid| pid.to_string());
        let mut properties = vec![
            vec!["Description", "s", "Portcullis sandbox"],
            vec!["PIDs", "au", "2", &first, &second],
            vec!["Delegate", "b", "true"],
            vec!["CollectMode", "s", "inactive-or-failed"],
            // The default could be below --pids.
            vec!["TasksMax", "t", "18446744073709551615"],
        ];
        if is_slice(&at.folder) {
            properties.push(vec!["Slice", "s", name_of(&at.folder)]);
        }
        let job = at.manager.start_unit(&unit, &properties);
        let folder = job.and_then(|job| wait_for(&job, &unit, pids));
        Ok(Self {
            folder: folder.context("systemd did not create a scope")?,
            _keep_alive: keep_alive,
        })
    }
}

fn wait_for(job: &SystemdJob, unit: &str, pids: [u32; 2]) -> anyhow::Result<PathBuf> {
    let deadline = Instant::now() + START_TIMEOUT;
    let mut is_pending = true;
    loop {
        for _ in 0..100 {
            let [first, second] = pids.map(|pid| folder_of(pid, Controller::Memory));
            if let Some(folder) = first.filter(|it| it.ends_with(unit))
                && second.as_ref() == Some(&folder)
            {
                return Ok(folder);
            }
            sleep(Duration::from_millis(1));
        }
        ensure!(is_pending, "{unit} failed to start; the journal says why");
        ensure!(Instant::now() < deadline, "{unit} did not start in {} s", START_TIMEOUT.as_secs());
        is_pending = job.is_pending();
    }
}

impl KeepAlive {
    fn spawn() -> anyhow::Result<Self> {
        let mut cat = system_program("cat")?;
        cat.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        cat.spawn().map(Self).context("cannot run cat")
    }
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
