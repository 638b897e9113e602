//! `noexec` for a work folder that the runtime could not mount so.

use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
};
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::plan::WORK;

/// Says whether programs in the work folder are now refused.
pub(super) fn work() -> anyhow::Result<bool> {
    if statvfs(WORK)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Ok(true);
    }
    // Landlock can only allow, so allow all that lies beside the way to the folder.
    let work = Path::new(WORK);
    let beside = work
        .ancestors()
        .skip(1)
        .flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
    let beside: Vec<PathBuf> = beside
        .map(|entry| entry.path())
        .filter(|path| !work.starts_with(path) && !path.is_symlink())
        .collect();
    let mut rules =
        Ruleset::default().handle_access(AccessFs::Execute | AccessFs::Refer)?.create()?;
    // Any ruleset forbids moving a file between folders unless told otherwise.
    rules = rules.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    for path in beside.iter().filter_map(|path| PathFd::new(path).ok()) {
        rules = rules.add_rule(PathBeneath::new(path, AccessFs::Execute))?;
    }
    Ok(rules.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}
