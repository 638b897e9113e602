//! What Landlock adds, where the kernel has it.

use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus,
};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::control::NoexecPaths;
use crate::folders::paths_in;
use crate::plan::SESSION;

/// `noexec` for the folders that the runtime could not mount so. Returns whether they all have it now.
pub(super) fn enforce_noexec(noexec_paths: &NoexecPaths) -> anyhow::Result<bool> {
    let is_done =
        |it: &&PathBuf| statvfs(*it).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC));
    let refused: Vec<&PathBuf> = noexec_paths.refused.iter().filter(|it| !is_done(it)).collect();
    if refused.is_empty() {
        return Ok(true);
    }
    // Landlock can only allow, so allow every sibling of those folders and of their ancestors.
    let is_refused = |path: &Path| refused.iter().any(|it| path.starts_with(it));
    let mut above: Vec<&Path> =
        refused.iter().flat_map(|it| it.ancestors()).filter(|it| !is_refused(it)).collect();
    above.sort();
    above.dedup();
    let beside = above.iter().flat_map(|folder| paths_in(folder));
    let beside =
        beside.filter(|path| !refused.iter().any(|it| it.starts_with(path)) && !path.is_symlink());
    allow_only(AccessFs::Execute, beside.chain(noexec_paths.allowed.iter().cloned()))
}

/// From now on, a socket that another process binds in a shared folder is out of reach.
pub(super) fn scope_sockets() -> anyhow::Result<bool> {
    allow_only(AccessFs::ResolveUnix, [PathBuf::from(SESSION)].into_iter())
}

pub(crate) fn has_landlock() -> bool {
    handling(AccessFs::Execute).is_some()
}

pub(crate) fn can_scope_sockets() -> bool {
    handling(AccessFs::ResolveUnix).is_some()
}

/// Any ruleset forbids moving a file between folders unless it grants `Refer`. Landlock's first
/// version has no such right, and so is of no use.
fn handling(access: AccessFs) -> Option<Ruleset> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.handle_access(access | AccessFs::Refer).ok()
}

fn allow_only(access: AccessFs, paths: impl Iterator<Item = PathBuf>) -> anyhow::Result<bool> {
    let Some(ruleset) = handling(access) else { return Ok(false) };
    // A file takes fewer rights than a folder.
    let mut rules = ruleset.create()?.set_compatibility(CompatLevel::BestEffort);
    rules = rules.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    for path in paths.filter_map(|path| PathFd::new(path).ok()) {
        rules = rules.add_rule(PathBeneath::new(path, access))?;
    }
    Ok(rules.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}
