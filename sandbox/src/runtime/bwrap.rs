//! bubblewrap, which needs neither root nor an image.
//!
//! It cannot mount `noexec`, and started by root it would leave the sandbox root on the host. So a first
//! stage mounts every volume in a namespace of its own, gives up root, and then becomes bubblewrap.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context as _;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Gid, Uid};
use serde::{Deserialize, Serialize};

use super::host_root::HostRoot;
use super::within;
use crate::plan::{Content, HOME, OURS, PROGRAM, Plan, SESSION, UID, Volume, WORK};

const SETTINGS: &str = "/etc";

#[derive(Serialize, Deserialize)]
pub(super) struct Bwrap {
    bwrap: PathBuf,
    plan: Plan,
    links: Vec<(PathBuf, PathBuf)>,
}

impl Bwrap {
    pub(super) fn new(plan: Plan, root: HostRoot) -> anyhow::Result<Self> {
        Ok(Self {
            bwrap: super::search::program(&plan, "bwrap", "the package bubblewrap")?,
            plan,
            links: root.links,
        })
    }

    /// Mounts the volumes and gives up root, in the first stage.
    pub(super) fn prepare(self) -> anyhow::Result<Command> {
        let Self { bwrap, plan, links } = self;
        let is_root = Uid::current().is_root();
        enter_namespace(plan.owner, is_root)
            .context("cannot make a namespace; this system may not allow them to its users")?;
        mount(
            Some("tmpfs"),
            &plan.folder,
            Some("tmpfs"),
            MsFlags::MS_NOSUID,
            Some("mode=0755,size=1m"),
        )?;
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));

        let mut command = Command::new(bwrap);
        let uid = UID.to_string();
        command.args([
            "--unshare-all",
            "--unshare-user",
            "--uid",
            &uid,
            "--gid",
            &uid,
            "--hostname",
            "sandbox",
        ]);
        command.args([
            "--cap-drop",
            "ALL",
            "--new-session",
            "--die-with-parent",
            "--as-pid-1",
            "--proc",
            "/proc",
            "--dev",
            "/dev",
        ]);
        let (settings, volumes): (Vec<_>, Vec<_>) =
            plan.volumes.iter().partition(|it| it.target.starts_with(SETTINGS));
        let (own_links, links): (Vec<_>, Vec<_>) =
            links.into_iter().partition(|(link, _)| link.starts_with(SETTINGS));
        gather_settings(&plan.folder, &settings, &own_links)?;
        let mut outer: Vec<(&Volume, PathBuf)> = Vec::new();
        for (position, volume) in volumes.into_iter().enumerate() {
            let inner = outer.iter().find_map(|(outer, at)| Some(at.join(nested(volume, outer)?)));
            let staged = inner.clone().unwrap_or_else(|| plan.folder.join(position.to_string()));
            let source = source(volume, staged, plan.owner, is_root)
                .with_context(|| format!("cannot mount {}", volume.target.display()))?;
            outer.extend(inner.is_none().then_some((volume, source)));
        }
        for (volume, source) in outer {
            let bind = if volume.is_read_only() { "--ro-bind" } else { "--bind" };
            command.arg(bind).arg(source).arg(&volume.target);
        }
        command.arg("--ro-bind").arg(within(&plan.folder, SETTINGS.as_ref())).arg(SETTINGS);
        for (link, real) in links {
            command.arg("--symlink").arg(real).arg(link);
        }
        command.args([
            "--remount-ro",
            "/",
            "--remount-ro",
            "/dev",
            "--chdir",
            WORK,
            "--",
            PROGRAM,
            "sandbox-init",
        ]);

        if is_root {
            nix::unistd::setgroups(&[])?;
            nix::unistd::setgid(Gid::from_raw(plan.owner.1))?;
            nix::unistd::setuid(Uid::from_raw(plan.owner.0))?;
        }
        Ok(command)
    }
}

fn enter_namespace((uid, gid): (u32, u32), is_root: bool) -> anyhow::Result<()> {
    if is_root {
        unshare(CloneFlags::CLONE_NEWNS)?;
    } else {
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    Ok(mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?)
}

/// Where `volume` lies in `outer`, if that is a folder of our own and one mount can bring both.
fn nested<'v>(volume: &'v Volume, outer: &Volume) -> Option<&'v Path> {
    let is = |(inner, own): &(&str, &str)| volume.target == **inner && outer.target == **own;
    let fits = [(WORK, HOME), (SESSION, OURS), (PROGRAM, OURS)].iter().any(is)
        && volume.is_read_only() == outer.is_read_only()
        // A `--mount` over the home is read-only and the host's, so nothing may be made in it.
        && (outer.target == *OURS || matches!(outer.content, Content::Memory(_)));
    volume.target.strip_prefix(&outer.target).ok().filter(|_| fits)
}

/// Where bubblewrap finds a volume. Under root, its own path may be closed to the sandbox's user.
fn source(
    volume: &Volume,
    staged: PathBuf,
    (uid, gid): (u32, u32),
    is_root: bool,
) -> anyhow::Result<PathBuf> {
    let mut flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    flags.set(MsFlags::MS_NOEXEC, !volume.executable);
    match &volume.content {
        Content::ReadOnly(source)
            if (!is_root || source.starts_with("/usr")) && !volume.target.starts_with(OURS) =>
        {
            return Ok(source.clone());
        }
        Content::Memory(size) => {
            fs::create_dir(&staged)?;
            let settings = format!("size={size},mode=0755,uid={uid},gid={gid}");
            mount(Some("tmpfs"), &staged, Some("tmpfs"), flags, Some(settings.as_str()))?;
        }
        Content::ReadOnly(source) | Content::Writable(source) => {
            make_mount_point(source, &staged)?;
            bind(source, &staged)?;
            if !volume.executable {
                mount(
                    None::<&str>,
                    &staged,
                    None::<&str>,
                    flags | MsFlags::MS_BIND | MsFlags::MS_REMOUNT,
                    None::<&str>,
                )?;
            }
        }
    }
    Ok(staged)
}

/// Each mount costs bubblewrap a third of a millisecond, so the host's settings go in as one.
fn gather_settings(
    folder: &Path,
    volumes: &[&Volume],
    links: &[(PathBuf, PathBuf)],
) -> anyhow::Result<()> {
    fs::create_dir(within(folder, SETTINGS.as_ref()))?;
    let mounts = Vec::from_iter(volumes.iter().filter_map(|volume| match &volume.content {
        Content::ReadOnly(source) => Some((source, within(folder, &volume.target))),
        _ => None,
    }));
    // All is made before anything is mounted, so that nothing can be made in a folder of the host's.
    mounts.iter().try_for_each(|(source, target)| make_mount_point(source, target))?;
    for (link, real) in links.iter().filter(|(link, _)| !within(folder, link).exists()) {
        std::os::unix::fs::symlink(real, within(folder, link))?;
    }
    mounts.iter().try_for_each(|(source, target)| {
        bind(source, target).with_context(|| format!("cannot mount {}", source.display()))
    })
}

fn make_mount_point(source: &Path, target: &Path) -> std::io::Result<()> {
    // What is there may be the host's own file, mounted a moment ago.
    if target.exists() {
        return Ok(());
    }
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    if source.is_dir() { fs::create_dir_all(target) } else { fs::write(target, "") }
}

fn bind(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>)
}
