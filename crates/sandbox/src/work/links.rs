//! Which files of a tree a host path depends on.

use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// The links and the target that a path resolves through, as far as they lie in a tree. The paths are relative to that tree.
#[derive(Debug, Default, PartialEq)]
pub(super) struct FollowedPath {
    /// Whoever can change one of these chooses where the path leads.
    pub(super) links: Vec<PathBuf>,
    /// It need not exist.
    pub(super) end: Option<PathBuf>,
}

/// Follows the absolute `path` as the kernel would.
pub(super) fn follow(path: &Path, top: &Path) -> FollowedPath {
    let inside = |path: &Path| path.strip_prefix(top).ok().map(Path::to_owned);
    let mut followed_path = FollowedPath::default();
    let mut reached = PathBuf::from("/");
    let mut rest = path.to_owned();
    let mut followed = 0;
    loop {
        let mut parts = rest.components();
        let Some(part) = parts.next() else { break };
        let mut after = parts.as_path().to_owned();
        match part {
            Component::ParentDir => _ = reached.pop(),
            Component::CurDir => {}
            part => reached.push(part),
        }
        if let Ok(target) = reached.read_link() {
            followed += 1;
            if followed > MAX_LINKS {
                return followed_path;
            }
            followed_path.links.extend(inside(&reached));
            reached.pop();
            after = target.join(after);
        }
        rest = after;
    }
    followed_path.end = inside(&reached);
    followed_path
}

impl FollowedPath {
    pub(super) fn all(self) -> impl Iterator<Item = PathBuf> {
        self.links.into_iter().chain(self.end)
    }
}

/// False if either is missing.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn every_link_on_the_way_is_named_even_where_the_end_is_missing() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().join("top");
        std::fs::create_dir_all(top.join("real")).unwrap();
        symlink("top/first", folder.path().join("outside")).unwrap();
        symlink("real/../second", top.join("first")).unwrap();
        symlink(top.join("real"), top.join("second")).unwrap();
        symlink("loop", top.join("loop")).unwrap();

        let followed_path = follow(&folder.path().join("outside/missing"), &top);
        assert_eq!(followed_path.links, [Path::new("first"), Path::new("second")]);
        assert_eq!(followed_path.end.unwrap(), Path::new("real/missing"));
        assert_eq!(follow(&top.join("loop"), &top).end, None);
        assert_eq!(follow(&top.join("../elsewhere"), &top), FollowedPath::default());
    }
}
