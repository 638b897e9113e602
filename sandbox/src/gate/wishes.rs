//! What the flags and the config ask of the gate.

use std::path::{Path, PathBuf};

use anyhow::Context as _;
use portcullis_policies::{PinnedPreset, Policy, Source};
use portcullis_service::{Config, Key, Policies, Private};
use toml::{Table, Value};

use crate::{Options, say};

/// What a home holds that no sandbox should see.
const HOME_SECRETS: [&str; 9] = [
    ".ssh",
    ".aws",
    ".gnupg",
    ".kube",
    ".docker",
    ".vault-token",
    ".netrc",
    ".git-credentials",
    ".config/gcloud",
];

pub(crate) struct Wishes {
    pub(crate) config: Config,
    /// A name under the config's `[policies]`.
    pub(super) named: Option<String>,
    /// The text of a policy that the config does not have. The services get a copy, since they
    /// reload a policy and the sandbox may be able to write the original.
    pub(super) own_policy: Option<String>,
    pub(super) allow: Option<Vec<String>>,
    pub(super) keys: Vec<Key>,
    /// The policy in force, without `--allow`.
    pub(crate) policy: Policy,
    pub(crate) policy_text: String,
    /// The variables in which clients expect an injected key.
    pub(crate) placeholders: Vec<String>,
    /// Paths that no mount may hold.
    pub(crate) secrets: Vec<PathBuf>,
}

impl Wishes {
    pub(crate) fn of(options: &Options) -> anyhow::Result<Self> {
        let mut config = Config::load(options.config.as_deref())?;
        let secrets = secrets(&mut config);
        let wanted = options.policy.as_deref();
        let known = config.policies.iter().find(|(name, file)| {
            wanted.is_some_and(|it| it == Path::new(name) || is_same(it, file))
        });
        let named = known.map(|(name, _)| name.clone());
        let is_default = options.allow.is_empty() && options.presets.is_empty();
        let file = known
            .map(|(_, file)| file.as_path())
            .or(wanted)
            .or(config.policy.as_deref().filter(|_| is_default));
        let read = |file: &Path| Source::read_within(file, config.limits.policy_size);
        let mut source = file.map(read).transpose()?.unwrap_or_else(|| Source::new("--preset", ""));
        // Before the presets are added, so that an error has the file's own line.
        let (mut table, mut keys) = (source.parse::<Table>()?, Vec::new());
        Policy::parse_within(&source, config.limits.policy())?;
        if let (None, Some(default)) = (file, &config.policy) {
            table = read(default)?.parse()?;
            table.retain(|key, _| matches!(key, "deny" | "quarantine"));
        }
        if !options.presets.is_empty() {
            let presets = table.entry("presets").or_insert(Value::Array(Vec::new()));
            let presets = presets.as_array_mut().context("`presets` is not a list")?;
            presets
                .extend(options.presets.iter().map(|name| pinned_if_keyed(name, &config).into()));
            source = Source::new("--preset", &table.to_string());
        }
        for name in table
            .get("presets")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
        {
            let pinned = PinnedPreset::of(name)
                .filter(|it| it.name == name && !config.credentials.contains_key(it.credential));
            if let Some(key) = pinned.and_then(Key::from_environment) {
                Private::define(&mut config, &key.preset, Path::new(""))?;
                keys.push(key);
            }
        }
        let policy = Policies::parse(&source, &config)?;
        let injected = policy
            .rules()
            .iter()
            .filter_map(|rule| config.credentials.get(&rule.injection()?.0.credential));
        let is_own =
            !options.presets.is_empty() || !keys.is_empty() || wanted.is_some() && named.is_none();
        Ok(Self {
            placeholders: injected.filter_map(|it| Some(it.placement()?.env?.to_owned())).collect(),
            // With no config there is no default policy, not even the starter.
            allow: (!options.allow.is_empty() || config.file.is_none())
                .then(|| options.allow.clone()),
            own_policy: is_own.then(|| source.text().to_owned()),
            policy_text: source.text().to_owned(),
            policy,
            config,
            named,
            keys,
            secrets,
        })
    }
}

fn pinned_if_keyed(name: &str, config: &Config) -> String {
    match PinnedPreset::of(name) {
        Some(pinned)
            if config.credentials.contains_key(pinned.credential)
                || Key::from_environment(pinned).is_some() =>
        {
            pinned.name.to_owned()
        }
        Some(pinned) => {
            say(format_args!("{} is not set here, so no key is injected for {name}", pinned.env));
            name.to_owned()
        }
        None => name.to_owned(),
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn secrets(config: &mut Config) -> Vec<PathBuf> {
    let home =
        std::env::home_dir().into_iter().flat_map(|home| HOME_SECRETS.map(|name| home.join(name)));
    let host =
        ["/etc/shadow", "/run/docker.sock", "/run/podman", "/run/systemd/private", "/proc/1"]
            .map(PathBuf::from);
    config
        .paths()
        .into_iter()
        .chain(home)
        .chain(host)
        .filter_map(|path| path.canonicalize().ok())
        .collect()
}
