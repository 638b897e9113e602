//! Calls to systemd over D-Bus, through its own `busctl`.

use std::fmt::Write as _;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};

const SERVICE: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
/// The `PATH` is never searched, since a sandbox may be able to write to a folder on it.
const SYSTEM_FOLDERS: [&str; 3] = ["/usr/bin", "/bin", "/run/current-system/sw/bin"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cgroup) enum Manager {
    System,
    User,
}

/// A request that the manager has queued.
pub(super) struct SystemdJob {
    manager: Manager,
    object: String,
}

impl Manager {
    pub(super) fn delegates(self, unit: &str) -> anyhow::Result<bool> {
        let interface = if unit.ends_with(".scope") { "Scope" } else { "Service" };
        Ok(self.property(&object_of(unit), interface, "Delegate")? == "true")
    }

    pub(super) fn default_tasks_max(self) -> anyhow::Result<u64> {
        Ok(self.property(OBJECT, "Manager", "DefaultTasksMax")?.parse()?)
    }

    /// Each property is its name, its D-Bus type and its value, as `busctl` takes them.
    pub(super) fn start_unit(
        self,
        unit: &str,
        properties: &[Vec<&str>],
    ) -> anyhow::Result<SystemdJob> {
        let interface = format!("{SERVICE}.Manager");
        let count = properties.len().to_string();
        let mut arguments = vec!["call", SERVICE, OBJECT, &interface, "StartTransientUnit"];
        arguments.extend(["ssa(sv)a(sa(sv))", unit, "fail", &count]);
        arguments.extend(properties.iter().flatten());
        arguments.push("0");
        Ok(SystemdJob { manager: self, object: self.busctl(&arguments)? })
    }

    fn property(self, object: &str, interface: &str, name: &str) -> anyhow::Result<String> {
        self.busctl(&["get-property", SERVICE, object, &format!("{SERVICE}.{interface}"), name])
    }

    /// Returns the one value of the answer.
    fn busctl(self, arguments: &[&str]) -> anyhow::Result<String> {
        let mut busctl = system_program("busctl")?;
        if self == Self::User {
            // `su` and cron set no such variable, or leave another user's.
            let folder = format!("/run/user/{}", rustix::process::getuid().as_raw());
            ensure!(
                Path::new(&folder).join("bus").exists(),
                "this user has no systemd session; log in, or run `loginctl enable-linger`"
            );
            busctl.arg("--user").env("XDG_RUNTIME_DIR", folder);
        }
        busctl.args(["--allow-interactive-authorization=no", "--"]).args(arguments);
        let output = busctl.stdin(Stdio::null()).output().context("cannot run busctl")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        let answer = String::from_utf8(output.stdout)?;
        let (_type, value) = answer.trim().split_once(' ').context("busctl gave no answer")?;
        Ok(value.trim_matches('"').to_owned())
    }
}

impl SystemdJob {
    pub(super) fn is_pending(&self) -> bool {
        self.manager.property(&self.object, "Job", "State").is_ok()
    }
}

pub(super) fn system_program(name: &str) -> anyhow::Result<Command> {
    let mut files = SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(name));
    let file =
        files.find(|it| it.is_file()).with_context(|| format!("there is no /usr/bin/{name}"))?;
    let mut command = Command::new(file);
    command.env_clear().current_dir("/");
    Ok(command)
}

fn object_of(unit: &str) -> String {
    let mut object = format!("{OBJECT}/unit/");
    for byte in unit.bytes() {
        if byte.is_ascii_alphabetic() {
            object.push(byte.into());
        } else {
            let _ = write!(object, "_{byte:02x}");
        }
    }
    object
}
