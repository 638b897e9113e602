//! The limits that podman can set. It makes its own cgroups, and fails on a limit that it cannot set.

use std::path::{Path, PathBuf};

use rustix::process::getuid;

use super::group::CgroupVersion;
use super::{Controller, ROOT, systemd, v2};

pub(crate) fn podman_controllers() -> Vec<Controller> {
    match CgroupVersion::of_host() {
        CgroupVersion::V1 if getuid().is_root() => Controller::ALL.into(),
        CgroupVersion::V1 => Vec::new(),
        CgroupVersion::V2 => Controller::listed_in(&podman_parent().join("cgroup.controllers")),
    }
}

/// The name of the systemd unit whose limits a container would lose in a scope that podman makes.
pub(crate) fn unit_with_limits() -> Option<String> {
    let own = v2::own_folder().ok()?;
    if CgroupVersion::of_host() != CgroupVersion::V2 || !systemd::manages(&own) {
        return None;
    }
    systemd::limits_lost_by_move(&own, &podman_parent())
}

fn podman_parent() -> PathBuf {
    if getuid().is_root() { Path::new(ROOT).into() } else { systemd::user_manager_folder() }
}
