//! This process's mounts.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::controls::SOCKETS;
use crate::description::{Fact, Mount, Position, Storage};
use crate::read::engine;

const KERNEL_FILES: [&str; 7] =
    ["proc", "sysfs", "devpts", "mqueue", "cgroup", "cgroup2", "devtmpfs"];
/// What an engine keeps for this one container, in a folder of its own.
const ENGINE_FOLDERS: [&str; 4] = ["/containers/", "/volumes/", "/kubelet/pods/", "/sandboxes/"];

pub(super) fn mount(line: &str) -> Option<Mount> {
    let (own, system) = line.split_once(" - ")?;
    let own = Vec::from_iter(own.split(' '));
    let system = Vec::from_iter(system.split(' '));
    let (&[_, _, _, source, target, flags, ..], &[kind, _, options, ..]) = (&own[..], &system[..])
    else {
        return None;
    };
    let target = target.replace("\\040", " ");
    let is_read_only = [flags, options].iter().any(|it| it.split(',').any(|it| it == "ro"));
    if kind == "tmpfs" && Path::new(&target).is_dir() {
        return Some(engine::tmpfs(&target, &format!("{flags},{options}")));
    }
    // A whole file system is the host's root only if it looks like one.
    let is_hosts = if source == "/" {
        Path::new(&target).join("etc/shadow").exists()
    } else {
        !ENGINE_FOLDERS.iter().any(|it| source.contains(it))
    };
    let storage = if is_read_only || !Path::new(&target).is_dir() {
        Storage::ReadOnly
    } else {
        Storage::Persistent
    };
    let is_kernels = KERNEL_FILES.contains(&kind) || kind == "tmpfs" || target == "/dev";
    (!is_kernels).then(|| Mount { host_path: is_hosts.then(|| source.into()), target, storage })
}

/// Runtime sockets in the usual folders and at the top of each mount. They are looked at, not opened.
pub(super) fn sockets(mounts: &[Fact<Mount>]) -> Vec<Fact<Mount>> {
    let folders = mounts
        .iter()
        .filter_map(|it| Some(it.value.as_ref().ok()?.target.as_str()))
        .chain(["/run", "/var/run"]);
    let paths = folders.flat_map(|folder| SOCKETS.map(|it| Path::new(folder).join(it)));
    let found = paths
        .filter(|it| fs::metadata(it).is_ok_and(|it| it.file_type().is_socket()))
        .map(|it| it.to_string_lossy().into_owned());
    found
        .map(|path| {
            Position::file(&path).known(Mount {
                host_path: Some(path.clone()),
                target: path,
                storage: Storage::ReadOnly,
            })
        })
        .collect()
}
