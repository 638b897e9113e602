//! The host's git, on the host's repository. It is never pointed at a git directory of a sandbox's.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, bail};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::search;
use crate::work::text::escape_for_terminal;

/// A small tree can stand for billions of paths.
const MAX_OUTPUT: u64 = 512 << 20;
/// A small pack can take as long to unpack as its maker likes.
const MAX_CPU_SECONDS: u64 = 300;
/// Of the variables that steer git, only these say nothing about which repository is meant.
const PASSED_ON: [&str; 3] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
/// No hook and no monitor runs for what we do, and nothing is fetched for what a sandbox names.
const SETTINGS: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "protocol.allow=never", "gc.auto=0"];

#[derive(Clone)]
pub(in crate::work) struct Git {
    program: PathBuf,
    folder: PathBuf,
    environment: Vec<(&'static str, OsString)>,
    /// Root acts as the folder's owner.
    user: Option<(u32, u32)>,
}

impl Git {
    /// Git finds the repository from `folder`. `writable` is the folders that a sandbox may write to.
    pub(in crate::work) fn new(folder: &Path, writable: &[PathBuf]) -> anyhow::Result<Self> {
        let mut git = Self {
            program: search::program(writable, "git", "git")?,
            folder: folder.to_owned(),
            environment: vec![("PATH", search::path(writable)?)],
            user: None,
        };
        let found = folder.metadata()?;
        if rustix::process::geteuid().is_root() && found.uid() != 0 {
            let account = nix::unistd::User::from_uid(found.uid().into()).ok().flatten();
            let home = account.map_or("/nonexistent".into(), |it| it.dir);
            git.user = Some((found.uid(), found.gid()));
            git = git.with("XDG_CONFIG_HOME", home.join(".config")).with("HOME", home);
        }
        Ok(git)
    }

    pub(super) fn with(&self, variable: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.environment.push((variable, value.into()));
        git
    }

    /// An empty folder that this git can use, as it may not be able to reach our state.
    pub(super) fn temporary_folder(&self) -> anyhow::Result<tempfile::TempDir> {
        let mut builder = tempfile::Builder::new();
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = builder.prefix("portcullis-git-").permissions(private).tempdir_in("/var/tmp");
        let folder = folder.context("cannot make a folder in /var/tmp")?;
        if let Some((uid, gid)) = self.user {
            std::os::unix::fs::chown(&folder, Some(uid), Some(gid))?;
        }
        Ok(folder)
    }

    /// Without the line's end.
    pub(super) fn text(&self, arguments: &[impl AsRef<OsStr>]) -> anyhow::Result<String> {
        let output = self.bytes(arguments, b"")?;
        let output = String::from_utf8(output).context("git's output is not UTF-8")?;
        Ok(output.trim_end_matches('\n').to_owned())
    }

    pub(super) fn bytes(
        &self,
        arguments: &[impl AsRef<OsStr>],
        input: &[u8],
    ) -> anyhow::Result<Vec<u8>> {
        self.run(arguments, in_memory(input)?, Stdio::piped())
    }

    pub(super) fn run(
        &self,
        arguments: &[impl AsRef<OsStr>],
        input: File,
        output: Stdio,
    ) -> anyhow::Result<Vec<u8>> {
        let mut stderr = in_memory(b"")?;
        let mut command = self.command(arguments);
        command.stdin(input).stdout(output).stderr(stderr.try_clone()?);
        let mut child = command.spawn().context("cannot start git")?;
        for (resource, max) in
            [(Resource::Cpu, MAX_CPU_SECONDS), (Resource::Fsize, 2 * super::MAX_OBJECTS)]
        {
            // It fails only if git has ended, or has a lower limit.
            let _ = prlimit(
                Some(Pid::from_child(&child)),
                resource,
                Rlimit { current: Some(max), maximum: Some(max) },
            );
        }
        let mut printed = Vec::new();
        if let Some(output) = child.stdout.take() {
            output.take(MAX_OUTPUT).read_to_end(&mut printed)?;
        }
        let status = child.wait()?;
        if status.success() && (printed.len() as u64) < MAX_OUTPUT {
            return Ok(printed);
        }
        let mut message = Vec::new();
        stderr.rewind()?;
        stderr.take(400).read_to_end(&mut message)?;
        let message = message.split(|&byte| byte == b'\n').next().unwrap_or_default();
        bail!(
            "git {} failed: {}",
            arguments[0].as_ref().display(),
            if message.is_empty() { status.to_string() } else { escape_for_terminal(message, "") }
        )
    }

    fn command(&self, arguments: &[impl AsRef<OsStr>]) -> Command {
        let mut git = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            if name.as_bytes().starts_with(b"GIT_") && !PASSED_ON.iter().any(|kept| name == *kept) {
                git.env_remove(name);
            }
        }
        git.envs(self.environment.iter().cloned()).current_dir(&self.folder);
        git.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOC_LIMIT", "1g").env("LC_ALL", "C");
        // `config` is to show the user's own.
        if arguments[0].as_ref() != "config" {
            git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        }
        git.arg("--no-replace-objects").args(arguments);
        if let Some((uid, gid)) = self.user {
            git.uid(uid).gid(gid);
        }
        git
    }
}

pub(super) fn in_memory(content: &[u8]) -> std::io::Result<File> {
    let mut file = File::from(memfd_create("git", MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}

/// The records of an output that was asked for with `-z`.
pub(super) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}
