//! What systemd says about the unit that we run in, and scopes of our own.

mod bus;
mod scope;

use std::path::{Path, PathBuf};

use rustix::process::getuid;

use super::{ROOT, number, v2};
pub(super) use bus::Manager;
pub(super) use scope::{ScopeLocation, TransientScope};

/// The service or scope that a group belongs to.
pub(super) struct Unit {
    pub(super) folder: PathBuf,
    /// `None` in another user's manager, as after `sudo`.
    manager: Option<Manager>,
}

pub(super) fn manages(own: &Path) -> bool {
    Path::new("/run/systemd/system").exists() || own.ancestors().any(is_slice)
}

/// The name of a group whose limits a process would lose if it moved to `destination`.
pub(super) fn limits_lost_by_move(own: &Path, destination: &Path) -> Option<String> {
    let manager = Unit::around(own).and_then(|unit| unit.manager).unwrap_or(Manager::System);
    let limits_tasks = |folder: &Path| {
        let Some(max) = number(&folder.join("pids.max")) else { return false };
        manager.default_tasks_max().ok().is_none_or(|default| max < default)
    };
    let mut left = own.ancestors().take_while(|folder| !destination.starts_with(folder));
    let limited = left.find(|folder| v2::limits_resources(folder) || limits_tasks(folder))?;
    Some(name_of(limited).to_owned())
}

/// The group that systemd delegates to this user's own manager.
pub(super) fn user_manager_folder() -> PathBuf {
    let uid = getuid().as_raw();
    Path::new(ROOT).join(format!("user.slice/user-{uid}.slice/user@{uid}.service"))
}

impl Unit {
    pub(super) fn around(own: &Path) -> Option<Self> {
        let is_unit =
            |it: &&Path| [".service", ".scope"].iter().any(|end| name_of(it).ends_with(end));
        let folder = own.ancestors().find(is_unit)?;
        let manager = if folder.starts_with(user_manager_folder()) {
            Some(Manager::User)
        } else if folder.ancestors().skip(1).any(|it| is_unit(&it)) {
            None
        } else {
            Some(Manager::System)
        };
        Some(Self { folder: folder.to_owned(), manager })
    }

    /// Only the system's manager marks such a group, and only since version 251, so this asks.
    pub(super) fn is_delegated(&self) -> bool {
        let name = name_of(&self.folder);
        let is_login = name.starts_with("session-") && name.ends_with(".scope");
        !is_login && self.manager.is_some_and(|it| it.delegates(name).unwrap_or(false))
    }
}

fn is_slice(folder: &Path) -> bool {
    name_of(folder).ends_with(".slice")
}

/// systemd puts an underscore before a unit's name if it could be taken for one of the kernel's files.
fn name_of(folder: &Path) -> &str {
    let name = folder.file_name().and_then(|it| it.to_str()).unwrap_or_default();
    name.strip_prefix('_').unwrap_or(name)
}
