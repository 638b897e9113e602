//! The stage's own mount namespace, in which it mounts what a runtime cannot.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

/// A user gets a user namespace with it, in which they are who they were.
pub(crate) fn enter() -> anyhow::Result<()> {
    let uid = rustix::process::getuid().as_raw();
    let gid = rustix::process::getgid().as_raw();
    if uid == 0 {
        unshare(CloneFlags::CLONE_NEWNS)?;
    } else {
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    Ok(mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?)
}

/// AppArmor may let bubblewrap use a user namespace, and not us. We would then be stuck in one in which
/// we have no rights, so a child tries first.
pub(crate) fn may_enter() -> bool {
    let has_apparmor =
        fs::read("/sys/module/apparmor/parameters/enabled").is_ok_and(|it| it.starts_with(b"Y"));
    if super::is_root() || !has_apparmor {
        return true;
    }
    let trial = helper().and_then(|mut helper| helper.stdin(Stdio::null()).output());
    trial.is_ok_and(|output| output.status.success())
}

/// The child of [`may_enter`] and of [`RootIdMap`]. It keeps its namespace until its input ends.
pub fn hold_namespace() -> anyhow::Result<()> {
    if super::is_root() {
        unshare(CloneFlags::CLONE_NEWUSER)?
    } else {
        enter()?
    }
    std::io::stdout().write_all(b"\n")?;
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}

fn helper() -> std::io::Result<Command> {
    let mut helper = Command::new(std::env::current_exe()?);
    helper.arg("sandbox-namespace").stdout(Stdio::piped());
    Ok(helper)
}

/// For mounts on which root's files are the sandbox's user's, and the other way round. So a sandbox
/// can work in a folder of root's while it is no root, and while no file changes its owner.
pub(super) struct RootIdMap(File);

impl RootIdMap {
    pub(super) fn to((uid, gid): (u32, u32)) -> anyhow::Result<Self> {
        let mut helper = helper()?.stdin(Stdio::piped()).spawn()?;
        helper
            .stdout
            .take()
            .context("there is no pipe")?
            .read_exact(&mut [0])
            .context("cannot make a user namespace")?;
        let process = Path::new("/proc").join(helper.id().to_string());
        for (map, id) in [("uid_map", uid), ("gid_map", gid)] {
            let own = fs::read_to_string(Path::new("/proc/self").join(map))?;
            fs::write(process.join(map), swapped_id_map(id, &own))
                .with_context(|| format!("cannot write a {map}"))?;
        }
        let namespace = File::open(process.join("ns/user"))?;
        helper.wait()?;
        Ok(Self(namespace))
    }

    pub(super) fn mount(&self, source: &Path, target: &Path) -> anyhow::Result<()> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE;
        let tree = open_tree(CWD, source, flags)?;
        let mapped = set_mapping(&tree, &self.0);
        ensure!(
            mapped.is_ok(),
            "{} is root's, and this kernel cannot make an id-mapped mount on its file system; chown it to another user",
            source.display()
        );
        Ok(move_mount(&tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }
}

/// Every other id that we have stays itself. `own` is our own map.
fn swapped_id_map(id: u32, own: &str) -> String {
    let mut map = format!("0 {id} 1\n{id} 0 1\n");
    let id = u64::from(id);
    for line in own.lines() {
        let numbers: Vec<u64> = line.split_whitespace().filter_map(|it| it.parse().ok()).collect();
        let [first, _, count] = numbers[..] else { continue };
        for (start, end) in
            [(first.max(1), id.min(first + count)), (first.max(id + 1), first + count)]
        {
            if start < end {
                map.push_str(&format!("{start} {start} {}\n", end - start));
            }
        }
    }
    map
}

/// Neither rustix nor nix has `mount_setattr`.
#[allow(unsafe_code)]
fn set_mapping(tree: &OwnedFd, namespace: &File) -> nix::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_IDMAP,
        attr_clr: 0,
        propagation: 0,
        userns_fd: namespace.as_raw_fd().unsigned_abs().into(),
    };
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel only reads the path and the attributes, which outlive the call, and the size is theirs.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    nix::errno::Errno::result(result).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_root_and_the_sandboxs_user_change_places() {
        let map = swapped_id_map(1001, "0 1000 1\n1 100000 65536\n");
        assert_eq!(map, "0 1001 1\n1001 0 1\n1 1 1000\n1002 1002 64535\n");
    }
}
