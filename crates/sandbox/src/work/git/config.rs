//! Git's settings: which of the user's the sandbox gets, and which name programs.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::{Git, records};
use crate::work::{names, secrets};

/// What decides how files and commits look, and where branches come from.
#[rustfmt::skip]
const SHARED: &[&str] = &[
    "user.name", "user.email", "author.*", "committer.*", "init.defaultbranch", "core.autocrlf", "core.eol", "core.safecrlf",
    "core.filemode", "core.ignorecase", "core.symlinks", "core.quotepath", "core.whitespace", "core.commentchar",
    "core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse", "extensions.partialclone", "pull.rebase", "pull.ff",
    "push.default", "push.autosetupremote", "merge.ff", "merge.conflictstyle", "rebase.autosquash", "rebase.autostash",
    "remote.*.url", "remote.*.pushurl", "remote.*.fetch", "remote.*.promisor", "remote.*.partialclonefilter", "branch.*.remote",
    "branch.*.merge", "branch.*.rebase", "submodule.active", "submodule.*.url", "submodule.*.active", "submodule.*.branch", "submodule.*.ignore",
    // Without its filter, a file that is stored encrypted or by LFS would be committed as it is.
    "filter.*",
];
/// The keys of git-config(1) whose value is a command that git runs by itself, or through an alias.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "alias.*", "pager.*", "filter.*", "hook.*", "*.cmd", "*.command", "*.helper", "*.program", "*.textconv", "*.driver", "*.path", "*.editor",
    "*.uploadpack", "*.receivepack", "*.update", "*command", "*cmd", "core.fsmonitor", "core.pager", "core.askpass", "core.gitproxy",
    "diff.external", "interactive.difffilter", "uploadpack.packobjectshook", "gc.recentobjectshook",
];

/// Keys as git prints them, with their values, in the order of the files.
pub(super) type Settings = Vec<(String, String)>;

/// All of the host's settings that are in force. A value may be a path, so it stays as bytes.
#[derive(Default)]
pub(super) struct HostConfig {
    /// Keys and values, in the order of the files.
    entries: Vec<(Vec<u8>, Vec<u8>)>,
    /// The files that they come from.
    pub(super) files: Vec<PathBuf>,
}

impl HostConfig {
    pub(super) fn read(git: &Git) -> anyhow::Result<Self> {
        let output = git.bytes(&["config", "--list", "--null", "--show-origin"], b"")?;
        Ok(Self::parse(&output))
    }

    fn parse(output: &[u8]) -> Self {
        let records: Vec<&[u8]> = records(output).collect();
        let mut config = Self::default();
        for [origin, setting] in records.as_chunks::<2>().0 {
            if let Some(file) = origin.strip_prefix(b"file:") {
                config.files.push(OsStr::from_bytes(file).into());
            }
            let (key, value) = split(setting);
            config.entries.push((key.to_vec(), value.to_vec()));
        }
        config.files.dedup();
        config
    }

    /// The last value of the key, which is the one in force.
    pub(super) fn path(&self, key: &str) -> Option<&Path> {
        let (_, value) = self.entries.iter().rfind(|(name, _)| name == key.as_bytes())?;
        Some(OsStr::from_bytes(value).as_ref())
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.path(key)?.to_str()
    }

    /// The files that it includes, whatever the condition.
    pub(super) fn includes(&self) -> impl Iterator<Item = &Path> {
        let is_include = |key: &[u8]| key.starts_with(b"include") && key.ends_with(b".path");
        let includes = self.entries.iter().filter(move |(key, _)| is_include(key));
        includes.map(|(_, value)| Path::new(OsStr::from_bytes(value)))
    }

    /// The commands that git may run. One that is not all UTF-8 comes as the parts that are.
    pub(super) fn commands(&self) -> impl Iterator<Item = &str> {
        let commands =
            self.entries.iter().filter(|(key, _)| names::is_any(OsStr::from_bytes(key), COMMANDS));
        commands.flat_map(|(_, value)| value.utf8_chunks().map(|chunk| chunk.valid()))
    }

    /// Those that are UTF-8.
    pub(super) fn settings(&self) -> Settings {
        self.entries.iter().filter_map(|(key, value)| decode(key, value)).collect()
    }
}

/// Of one file's text. It takes in no other file.
pub(super) fn read_text(git: &Git, text: &[u8]) -> anyhow::Result<Settings> {
    let output =
        git.bytes(&["config", "--file", "-", "--no-includes", "--list", "--null"], text)?;
    Ok(records(&output).map(split).filter_map(|(key, value)| decode(key, value)).collect())
}

/// A key with no value is true.
fn split(record: &[u8]) -> (&[u8], &[u8]) {
    match record.iter().position(|&byte| byte == b'\n') {
        Some(end) => (&record[..end], &record[end + 1..]),
        None => (record, b"true"),
    }
}

fn decode(key: &[u8], value: &[u8]) -> Option<(String, String)> {
    Some((str::from_utf8(key).ok()?.to_owned(), str::from_utf8(value).ok()?.to_owned()))
}

pub(super) fn for_sandbox(settings: &Settings) -> Settings {
    let is_clean = |text: &str| !secrets::is_in_settings(text.as_bytes());
    let mut shared = Settings::new();
    for (key, value) in settings {
        if !names::is_any(key.as_ref(), SHARED) {
            continue;
        }
        let is_url = key.ends_with("url") || key.ends_with(".remote");
        let value = if is_url { without_login(value) } else { value.clone() };
        if is_clean(key) && is_clean(&value) {
            shared.push((key.clone(), value));
        }
    }
    shared
}

/// A user's name may be a token, but over SSH it is only a name.
fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let authority = rest.split('/').next().unwrap_or_default();
    match authority.rsplit_once('@') {
        Some((login, _)) if scheme != "ssh" || login.contains(':') => {
            format!("{scheme}://{}", &rest[login.len() + 1..])
        }
        _ => format!("{scheme}://{rest}"),
    }
}

pub(super) fn to_text(settings: &Settings) -> String {
    let quote = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let mut text = String::new();
    let mut current = "";
    for (key, value) in settings {
        let Some((section, name)) = key.rsplit_once('.') else { continue };
        if section != current {
            let _ = match section.split_once('.') {
                Some((section, part)) => writeln!(text, "[{section} \"{}\"]", quote(part)),
                None => writeln!(text, "[{section}]"),
            };
            current = section;
        }
        let _ = writeln!(text, "\t{name} = \"{}\"", quote(value));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_that_is_not_utf8_is_taken_as_it_is() {
        let config =
            HostConfig::parse(b"file:caf\xe9\0core.hookspath\nh\xf6\0file:caf\xe9\0core.bare\0");
        assert_eq!(config.files, [Path::new(OsStr::from_bytes(b"caf\xe9"))]);
        assert_eq!(config.path("core.hookspath").unwrap().as_os_str().as_bytes(), b"h\xf6");
        assert_eq!(config.settings(), [("core.bare".to_owned(), "true".to_owned())]);
    }

    #[test]
    fn the_sandbox_gets_the_author_and_the_remotes_but_no_login_and_no_helper() {
        let settings = [
            ("user.name", "A \"B\""),
            ("credential.helper", "store"),
            ("http.https://git.test/.extraheader", "AUTHORIZATION: basic eDp5"),
            ("remote.origin.url", "https://x:p@ss@git.test/app?token=1"),
            ("remote.up.url", "ssh://git@git.test/app"),
        ];
        let settings = settings.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        assert_eq!(
            to_text(&for_sandbox(&settings)),
            "[user]\n\tname = \"A \\\"B\\\"\"\n[remote \"origin\"]\n\turl = \"https://git.test/app\"\n\
             [remote \"up\"]\n\turl = \"ssh://git@git.test/app\"\n"
        );
    }
}
