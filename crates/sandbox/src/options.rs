//! What a user can ask of a sandbox.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};
use std::str::FromStr;

use portcullis_api::SessionId;
use portcullis_files::{Period, Size};
use portcullis_policies::Target;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default)]
pub struct RunOptions {
    pub command: Vec<String>,
    pub config: Option<PathBuf>,
    /// A file, or a name under the config's `[policies]`.
    pub policy: Option<PathBuf>,
    pub allow: Vec<String>,
    pub presets: Vec<String>,
    pub id: Option<SessionId>,
    pub labels: BTreeMap<String, String>,
    pub offline: bool,
    pub forwards: Vec<Forward>,
    pub runtime: RuntimeName,
    pub image: Option<String>,
    pub profile: Profile,
    pub work: Option<PathBuf>,
    pub scratch: bool,
    pub mounts: Vec<Mount>,
    /// Files to leave unmasked, and more to mask.
    pub shown: Vec<PathBuf>,
    pub hidden: Vec<PathBuf>,
    /// `NAME`, or `NAME=VALUE`.
    pub env: Vec<String>,
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    pub pids: Option<u32>,
    pub timeout: Option<Period>,
    pub strict: bool,
    pub learn: Option<PathBuf>,
    pub report: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RuntimeName {
    #[default]
    Bwrap,
    Podman,
    Docker,
    Gvisor,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    #[default]
    Default,
    /// What a compiler needs.
    Build,
}

/// `PORT:HOST:PORT`: a port on the sandbox's loopback that leads through the gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forward {
    pub(crate) port: u16,
    pub(crate) target: String,
}

/// `SOURCE[:TARGET][:rw]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    /// The source before its links were followed.
    pub(crate) given: PathBuf,
    pub(crate) source: PathBuf,
    pub(crate) target: PathBuf,
    pub(crate) is_writable: bool,
}

impl RunOptions {
    /// What the sandbox may write to on the host, as far as it exists.
    pub(crate) fn writable(&self) -> Vec<PathBuf> {
        let mounts = self.mounts.iter().filter(|it| it.is_writable).map(|it| it.source.clone());
        self.work.iter().filter_map(|it| it.canonicalize().ok()).chain(mounts).collect()
    }
}

fn named<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    T::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(text))
        .map_err(|error| error.to_string().replace("variant", "name"))
}

impl FromStr for RuntimeName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        named(text)
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        named(text)
    }
}

impl FromStr for Forward {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (port, target) =
            text.split_once(':').ok_or("write it like 5432:db.yourcompany.com:5432")?;
        let port =
            port.parse().ok().filter(|&port| port >= 1024 && port != crate::plan::PROXY_PORT);
        let port =
            port.ok_or("the sandbox's port must be from 1024 to 65535, and not the proxy's 8888")?;
        Ok(Self {
            port,
            target: Target::parse(target, None).map_err(|error| error.to_string())?.to_string(),
        })
    }
}

impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_writable = text.ends_with(":rw");
        let text = text.strip_suffix(":rw").or(text.strip_suffix(":ro")).unwrap_or(text);
        let (source, target) =
            text.split_once(':').map_or((text, None), |(source, target)| (source, Some(target)));
        let real = std::fs::canonicalize(source)
            .map_err(|error| format!("cannot use {source}: {error}"))?;
        let target = target.map_or_else(|| real.clone(), PathBuf::from);
        let has_option = text.matches(':').count() > 1;
        if has_option
            || !target.is_absolute()
            || target.parent().is_none()
            || target.components().any(|it| it == Component::ParentDir)
        {
            return Err("write SOURCE or SOURCE:/TARGET, and then :rw to make it writable".into());
        }
        let given = std::path::absolute(source).map_err(|error| error.to_string())?;
        Ok(Self { given, source: real, target, is_writable })
    }
}
