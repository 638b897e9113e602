//! Finds the services for a run: the running gate, or private services where there is none.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, bail};
use portcullis_api::Client;
use portcullis_config::Config;
use portcullis_events::Audit;
use portcullis_files::user_state_dir;
use portcullis_service::Slot;
use tokio::time::{Instant, sleep};

use crate::{RunOptions, print_note};

/// How long to wait for a gate that is being restarted.
const RESTART_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Services {
    /// The config's, as an absolute path.
    pub(super) state_dir: PathBuf,
    pub(super) kind: ServicesKind,
}

pub(super) enum ServicesKind {
    Running { admin_socket: PathBuf },
    Private(Slot),
}

impl Services {
    /// `None` under `--network none`. The state folder exists from here on.
    pub(crate) async fn find(
        options: &RunOptions,
        config: &Config,
    ) -> anyhow::Result<Option<Self>> {
        if options.offline {
            tracing::debug!("no network, so no services");
            return Ok(None);
        }
        let state_dir = match &config.fixed.file {
            Some(_) => std::path::absolute(&config.fixed.state_dir)?,
            None => user_state_dir()?,
        };
        let admin_socket = match &config.fixed.file {
            Some(_) => std::path::absolute(config.fixed.admin_socket())?,
            None => state_dir.join("admin.sock"),
        };
        let deadline = Instant::now() + RESTART_TIMEOUT;
        while !is_listening(&admin_socket).await? {
            let Some(file) = &config.fixed.file else { return Self::private(state_dir) };
            if !has_had_a_gate(&state_dir)? {
                print_note(format_args!(
                    "no gate has run from {}, so this sandbox gets private services",
                    file.display()
                ));
                return Self::private(state_dir);
            }
            if Instant::now() >= deadline {
                bail!(
                    "the gate of {file} is away: no mediator answers at {socket}\n\
                     start it, as with `portcullis serve --config {file}`; \
                     to run outside that gate, use a config with another state_dir",
                    file = file.display(),
                    socket = admin_socket.display(),
                );
            }
            sleep(POLL_INTERVAL).await;
        }
        tracing::debug!(?admin_socket, "found a running gate");
        Ok(Some(Self { state_dir, kind: ServicesKind::Running { admin_socket } }))
    }

    fn private(state_dir: PathBuf) -> anyhow::Result<Option<Self>> {
        tracing::debug!(?state_dir, "found no gate; using private services");
        let kind = ServicesKind::Private(Slot::claim(&state_dir)?);
        Ok(Some(Self { state_dir, kind }))
    }
}

/// Services that run but deny this user access are an error, and no reason to bypass them.
async fn is_listening(socket: &Path) -> anyhow::Result<bool> {
    use ErrorKind::{ConnectionRefused, InvalidInput, NotFound};
    match Client::new(socket).dial().await {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused | InvalidInput) => {
            Ok(false)
        }
        Err(error) => {
            Err(error).with_context(|| format!("cannot use the admin socket {}", socket.display()))
        }
    }
}

fn has_had_a_gate(state_dir: &Path) -> anyhow::Result<bool> {
    Audit::has_been_opened(state_dir).with_context(|| {
        format!("cannot tell whether a gate has its state in {}", state_dir.display())
    })
}
