//! What a user can ask of a sandbox.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Component, PathBuf};
use std::str::FromStr;

use anyhow::{Context as _, anyhow, ensure};
use portcullis_api::SessionId;
use portcullis_files::{Period, Size};
use portcullis_policies::{HostPattern, Target};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default)]
pub struct RunOptions {
    /// With `agent`, its arguments.
    pub command: Vec<String>,
    /// A profile's name or file.
    pub agent: Option<String>,
    pub home: Option<HomeName>,
    pub config: Option<PathBuf>,
    /// A file, or a name under the config's `[policies]`.
    pub policy: Option<PathBuf>,
    pub allow: Vec<String>,
    pub presets: Vec<String>,
    pub injections: Vec<Inject>,
    pub registries: bool,
    pub ask: bool,
    /// In tokens.
    pub budget: Option<NonZeroU64>,
    pub repos: Vec<String>,
    pub push: Vec<String>,
    pub id: Option<SessionId>,
    pub labels: BTreeMap<String, String>,
    pub offline: bool,
    /// Even if no host is named.
    pub without_default_policy: bool,
    pub forwards: Vec<Forward>,
    pub published: Vec<Publish>,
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
    /// Variables to pass through although they hold secrets.
    pub secret_env: Vec<String>,
    pub cpus: Option<f64>,
    pub memory: Option<Size>,
    pub pids: Option<u32>,
    pub timeout: Option<Period>,
    pub strict: bool,
    pub learn: Option<PathBuf>,
    pub report: Option<PathBuf>,
    pub guest: Option<Guest>,
}

/// A program of ours that takes the command's place, and serves the host on its standard streams.
#[derive(Clone, Debug)]
pub struct Guest {
    pub command: Vec<String>,
    /// Each file's path in [`Self::FOLDER`], and its text.
    pub files: &'static [(&'static str, &'static str)],
}

impl Guest {
    pub const FOLDER: &str = "/run/portcullis/guest";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

/// `[LOCAL:]PORT`: a port on the host's loopback that leads to one on the sandbox's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub(crate) local: u16,
    pub(crate) port: u16,
}

/// `HOST[:PORT]=VARIABLE[:HEADER]`.
#[derive(Clone, Debug)]
pub struct Inject {
    pub(crate) host: HostPattern,
    pub(crate) port: u16,
    pub(crate) variable: String,
    pub(crate) header: Option<String>,
}

/// It is safe as a folder's name.
#[derive(Clone, Debug)]
pub struct HomeName(pub(crate) String);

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

impl std::fmt::Display for RuntimeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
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

impl FromStr for Publish {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, port) = text.split_once(':').unwrap_or((text, text));
        match (local.parse(), port.parse()) {
            (Ok(local), Ok(port @ 1..)) => Ok(Self { local, port }),
            _ => {
                Err("write the sandbox's port, like 3000, or this host's before it, like 8080:3000")
            }
        }
    }
}

impl Inject {
    /// Not `FromStr`, since the argument parser would quote a secret that stands in place of the name.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        const FORM: &str = "write --inject HOST=VARIABLE or HOST=VARIABLE:HEADER, with the variable's name and not its value";
        let (host, key) = text.split_once('=').context(FORM)?;
        let (variable, header) =
            key.split_once(':').map_or((key, None), |(it, header)| (it, Some(header)));
        let is_name = variable.starts_with(|it: char| !it.is_ascii_digit())
            && variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && (std::env::var_os(variable).is_some() || !variable.contains(char::is_lowercase));
        ensure!(is_name && portcullis_scan::is_clean(variable), FORM);
        let (host, port) = split_port(host).map_err(|why| anyhow!("--inject: {why}"))?;
        let header = header.map(str::to_ascii_lowercase);
        Ok(Self { host, port: port.unwrap_or(443), variable: variable.to_owned(), header })
    }
}

/// `HOST[:PORT]`, as `--allow` takes it.
pub(crate) fn split_port(text: &str) -> Result<(HostPattern, Option<u16>), String> {
    let with_port = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    match (text.parse(), with_port) {
        (Ok(host), _) => Ok((host, None)),
        (Err(_), Some((host, port @ 1..))) => Ok((host.parse()?, Some(port))),
        (Err(why), _) => Err(why),
    }
}

impl FromStr for HomeName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        match is_plain && (1..=100).contains(&text.len()) {
            true => Ok(Self(text.to_owned())),
            false => {
                Err("a home has a name of letters, digits, hyphens and underscores, and not a path")
            }
        }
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
