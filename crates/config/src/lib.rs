//! What the host knows. The doc comments here are the descriptions in the config's JSON Schema.

mod audit;
mod credential;
mod dynamic;
mod injected;
mod known_gates;
mod kubernetes;
mod limits;
mod mediator;
mod parent;
mod pods;
mod policies;
mod proxy;
mod session_rules;
mod validate;
mod vault;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use portcullis_events::AlertConfig;
use portcullis_files::{Invalid, Problem, Source};
use schemars::JsonSchema;
use serde::Deserialize;

pub use audit::AuditConfig;
pub use credential::*;
pub use dynamic::*;
pub use injected::{FileCredential, JwtCredential, KvCredential, Placement};
pub use known_gates::{known_gate_files, note_gate};
pub use kubernetes::{Kubernetes, ServiceAccount};
pub use limits::Limits;
pub use mediator::MediatorConfig;
pub use parent::{Parent, Secret, Site, User, Via};
pub use pods::PodsConfig;
pub use policies::Policies;
pub use proxy::{Address, DnsConfig, Listen, ProxyConfig, TlsListener};
pub use session_rules::SessionRules;
pub use vault::*;

/// The host's side of Portcullis. Relative paths start at this file's folder.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "Portcullis config")]
pub struct Config {
    /// Where logs, cursors and keys are kept.
    #[serde(default = "default_state_dir")]
    pub state_dir: PathBuf,
    /// The policy for callers with no session. Left out, they get nothing.
    pub policy: Option<PathBuf>,
    /// The policies that a session may name.
    #[serde(default)]
    pub policies: BTreeMap<String, PathBuf>,
    #[serde(default)]
    pub proxy: ProxyConfig,
    #[serde(default)]
    pub dns: DnsConfig,
    #[serde(default)]
    pub mediator: MediatorConfig,
    /// Left out, a local key signs.
    pub vault: Option<VaultConfig>,
    /// Gives sessions to the pods of a node.
    pub kubernetes: Option<PodsConfig>,
    /// What a policy may grant or inject, by name.
    #[serde(default)]
    pub credentials: BTreeMap<String, Credential>,
    /// Where alerts go.
    #[serde(default)]
    pub alerts: Vec<AlertConfig>,
    #[serde(default)]
    pub audit: AuditConfig,
    #[serde(default)]
    pub limits: Limits,
    /// The file that this came from; `None` for the built-in config.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    /// For a proxy that runs from a tinyproxy.conf, and follows no mediator.
    #[serde(skip)]
    pub standalone: bool,
    /// For private services: the credentials that a policy may inject because the session brings them.
    #[serde(skip)]
    pub session_keys: Vec<String>,
}

fn default_state_dir() -> PathBuf {
    "state".into()
}

impl Config {
    /// Loads a config file, or with none the built-in config.
    ///
    /// No file is picked up from the current folder, since a sandbox may be able to write there.
    pub fn load(file: Option<&Path>) -> Result<Self, Invalid> {
        Ok(match file {
            Some(file) => Self::parse(&Source::read(file)?, file)?,
            None => Self::built_in()?,
        })
    }

    /// Parses the text of `file`.
    pub fn parse(source: &Source, file: &Path) -> Result<Self, Invalid> {
        let mut config: Self = source.parse()?;
        config.validate(source)?;
        config.anchor(file.parent().unwrap_or(Path::new("")));
        config.file = Some(file.to_owned());
        Ok(config)
    }

    /// The JSON Schema of a config file.
    pub fn schema() -> schemars::Schema {
        schemars::schema_for!(Self)
    }

    fn built_in() -> Result<Self, Invalid> {
        let source = Source::new("built-in config", include_str!("built_in.toml"));
        let state_dir = portcullis_files::xdg_state_dir().ok_or_else(|| {
            Problem::about_file(
                source.name(),
                "there is no home folder for the state\nset HOME, or pass --config".into(),
            )
        })?;
        Ok(Self { state_dir, ..source.parse()? })
    }

    fn anchor(&mut self, folder: &Path) {
        self.paths_mut().for_each(|path| *path = folder.join(&*path));
    }

    /// This file, and every file and folder that it names.
    pub fn paths(&mut self) -> Vec<PathBuf> {
        let own = self.file.clone();
        self.paths_mut().map(|path| path.clone()).chain(own).collect()
    }

    fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        std::iter::once(&mut self.state_dir)
            .chain(&mut self.policy)
            .chain(self.policies.values_mut())
            .chain(self.credentials.values_mut().filter_map(Credential::path_mut))
            .chain(self.proxy.paths_mut())
            .chain(self.mediator.paths_mut())
            .chain(self.vault.iter_mut().flat_map(VaultConfig::paths_mut))
            .chain(self.kubernetes.iter_mut().flat_map(|it| [&mut it.token_file, &mut it.ca_file]))
            .chain(self.alerts.iter_mut().flat_map(AlertConfig::paths_mut))
    }

    /// The files that the proxy reads, beside those that bring a reload.
    pub fn proxy_files(&self) -> impl Iterator<Item = PathBuf> {
        let mut alerts = self.alerts.clone();
        let alerts: Vec<_> =
            alerts.iter_mut().flat_map(AlertConfig::paths_mut).map(|it| it.clone()).collect();
        let parents = self.proxy.parents.iter().filter_map(|it| it.password.as_ref()?.path());
        parents.chain(&self.proxy.upstream_ca).cloned().chain(alerts)
    }

    /// The files that hold the mediator's secrets.
    pub fn mediator_files(&self) -> impl Iterator<Item = PathBuf> {
        let credentials = self.credentials.values().filter_map(|credential| match credential {
            Credential::File(file) => Some(&file.path),
            _ => None,
        });
        let logins = self.vault.iter().flat_map(|vault| match &vault.login {
            VaultLogin::TokenFile(path) => vec![path],
            VaultLogin::AppRole(role) => vec![&role.role_id_file, &role.secret_id_file],
            VaultLogin::Kubernetes(login) => vec![&login.token_file],
        });
        let logins = logins.chain(self.kubernetes.iter().map(|pods| &pods.token_file));
        credentials.chain(logins).chain(&self.mediator.introspection_secret_file).cloned()
    }

    /// The socket on which the proxy follows the mediator.
    pub fn link_socket(&self) -> PathBuf {
        self.mediator.link_socket.clone().unwrap_or_else(|| self.state_dir.join("link.sock"))
    }

    /// The socket on which the orchestrator manages sessions.
    pub fn admin_socket(&self) -> PathBuf {
        self.mediator.admin_socket.clone().unwrap_or_else(|| self.state_dir.join("admin.sock"))
    }

    /// The socket on which sandboxes with no session ask for tokens.
    pub fn mediator_socket(&self) -> PathBuf {
        self.mediator.socket.clone().unwrap_or_else(|| self.state_dir.join("mediator.sock"))
    }
}
