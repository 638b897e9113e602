//! What a sandbox has of the host's.

use std::path::{Component, Path, PathBuf};

use super::{Description, Finding, Storage, with_default_pass};
use crate::finding::Status::{Fail, Pass};

/// Under /run.
pub(crate) const SOCKETS: [&str; 6] = [
    "docker.sock",
    "containerd/containerd.sock",
    "crio/crio.sock",
    "podman/podman.sock",
    "cri-dockerd.sock",
    "buildkit/buildkitd.sock",
];
/// Neither these, nor what is in them, nor a folder above them.
const SENSITIVE: &str = "/proc /sys /dev /boot /etc/shadow /etc/sudoers /etc/ssh /etc/ssl/private /etc/kubernetes /etc/docker \
    /var/lib/docker /var/lib/containerd /var/lib/containers /var/lib/kubelet /var/lib/etcd /run/docker /run/containerd \
    /run/crio /run/podman /run/k3s /run/buildkit /run/systemd /run/dbus /run/secrets /var/lib/rancher";
/// The host runs, or trusts, what is in these.
const READ_ONLY: &str = "/etc /usr /bin /sbin /lib /lib64 /var/spool /var/log";
const KEY_FOLDERS: &str =
    ".ssh .aws .azure .gnupg .kube .docker .netrc .vault-token .git-credentials gcloud";
const HARMLESS: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

pub(super) fn mounts(sandbox: &Description) -> Vec<Finding> {
    let findings = sandbox.mounts.iter().map(|mount| {
        mount.evaluate(|mount| {
            let path = normalize(mount.host_path.as_deref().unwrap_or(""));
            match risk_of_mounting(&path, mount.storage != Storage::ReadOnly) {
                Some(why) => (Fail, format!("it mounts {}, {why}", path.display())),
                None => (Pass, String::new()),
            }
        })
    });
    let remote = sandbox.environment.iter().filter(|it| {
        ["DOCKER_HOST", "CONTAINER_HOST"].contains(&it.name.as_str())
            && it.value.as_deref().is_some_and(|it| !it.is_empty())
    });
    let remote = remote.map(|it| Finding {
        status: Fail,
        message: format!(
            "{} leads it to a runtime, which can start a container with any rights",
            it.name
        ),
        at: it.at.clone(),
    });
    with_default_pass(sandbox, "it mounts nothing sensitive", findings.chain(remote))
}

pub(super) fn namespaces(sandbox: &Description) -> Vec<Finding> {
    let findings =
        sandbox.shared.iter().map(|it| it.evaluate(|what| (Fail, format!("it has {what}"))));
    with_default_pass(sandbox, "it has no namespace or device of the host's", findings)
}

fn risk_of_mounting(path: &Path, is_writable: bool) -> Option<&'static str> {
    let parts = Vec::from_iter(path.iter().filter_map(|it| it.to_str()));
    let name = *parts.last()?;
    let is_socket = SOCKETS.iter().any(|it| it.rsplit('/').next() == Some(name))
        || ["dockershim.sock", "docker_engine"].contains(&name);
    if is_socket {
        Some("a runtime's socket, which is root on the host even when read-only")
    } else if name == "admin.sock" {
        Some("the gate's admin socket")
    } else if ["${SSH_AUTH_SOCK}", "ssh-auth.sock"].contains(&name)
        || parts.contains(&".X11-unix")
        || matches!(parts[..], ["/", "tmp", folder, ..] if folder.starts_with("ssh-"))
        || matches!(parts[..], ["/", "run", "user", _, "bus" | "systemd" | "keyring" | "gnupg", ..])
    {
        Some("through which it can act as the host's user")
    } else if matches!(
        parts[..],
        ["/", "run" | "var"]
            | ["/", "run", "user"]
            | ["/", "run", "user", _]
            | ["/", "run", "user", _, "podman"]
    ) {
        Some("which holds the runtime's socket")
    } else if matches!(
        parts[..],
        ["~"] | ["/", "root" | "home" | "Users"] | ["/", "home" | "Users", _] | ["~", ".config"]
    ) || KEY_FOLDERS.split(' ').any(|it| parts.contains(&it))
    {
        Some("where a user's keys are")
    } else if HARMLESS.iter().any(|it| path == Path::new(it)) {
        None
    } else if SENSITIVE
        .split_whitespace()
        .any(|it| path.starts_with(it) || Path::new(it).starts_with(path))
    {
        Some("which gives the host's secrets or control of it")
    } else {
        (is_writable && READ_ONLY.split(' ').any(|it| path.starts_with(it)))
            .then_some("and can change what the host trusts")
    }
}

/// One spelling for each path: no dots, no doubled slashes, and /run for its link /var/run.
fn normalize(path: &str) -> PathBuf {
    let mut normalize = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::ParentDir => drop(normalize.pop()),
            part => normalize.push(part),
        }
        if normalize == Path::new("/var/run") {
            normalize = "/run".into();
        }
    }
    normalize
}
