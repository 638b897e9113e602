//! Files that no later start will read, and that so need not outlast a crash or a full disk.

use std::path::Path;
use std::sync::OnceLock;

type Test = Box<dyn Fn(&Path) -> bool + Send + Sync>;

static IS_THROWAWAY: OnceLock<Test> = OnceLock::new();

/// For the rest of this process's life, no write waits for the disk, or keeps room on it, at a path
/// that passes `test`. Only the first call counts.
pub fn mark_throwaway(test: impl Fn(&Path) -> bool + Send + Sync + 'static) {
    IS_THROWAWAY.get_or_init(|| Box::new(test));
}

pub(crate) fn is_throwaway(path: &Path) -> bool {
    IS_THROWAWAY.get().is_some_and(|test| test(path))
}
