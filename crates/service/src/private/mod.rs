//! A pair of services for one sandbox: the user's config, but no listener. Only their log outlasts them.

mod deliver;
mod slot;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use portcullis_config::{Config, MediatorConfig, Mode};
use portcullis_files::{Period, Size};
use portcullis_policies::PinnedPreset;
use rustix::process::Signal;
use tokio::process::Command;
use tokio::time::timeout;
use tracing::level_filters::LevelFilter;

use crate::supervised::Supervised;

pub use deliver::{deliver_alerts, start_deliverer};
pub use slot::Slot;
pub(crate) use slot::is_cleared;

const START_TIMEOUT: Duration = Duration::from_secs(60);
const KEPT_VARIABLES: [&str; 10] = [
    "HOME",
    "PATH",
    "TMPDIR",
    "TZ",
    "LOCALDOMAIN",
    "RES_OPTIONS",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
const KEPT_PREFIXES: [&str; 8] =
    ["PORTCULLIS_", "XDG_", "SSL_CERT_", "RUST_", "TOKIO_", "LD_", "LLVM_", "KUBERNETES_SERVICE_"];

/// Where a private service keeps its files, in place of where the config says.
#[derive(Clone)]
pub struct PrivateFolders {
    /// That of its [`Slot`].
    pub state: PathBuf,
    /// For its sockets, whose paths have to be short.
    pub sockets: PathBuf,
}

pub struct Private {
    proxy: Supervised,
    mediator: Supervised,
}

impl Private {
    /// `sockets` is a folder that only this user can enter.
    pub async fn start(config: &Config, slot: &Slot, sockets: &Path) -> anyhow::Result<Self> {
        // A password manager's command works only as it would in the user's shell.
        let runs_commands = config.live.commands().next().is_some();
        let config = config.fixed.file.as_deref();
        if config.is_some() {
            slot.copy_alert_secret();
        }
        let log = File::create(sockets.join("log"))?;
        let program = std::env::current_exe()?;
        let spawn = |name| {
            let stdout = log.try_clone()?;
            let stderr = log.try_clone()?;
            Supervised::spawn(&program, name, config, None, |command: &mut Command| {
                if !(runs_commands && name == "mediator") {
                    remove_keys(command.as_std_mut());
                }
                command.arg("--private").args([slot.folder(), sockets]);
                command.stdout(stdout);
                // Whoever asks for a debug log wants the services' too.
                if LevelFilter::current() < LevelFilter::DEBUG {
                    command.stderr(stderr);
                }
            })
        };
        // They start side by side, the slower first. The proxy is ready once it has linked.
        let mut services = Self { proxy: spawn("proxy")?, mediator: spawn("mediator")? };
        let error = match timeout(START_TIMEOUT, services.ready()).await {
            Ok(Ok(())) => return Ok(services),
            Ok(Err(error)) => error,
            Err(_) => anyhow!("the gate did not start in {} s", START_TIMEOUT.as_secs()),
        };
        services.proxy.signal(Signal::KILL);
        services.mediator.signal(Signal::KILL);
        let log = fs::read_to_string(sockets.join("log")).unwrap_or_default();
        Err(with_cause(error, &log))
    }

    async fn ready(&mut self) -> anyhow::Result<()> {
        self.mediator.ready().await?;
        tokio::select! {
            ready = self.proxy.ready() => ready,
            // The proxy would wait for it for ever.
            error = self.mediator.failure() => Err(error),
        }
    }

    pub fn admin_socket(sockets: &Path) -> PathBuf {
        sockets.join("admin.sock")
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        let proxy = self.proxy.stop().await;
        self.mediator.stop().await.and(proxy)
    }
}

impl PrivateFolders {
    /// The user's config, as private services run it.
    pub fn apply(&self, mut config: Config) -> Config {
        let Config { fixed, live, .. } = &mut config;
        live.limits.audit_log_size = slot::share(&self.state, live.limits.audit_log_size);
        live.limits.drain = Period::seconds(1);
        // The one session may bring the largest policy, and JSON may double its length.
        let room = live.limits.policy_size.0.saturating_mul(2);
        live.limits.admin_request_size =
            Size(room.saturating_add(live.limits.admin_request_size.0));
        live.session_keys = PinnedPreset::all().map(|it| it.credential.to_owned()).collect();
        live.tls = None;
        fixed.mode = Mode::Private;
        fixed.state_dir = self.state.clone();
        fixed.kubernetes = None;
        fixed.admin_group = None;
        fixed.admin_listen = None;
        fixed.listen = Vec::new();
        fixed.metrics = None;
        fixed.proxy_url = None;
        fixed.mediator = MediatorConfig {
            socket: Some(self.sockets.join("mediator.sock")),
            link_socket: Some(self.sockets.join("link.sock")),
            admin_socket: Some(Private::admin_socket(&self.sockets)),
            sessions_dir: Some(self.sockets.join("sessions")),
            issuer: fixed.mediator.issuer.take(),
            ..MediatorConfig::default()
        };
        config
    }
}

/// Adds what the services have said, but for their progress.
fn with_cause(error: anyhow::Error, log: &str) -> anyhow::Error {
    let said = Vec::from_iter(log.lines().filter(|line| !line.starts_with(" INFO "))).join("\n");
    match said.strip_prefix("error: ").unwrap_or(&said).trim() {
        "" => error,
        cause => anyhow!("{error}: {cause}"),
    }
}

/// The mediator gets a key with its session. Any variable may hold one, so the services keep only those
/// that they, their libraries or the loader read.
fn remove_keys(command: &mut std::process::Command) {
    let is_kept = |name: &str| {
        KEPT_VARIABLES.contains(&name.to_ascii_uppercase().as_str())
            || KEPT_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_kept)) {
        command.env_remove(name);
    }
}
