//! `noexec` for a work folder that the runtime could not mount so.

use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus,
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
    // Any ruleset forbids moving a file between folders unless it grants `Refer`. Landlock's first
    // version has no such right, and so is of no use.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = ruleset.handle_access(AccessFs::Execute | AccessFs::Refer) else {
        return Ok(false);
    };
    // A file takes fewer rights than a folder.
    let mut rules = ruleset.create()?.set_compatibility(CompatLevel::BestEffort);
    rules = rules.add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    for path in beside.iter().filter_map(|path| PathFd::new(path).ok()) {
        rules = rules.add_rule(PathBeneath::new(path, AccessFs::Execute))?;
    }
    Ok(rules.restrict_self()?.ruleset != RulesetStatus::NotEnforced)
}
