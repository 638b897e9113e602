//! What podman can be asked for. It makes its own cgroups, and fails on a limit that it cannot set.

use std::path::{Path, PathBuf};

use rustix::process::getuid;

use super::group::Version;
use super::{Controller, ROOT, systemd, v2};

pub(crate) fn podman_controllers() -> Vec<Controller> {
    match Version::of_host() {
        Version::V1 if getuid().is_root() => Controller::ALL.into(),
        Version::V1 => Vec::new(),
        Version::V2 => Controller::listed_in(&podman_parent().join("cgroup.controllers")),
    }
}

/// The name of the systemd unit whose limits a container would shed in a scope of podman's making.
pub(crate) fn unit_with_limits() -> Option<String> {
    let own = v2::own_folder().ok()?;
    if Version::of_host() != Version::V2 || !systemd::manages(&own) {
        return None;
    }
    systemd::limits_left_behind(&own, &podman_parent())
}

fn podman_parent() -> PathBuf {
    if getuid().is_root() { Path::new(ROOT).into() } else { systemd::user_manager_folder() }
}
