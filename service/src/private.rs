//! A pair of services for one sandbox: the user's config, but no listener, and state that lasts no longer.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use portcullis_policies::{Invalid, Period, PinnedPreset, Source};
use rustix::fs::{MemfdFlags, memfd_create};
use secrecy::{ExposeSecret, SecretString};
use tokio::process::Command;

use crate::Config;
use crate::supervise::Service;

/// Set for both services: their folder.
const FOLDER: &str = "PORTCULLIS_PRIVATE";
/// Set for both services: `PRESET=DESCRIPTOR` for each key, of which only the mediator holds the descriptor.
const KEYS: &str = "PORTCULLIS_PRIVATE_KEYS";

pub struct Private {
    folder: PathBuf,
    proxy: Service,
    mediator: Service,
}

/// A preset's key, from this process's environment.
pub struct Key {
    pub preset: PinnedPreset,
    secret: SecretString,
}

impl Key {
    pub fn from_environment(preset: PinnedPreset) -> Option<Self> {
        let secret = std::env::var(preset.env).ok().filter(|it| !it.trim().is_empty())?;
        Some(Self { preset, secret: secret.into() })
    }

    /// A file with no name, so that the key is on no disk. A child inherits it.
    fn in_memory(&self) -> std::io::Result<File> {
        let mut file = File::from(memfd_create("key", MemfdFlags::empty())?);
        file.write_all(self.secret.expose_secret().as_bytes()).map(|()| file)
    }
}

impl Private {
    /// The name under which a session gets the policy given to [`Self::start`].
    pub const POLICY: &str = "portcullis-run";

    pub async fn start(
        config: Option<&Path>,
        folder: &Path,
        policy: Option<&str>,
        keys: &[Key],
    ) -> anyhow::Result<Self> {
        DirBuilder::new().mode(0o700).create(folder)?;
        fs::write(folder.join("policy.toml"), policy.unwrap_or_default())?;
        let log = File::create(folder.join("log"))?;
        let files = keys.iter().map(Key::in_memory).collect::<Result<Vec<_>, _>>()?;
        let places = keys
            .iter()
            .zip(&files)
            .map(|(key, file)| format!("{}={}", key.preset.name, file.as_raw_fd()));
        let places = places.collect::<Vec<_>>().join(" ");
        let start = async |name| {
            let (stdout, stderr) = (log.try_clone()?, log.try_clone()?);
            let started = Service::start(name, config, |command: &mut Command| {
                keys.iter().for_each(|key| _ = command.env_remove(key.preset.env));
                command.env(FOLDER, folder).env(KEYS, &places).stdout(stdout).stderr(stderr);
            });
            started
                .await
                .with_context(|| fs::read_to_string(folder.join("log")).unwrap_or_default())
        };
        let mediator = start("mediator").await?;
        drop(files);
        Ok(Self { folder: folder.to_owned(), proxy: start("proxy").await?, mediator })
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.join("state")
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        let proxy = self.proxy.stop().await;
        self.mediator.stop().await.and(proxy)
    }

    /// Adds the credential that a pinned preset injects, as the content of `file`.
    pub fn define(config: &mut Config, preset: &PinnedPreset, file: &Path) -> Result<(), Invalid> {
        let PinnedPreset { env, header, format, username, .. } = preset;
        let form =
            username.map_or(format!("format = {format:?}"), |name| format!("username = {name:?}"));
        let text =
            format!("kind = 'file'\npath = {file:?}\nenv = {env:?}\nheader = {header:?}\n{form}");
        config
            .credentials
            .insert(preset.credential.to_owned(), Source::new(preset.name, &text).parse()?);
        Ok(())
    }

    /// Whether [`Self::start`] started this process.
    pub fn is_this_process() -> bool {
        std::env::var_os(FOLDER).is_some()
    }

    /// Changes nothing, unless [`Self::start`] started this process.
    pub(crate) fn adjust(mut config: Config) -> Result<Config, Invalid> {
        let Some(folder) = std::env::var_os(FOLDER).map(PathBuf::from) else { return Ok(config) };
        config.state_dir = folder.join("state");
        config.policies.insert(Self::POLICY.into(), folder.join("policy.toml"));
        config.kubernetes = None;
        config.limits.drain = Period::seconds(1);
        let (proxy, mediator) = (&mut config.proxy, &mut config.mediator);
        (proxy.listen, proxy.metrics, proxy.tls, proxy.url) = (Vec::new(), None, None, None);
        (mediator.socket, mediator.link_socket, mediator.admin_socket) = (None, None, None);
        (mediator.sessions_dir, mediator.http, mediator.proxy_uid) = (None, None, None);
        mediator.proxy_user = None;
        for (name, descriptor) in
            std::env::var(KEYS).unwrap_or_default().split(' ').filter_map(|it| it.split_once('='))
        {
            if let Some(preset) = PinnedPreset::of(name) {
                Self::define(&mut config, &preset, &Path::new("/proc/self/fd").join(descriptor))?;
            }
        }
        Ok(config)
    }
}
