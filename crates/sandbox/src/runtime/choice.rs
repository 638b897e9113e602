//! The runtime for code that a model wrote, where the user has named none.

use super::{is_root, restriction};
use crate::{RuntimeName, search};

/// A runtime that shares the host's kernel, and why gVisor cannot be used.
pub struct Fallback {
    pub runtime: RuntimeName,
    pub obstacle: &'static str,
}

pub fn strongest_runtime(has_image: bool) -> Result<RuntimeName, Fallback> {
    let has_podman = search::which("podman").is_some();
    let restriction = restriction::sysctl("kernel.apparmor_restrict_unprivileged_userns");
    let obstacle = if search::which("runsc").is_none() {
        "there is no runsc on the PATH"
    } else if has_image && !is_root() {
        "with an image it needs root"
    } else if restriction.as_deref() == Some("1") && !is_root() {
        "AppArmor restricts user namespaces, so it needs root"
    } else if has_image && !has_podman {
        "with an image it needs podman"
    } else {
        return Ok(RuntimeName::Gvisor);
    };
    let runtime = match (has_image, has_podman) {
        (false, _) => RuntimeName::Bwrap,
        (true, true) => RuntimeName::Podman,
        (true, false) => RuntimeName::Docker,
    };
    Err(Fallback { runtime, obstacle })
}
