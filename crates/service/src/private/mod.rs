//! A pair of services for one sandbox: the user's config, but no listener. Only their log outlasts them.

mod deliver;
mod slot;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use portcullis_config::Config;
use portcullis_files::{Period, Size};
use portcullis_policies::PinnedPreset;
use tokio::process::Command;

use crate::supervise::Service;

pub use deliver::{deliver_alerts, start_deliverer};
pub use slot::Slot;

/// Set for both services: the folder for their sockets, whose paths have to be short.
const SOCKETS: &str = "PORTCULLIS_PRIVATE";
/// Set for both services: the folder of their [`Slot`].
const SLOT: &str = "PORTCULLIS_PRIVATE_SLOT";

pub struct Private {
    proxy: Service,
    mediator: Service,
}

impl Private {
    /// `sockets` is a folder that only this user can enter.
    pub async fn start(config: Option<&Path>, slot: &Slot, sockets: &Path) -> anyhow::Result<Self> {
        let log = File::create(sockets.join("log"))?;
        let start = async |name| {
            let stdout = log.try_clone()?;
            let stderr = log.try_clone()?;
            let started = Service::start(name, config, |command: &mut Command| {
                remove_keys(command.as_std_mut());
                command
                    .env(SOCKETS, sockets)
                    .env(SLOT, slot.folder())
                    .stdout(stdout)
                    .stderr(stderr);
            });
            started
                .await
                .with_context(|| fs::read_to_string(sockets.join("log")).unwrap_or_default())
        };
        let mediator = start("mediator").await?;
        Ok(Self { proxy: start("proxy").await?, mediator })
    }

    pub fn admin_socket(sockets: &Path) -> PathBuf {
        sockets.join("admin.sock")
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        let proxy = self.proxy.stop().await;
        self.mediator.stop().await.and(proxy)
    }

    /// Whether [`Self::start`] started this process.
    pub fn is_this_process() -> bool {
        std::env::var_os(SOCKETS).is_some()
    }

    /// Changes nothing, unless [`Self::start`] started this process.
    pub fn adjust(mut config: Config) -> Config {
        let folder = |variable| std::env::var_os(variable).map(PathBuf::from);
        let Some((sockets, slot)) = folder(SOCKETS).zip(folder(SLOT)) else { return config };
        config.limits.audit_log_size = slot::share(&slot, config.limits.audit_log_size);
        config.limits.drain = Period::seconds(1);
        // The one session may bring the largest policy, and JSON may double its length.
        let room = config.limits.policy_size.0.saturating_mul(2);
        config.limits.admin_request_size =
            Size(room.saturating_add(config.limits.admin_request_size.0));
        config.state_dir = slot;
        config.session_keys = PinnedPreset::all().map(|it| it.credential.to_owned()).collect();
        config.kubernetes = None;
        config.proxy.listen = Vec::new();
        config.proxy.metrics = None;
        config.proxy.tls = None;
        config.proxy.url = None;
        config.mediator.socket = Some(sockets.join("mediator.sock"));
        config.mediator.link_socket = Some(sockets.join("link.sock"));
        config.mediator.admin_socket = Some(Self::admin_socket(&sockets));
        config.mediator.sessions_dir = Some(sockets.join("sessions"));
        config.mediator.http = None;
        config.mediator.proxy_uid = None;
        config.mediator.proxy_user = None;
        config
    }
}

/// The mediator gets a key with its session, and no process has it in its environment.
fn remove_keys(command: &mut std::process::Command) {
    for preset in PinnedPreset::all() {
        command.env_remove(preset.env);
    }
}
