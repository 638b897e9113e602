//! What every runtime has to build: the same files, user and limits.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use portcullis_events::Event;
use serde::{Deserialize, Serialize};

use crate::control::NoexecPaths;
use crate::folders::{make_folder, name_of, write_readable};
use crate::home::Home;
use crate::work::{Work, raw_path};
use crate::{Profile, RunOptions};

/// The sandbox's user and group. Under root, they are also its ids on the host.
pub(crate) const UID: u32 = 1001;
pub(crate) const PROXY_PORT: u16 = 8888;
pub(crate) const HOME: &str = "/home/agent";
pub(crate) const WORK: &str = "/home/agent/work";
/// Where `init` answers for names, and takes the connections that are made directly.
pub(crate) const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
pub(crate) const REDIRECT_PORT: u16 = 887;
/// The files that the supervisor provides.
pub(crate) const RUN_DIR: &str = "/run/portcullis";
/// The session's folder.
pub(crate) const SESSION: &str = "/run/portcullis/session";
pub(crate) const PROGRAM: &str = "/run/portcullis/bin/portcullis";
/// A guest's virtual environment, from which native code may be loaded.
const GUEST_ENVIRONMENT: &str = "/opt/portcullis/venv";

const MB: u64 = 1_000_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    /// For its cgroups or its container.
    pub(crate) name: String,
    /// The host's side of [`RUN_DIR`].
    #[serde(rename = "ours")]
    pub(crate) run_dir: PathBuf,
    /// In the order to mount them.
    pub(crate) volumes: Vec<Volume>,
    /// The sandbox's user and group on the host.
    pub(crate) owner: (u32, u32),
    /// The host's folders that the sandbox may write to.
    #[serde(skip)]
    pub(crate) writable: Vec<PathBuf>,
    /// An empty folder, for the runtime's own use.
    pub(crate) folder: PathBuf,
    /// False under `--network none`.
    pub(crate) has_gate: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Volume {
    #[serde(with = "raw_path")]
    pub(crate) target: PathBuf,
    pub(crate) content: Content,
    pub(crate) executable: bool,
    pub(crate) origin: VolumeOwner,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Content {
    /// A tmpfs of this size in bytes.
    Memory(u64),
    ReadOnly(#[serde(with = "raw_path")] PathBuf),
    Writable(#[serde(with = "raw_path")] PathBuf),
    /// A folder of a writable volume, mounted on itself so that it cannot be renamed.
    Pin(#[serde(with = "raw_path")] PathBuf),
}

/// Who owns a volume's files on the host.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum VolumeOwner {
    /// Root. An id-mapped mount makes the sandbox's user their owner.
    Root,
    Other,
}

impl Plan {
    /// `session` is the host's side of [`SESSION`], and `supervisor_dir` the supervisor's folder.
    pub(crate) fn new(
        options: &RunOptions,
        work: &Work,
        home: Option<&Home>,
        session: Option<&Path>,
        supervisor_dir: &Path,
    ) -> anyhow::Result<Self> {
        let name = name_of(supervisor_dir)?;
        let run_dir = supervisor_dir.join("private/ours");
        let folder = supervisor_dir.join("runtime");
        for folder in [
            &run_dir,
            &run_dir.join("session"),
            &run_dir.join("bin"),
            &run_dir.join("files"),
            &folder,
        ] {
            make_folder(folder, 0o755)?;
        }
        let builds = options.profile == Profile::Build;
        let tmpfs = |default: u64| Content::Memory(if builds { 2000 * MB } else { default });
        let mut volumes = vec![
            Volume::new("/tmp", tmpfs(100 * MB), builds),
            Volume::new("/dev/shm", Content::Memory(64 * MB), false),
            Volume::new(
                HOME,
                home.map_or(tmpfs(20 * MB), |it| Content::Writable(it.files.clone())),
                builds,
            ),
            Volume::new(RUN_DIR, Content::ReadOnly(run_dir.to_owned()), true),
        ];
        if options.work.is_none() && !options.scratch {
            volumes.push(Volume::new(WORK, tmpfs(500 * MB), builds));
        }
        if options.guest.is_some() {
            // The limit on memory is the one that counts.
            volumes.push(Volume::new(GUEST_ENVIRONMENT, Content::Memory(64_000 * MB), true));
        }
        if let Some(session) = session {
            volumes.push(Volume::new(SESSION, Content::ReadOnly(session.to_owned()), false));
        }
        volumes.extend(work.volumes.iter().cloned());
        Ok(Self {
            name,
            run_dir,
            volumes,
            owner: work.owner,
            writable: work.writable.iter().chain(home.map(|it| &it.files)).cloned().collect(),
            folder,
            has_gate: session.is_some(),
        })
    }

    /// Gives the sandbox a read-only file, unless the user has mounted their own there.
    pub(crate) fn provide(
        &mut self,
        target: impl AsRef<Path>,
        content: impl AsRef<[u8]>,
    ) -> std::io::Result<()> {
        let target = target.as_ref();
        if let Ok(own) = target.strip_prefix(RUN_DIR) {
            let mut file = self.run_dir.clone();
            for part in own {
                if !file.exists() {
                    make_folder(&file, 0o755)?;
                }
                file.push(part);
            }
            return write_readable(&file, content);
        }
        if !self.volumes.iter().any(|it| target.starts_with(&it.target) && !self.shows(&it.target))
        {
            let source = self.run_dir.join("files").join(self.volumes.len().to_string());
            write_readable(&source, content)?;
            self.volumes.push(Volume::new(target, Content::ReadOnly(source), false));
        }
        Ok(())
    }

    pub(crate) fn log_mounts(&self) {
        for volume in &self.volumes {
            let kind = match volume.content {
                Content::Memory(_) => "tmpfs",
                Content::ReadOnly(_) => "read-only",
                Content::Writable(_) => "writable",
                Content::Pin(_) => "pin",
            };
            // An earlier sandbox may have chosen the name.
            tracing::debug!(
                path = Event::untrusted(&volume.target.to_string_lossy()),
                kind,
                executable = volume.executable,
                "mount"
            );
        }
    }

    /// Whether a mount already shows this path of the host, in the same place.
    pub(crate) fn shows(&self, path: &Path) -> bool {
        self.volumes.iter().any(|it| {
            matches!(&it.content, Content::ReadOnly(source) if *source == it.target)
                && path.starts_with(&it.target)
        })
    }

    /// The folders in which no program may run, and the exceptions within them.
    pub(crate) fn noexec_paths(&self) -> NoexecPaths {
        let writable = self.volumes.iter().filter(|it| !it.is_read_only());
        let refused = writable.filter(|it| !it.executable).map(|it| it.target.clone());
        let allowed = self.volumes.iter().filter(|it| it.executable).map(|it| it.target.clone());
        let mut noexec_paths =
            NoexecPaths { refused: refused.collect(), allowed: allowed.collect() };
        // A path that is not UTF-8 lies in a folder whose path is, and is covered by it.
        noexec_paths.refused.retain(|it| it.to_str().is_some());
        noexec_paths.allowed.retain(|it| {
            it.to_str().is_some() && noexec_paths.refused.iter().any(|outer| it.starts_with(outer))
        });
        noexec_paths
    }

    /// Mounts this program at `target`, which lies in [`RUN_DIR`].
    pub(crate) fn mount_own_binary(&mut self, target: &str) -> anyhow::Result<()> {
        fs::write(self.run_dir.join(Path::new(target).strip_prefix(RUN_DIR)?), "")?;
        let content = Content::ReadOnly(std::env::current_exe()?);
        self.volumes.push(Volume::new(target, content, true));
        self.volumes.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(())
    }

    /// The sandbox's user where its ids are the host's too, and so have to fit a work folder.
    pub(crate) fn unmapped_user(&self) -> (u32, u32) {
        if self.volumes.iter().any(|it| matches!(it.content, Content::Writable(_))) {
            self.owner
        } else {
            (UID, UID)
        }
    }
}

impl Content {
    pub(crate) fn source(&self) -> Option<&Path> {
        match self {
            Self::Memory(_) => None,
            Self::ReadOnly(source) | Self::Writable(source) | Self::Pin(source) => Some(source),
        }
    }
}

impl Volume {
    pub(crate) fn new(target: impl Into<PathBuf>, content: Content, executable: bool) -> Self {
        Self { target: target.into(), content, executable, origin: VolumeOwner::Other }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        matches!(self.content, Content::ReadOnly(_))
    }

    pub(crate) fn flags(&self) -> &'static str {
        if self.executable { "nosuid,nodev,exec" } else { "nosuid,nodev,noexec" }
    }
}
