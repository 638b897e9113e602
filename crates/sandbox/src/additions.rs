//! What flags and an agent's profile add to a run: rules, keys for the gate, and stand-ins for the sandbox.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use portcullis_api::session::{KeyHeader, Keys, OwnPolicy};
use portcullis_config::{Config, Credential};
use portcullis_files::read_text;
use portcullis_policies::{Host, HostPattern, LOOPBACK};
use portcullis_scan::PLACEHOLDER;
use secrecy::SecretString;
use serde_json::Value;
use toml::{Table, toml};

use crate::control::Settings;
use crate::options::split_port;
use crate::plan::PROXY_PORT;
use crate::{Guest, Inject, RunOptions, agent, registries};

#[derive(Default)]
pub(crate) struct Additions {
    pub(crate) allow: Vec<Table>,
    pub(crate) deny: Vec<Table>,
    /// By the name under which rules inject them.
    pub(crate) keys: BTreeMap<String, Key>,
    /// The presets' credentials whose stand-ins are in `environment` or `settings`.
    pub(crate) stood_in: Vec<String>,
    pub(crate) environment: BTreeMap<String, String>,
    pub(crate) settings: Vec<Settings>,
    /// Read-only files, by their paths in the sandbox.
    pub(crate) files: BTreeMap<PathBuf, Vec<u8>>,
    /// Git's keys and values, which no repository can override.
    pub(crate) git_settings: Vec<(String, String)>,
    /// Programs of the host's to show beside the command's own.
    pub(crate) tools: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) source: KeySource,
    /// `None` where a preset places it.
    pub(crate) header: Option<KeyHeader>,
}

#[derive(Clone)]
pub(crate) enum KeySource {
    Given(SecretString),
    /// A login, which its owner may renew while the sandbox runs. `field` is a JSON pointer.
    File {
        path: PathBuf,
        field: String,
    },
}

impl Additions {
    /// Also gives `options` what an agent's profile says of them.
    pub(crate) fn of(options: &mut RunOptions, config: &Config) -> anyhow::Result<Self> {
        let mut additions = Self::default();
        let mut wants_registries = options.registries;
        if let Some(name) = options.agent.clone() {
            wants_registries |= agent::apply(&name, options, config, &mut additions)?;
        }
        if let Some(guest) = &options.guest {
            // An agent's program, for the commands that the guest runs.
            additions.tools.extend(options.command.first().cloned());
            options.command = guest.command.clone();
            for (path, text) in guest.files {
                additions.files.insert(Path::new(Guest::FOLDER).join(path), (*text).into());
            }
        }
        if options.offline {
            return Ok(additions);
        }
        if wants_registries {
            registries::add(options, &mut additions)?;
        }
        for inject in &options.injections {
            additions.inject(inject)?;
        }
        for host in &options.allow {
            additions.allow_if_local(host)?;
        }
        Ok(additions)
    }

    /// A login that cannot be read just now is left out.
    pub(crate) fn read_keys(&self) -> Keys {
        Keys(
            self.keys
                .iter()
                .filter_map(|(name, key)| Some((name.clone(), key.source.read()?)))
                .collect(),
        )
    }

    /// `None` if there are no rules.
    pub(crate) fn rules(&self) -> Option<OwnPolicy> {
        let lists = [("allow", &self.allow), ("deny", &self.deny)];
        let lists = lists.into_iter().filter(|(_, rules)| !rules.is_empty());
        let table: Table =
            lists.map(|(key, rules)| (key.to_owned(), rules.clone().into())).collect();
        (!table.is_empty()).then(|| OwnPolicy::new("run", &table.to_string()))
    }

    fn inject(&mut self, Inject { host, port, variable, header }: &Inject) -> anyhow::Result<()> {
        let secret = value_of(variable);
        let secret =
            secret.with_context(|| format!("--inject {host}: {variable} is not set here"))?;
        let name = match header {
            Some(header) => format!("${variable}:{header}"),
            None => format!("${variable}"),
        };
        let header = KeyHeader { header: header.clone(), username: None };
        if let Err(why) = Credential::in_header(&header) {
            bail!("--inject {host}: {why}");
        }
        let source = KeySource::Given(secret.trim().into());
        self.keys.insert(name.clone(), Key { source, header: Some(header) });
        self.environment.insert(variable.clone(), PLACEHOLDER.to_owned());

        let host = host.to_string();
        let port = *port;
        let is_same = |rule: &&mut Table| {
            let mut ports = rule.get("ports").and_then(|it| it.as_array()).into_iter().flatten();
            rule.get("host").and_then(|it| it.as_str()) == Some(&host)
                && ports.any(|it| it.as_integer() == Some(port.into()))
        };
        // A registry's rule keeps its limits, so that its key cannot publish.
        if let Some(rule) = self.allow.iter_mut().find(is_same) {
            rule.insert("inject".into(), name.into());
            return Ok(());
        }
        let mut rule = toml! { host = (host.as_str()) ports = [port] inject = name scan = true };
        if is_local(&host.parse().map_err(anyhow::Error::msg)?) {
            rule.insert("addresses".into(), LOOPBACK.to_vec().into());
        }
        self.allow.push(rule);
        Ok(())
    }

    /// Whoever names a port of localhost means that service, which the address guard would refuse.
    fn allow_if_local(&mut self, allowed: &str) -> anyhow::Result<()> {
        let Ok((host, port)) = split_port(allowed) else { return Ok(()) };
        if !is_local(&host) {
            return Ok(());
        }
        let port =
            port.with_context(|| format!("--allow {host}: name its port too, like {host}:8080"))?;
        ensure!(
            port != PROXY_PORT,
            "--allow {allowed}: inside, that port is the proxy's; move the service to another"
        );
        let addresses = LOOPBACK.to_vec();
        self.allow.push(
            toml! { host = (host.to_string()) ports = [port] addresses = addresses tunnel = "tcp" },
        );
        Ok(())
    }
}

/// For a host as `--allow` takes it.
pub fn is_of_this_host(allowed: &str) -> bool {
    split_port(allowed).is_ok_and(|(host, _)| is_local(&host))
}

pub(crate) fn is_local(host: &HostPattern) -> bool {
    match host {
        HostPattern::Exact(Host::Ip(ip)) => ip.is_loopback(),
        HostPattern::Exact(Host::Name(name)) => name.as_str() == "localhost",
        HostPattern::Subdomains(_) => false,
    }
}

impl KeySource {
    pub(crate) fn read(&self) -> Option<SecretString> {
        match self {
            Self::Given(secret) => Some(secret.clone()),
            Self::File { path, field } => secret_at(&read_login(path).ok()??, field),
        }
    }
}

/// `None` if there is no such file. An error never quotes it.
pub(crate) fn read_login(path: &Path) -> anyhow::Result<Option<Value>> {
    if !path.exists() {
        return Ok(None);
    }
    let text = read_text(path).ok();
    let login = text.and_then(|text| serde_json::from_str(&text).ok());
    login.map(Some).with_context(|| format!("cannot read {} as JSON", path.display()))
}

pub(crate) fn secret_at(login: &Value, field: &str) -> Option<SecretString> {
    let secret = login.pointer(field)?.as_str()?.trim();
    (!secret.is_empty()).then(|| secret.into())
}

/// A time in seconds or milliseconds since 1970.
pub(crate) fn time_at(login: &Value, field: &str) -> Option<Timestamp> {
    let number = login.pointer(field)?.as_i64()?;
    Timestamp::from_second(if number > 100_000_000_000 { number / 1000 } else { number }).ok()
}

/// `None` if it is unset or blank.
pub(crate) fn value_of(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|it| !it.trim().is_empty())
}
