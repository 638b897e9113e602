//! The folder that holds a session's two sockets, and that its sandbox mounts.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use portcullis_api::SessionId;
use portcullis_api::link::Terms;
use portcullis_config::FixedConfig;
use portcullis_files::Store;
use portcullis_service::Listener;
use tokio_util::sync::CancellationToken;

use super::terms::random_hex;
use crate::SOCKET_MODE;

const MEDIATOR_SOCKET: &str = "mediator.sock";
const NAME_BYTES: usize = 6;
/// A socket's path has at most 107 bytes.
const MAX_PARENT_LENGTH: usize = 107 - "//".len() - 2 * NAME_BYTES - MEDIATOR_SOCKET.len();
/// Only our group gets to the folders by their paths. A sandbox gets to its own by a mount.
const PARENT_MODE: u32 = 0o770;
/// A proxy in our group can bind in it, and a sandbox can only connect.
const FOLDER_MODE: u32 = 0o775;

pub(super) struct Folders {
    parent: PathBuf,
    /// It lies where anyone may have taken its name.
    is_fallback: bool,
}

/// A session's socket, bound and yet to be served.
pub(crate) struct SessionSocket {
    pub(crate) id: SessionId,
    pub(crate) listener: Listener,
    /// Cancelled when the session ends.
    pub(crate) closed: CancellationToken,
}

/// `None` if the default folder's path is too long for sockets, so that another has to be found.
pub(crate) fn configured_parent(config: &FixedConfig) -> anyhow::Result<Option<PathBuf>> {
    let parent = std::path::absolute(config.sessions_dir())?;
    if parent.as_os_str().len() <= MAX_PARENT_LENGTH {
        return Ok(Some(parent));
    }
    ensure!(
        config.mediator.sessions_dir.is_none(),
        "sockets in {} would have too long a path; choose a sessions_dir of at most {MAX_PARENT_LENGTH} bytes",
        parent.display()
    );
    Ok(None)
}

impl Folders {
    pub(super) fn open(config: &FixedConfig, state: &Path) -> anyhow::Result<Self> {
        if let Some(parent) = configured_parent(config)? {
            return Ok(Self { parent, is_fallback: false });
        }
        let store = Store::open(state.join("folders"))?;
        let parent = match store.load::<String>("new sessions get another folder")?.pop() {
            Some((_, Some(parent))) => parent,
            _ => {
                let parent = PathBuf::from(format!("/tmp/portcullis-{}", random_hex(8)?));
                store.put("sessions", &parent)?;
                parent
            }
        };
        tracing::info!("state_dir is too long for sessions' sockets, so they are in {parent:?}");
        Ok(Self { parent, is_fallback: true })
    }

    /// Where the proxy is to listen for a new session.
    pub(super) fn choose(&self) -> anyhow::Result<PathBuf> {
        loop {
            let folder = self.parent.join(random_hex(NAME_BYTES)?);
            if !folder.exists() {
                return Ok(folder.join("proxy.sock"));
            }
        }
    }

    /// Keeps a folder that is there, since a sandbox may have it mounted.
    pub(super) async fn bind(
        &self,
        id: &SessionId,
        terms: &Terms,
        closed: CancellationToken,
    ) -> anyhow::Result<SessionSocket> {
        let socket = mediator_socket(terms);
        let folder = socket.parent().context("a socket has no folder")?;
        let parent = folder.parent().context("a session's folder has no parent")?;
        create_folder(parent, PARENT_MODE)
            .with_context(|| format!("cannot create {}", parent.display()))?;
        if self.is_fallback {
            let found = fs::symlink_metadata(parent)?;
            let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
            ensure!(is_ours, "{} is another user's; set sessions_dir", parent.display());
        }
        create_folder(folder, FOLDER_MODE)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(SessionSocket {
            id: id.clone(),
            listener: Listener::unix(&socket, SOCKET_MODE).await?,
            closed,
        })
    }
}

pub(super) fn mediator_socket(terms: &Terms) -> PathBuf {
    terms.proxy_socket.with_file_name(MEDIATOR_SOCKET)
}

/// Removes only what we and the proxy have put there.
pub(super) fn remove(terms: &Terms) {
    let _ = fs::remove_file(mediator_socket(terms));
    let _ = fs::remove_file(&terms.proxy_socket);
    let _ = terms.proxy_socket.parent().map(fs::remove_dir);
}

fn create_folder(folder: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
        // An inherited set-group-ID bit stays, so that the folders below get the same group.
        Ok(()) => {
            let inherited = fs::metadata(folder)?.mode() & 0o2000;
            fs::set_permissions(folder, Permissions::from_mode(mode | inherited))
        }
    }
}
