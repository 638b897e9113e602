//! Finding programs on the host's `PATH`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

use crate::plan::Plan;
use crate::say;

/// Where the user's shell would find it. It may be a sandbox's work, so never run it on the host.
pub(super) fn as_the_shell_would(name: &str) -> Option<PathBuf> {
    folders().into_iter().map(|it| it.join(name)).find(|it| it.is_file())
}

/// One to run on the host.
pub(super) fn program(plan: &Plan, name: &str, package: &str) -> anyhow::Result<PathBuf> {
    let found = trusted(plan).map(|it| it.join(name)).find(|it| it.is_file());
    found.with_context(|| format!("there is no {name} on the PATH; install {package}"))
}

/// For an engine, which looks for helpers of its own.
pub(super) fn path(plan: &Plan) -> anyhow::Result<OsString> {
    Ok(std::env::join_paths(trusted(plan))?)
}

/// We can pass such a folder over, but the user's shell will not.
pub(super) fn warn(plan: &Plan) {
    for folder in folders().iter().filter(|it| plan.may_change(it)) {
        say(format_args!(
            "the sandbox can put programs in {}, which is on your PATH; keep it outside --work",
            folder.display()
        ));
    }
}

fn trusted(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    folders().into_iter().filter(|it| !plan.may_change(it))
}

/// A relative one might be a folder that a sandbox has written to.
fn folders() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|it| Path::is_absolute(it)).collect()
}
