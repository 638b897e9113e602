//! Git's settings: which of the user's the sandbox gets, and which name programs.

use std::fmt::Write as _;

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
/// The keys of git-config(1) whose value is a command that git runs unasked, or on a short word.
#[rustfmt::skip]
const COMMANDS: &[&str] = &[
    "alias.*", "pager.*", "filter.*", "hook.*", "*.cmd", "*.command", "*.helper", "*.program", "*.textconv", "*.driver", "*.path", "*.editor",
    "*.uploadpack", "*.receivepack", "*.update", "*command", "*cmd", "core.fsmonitor", "core.pager", "core.askpass", "core.gitproxy",
    "diff.external", "interactive.difffilter", "uploadpack.packobjectshook", "gc.recentobjectshook",
];

/// Keys as git prints them, with their values, in the order of the files.
pub(super) type Settings = Vec<(String, String)>;

/// All that is in force, and the files that it comes from.
pub(super) fn read(git: &Git) -> anyhow::Result<(Settings, Vec<String>)> {
    let output = git.bytes(&["config", "--list", "--null", "--show-origin"], b"")?;
    let records: Vec<&[u8]> = records(&output).collect();
    let pairs = records.as_chunks::<2>().0;
    let origins = pairs.iter().filter_map(|[origin, _]| origin.strip_prefix(b"file:"));
    let mut files: Vec<String> = origins.map(|it| String::from_utf8_lossy(it).into()).collect();
    files.dedup();
    Ok((pairs.iter().map(|[_, setting]| parse(setting)).collect(), files))
}

/// Of one file's text. It takes in no other file.
pub(super) fn read_text(git: &Git, text: &[u8]) -> anyhow::Result<Settings> {
    let output =
        git.bytes(&["config", "--file", "-", "--no-includes", "--list", "--null"], text)?;
    Ok(records(&output).map(parse).collect())
}

fn parse(record: &[u8]) -> (String, String) {
    let record = String::from_utf8_lossy(record);
    let (key, value) = record.split_once('\n').unwrap_or((&record, "true"));
    (key.to_owned(), value.to_owned())
}

pub(super) fn last<'s>(settings: &'s Settings, key: &str) -> Option<&'s str> {
    settings.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

pub(super) fn is_command(key: &str) -> bool {
    names::is_any(key.as_ref(), COMMANDS)
}

pub(super) fn for_sandbox(settings: &Settings) -> Settings {
    let shared = settings.iter().filter(|(key, _)| names::is_any(key.as_ref(), SHARED));
    let cleaned = shared.map(|(key, value)| match key.ends_with("url") {
        true => (key.clone(), without_login(value)),
        false => (key.clone(), value.clone()),
    });
    let is_clean = |text: &str| !secrets::is_in_settings(text.as_bytes());
    let cleaned = cleaned.map(|(key, value)| {
        if key.ends_with(".remote") { (key, without_login(&value)) } else { (key, value) }
    });
    cleaned.filter(|(key, value)| is_clean(key) && is_clean(value)).collect()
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
