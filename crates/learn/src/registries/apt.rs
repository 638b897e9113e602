//! apt's mirrors. It says which URLs it would fetch, without fetching them.

use std::fs;
use std::path::Path;

use super::tool::ask;

pub(super) async fn indexes() -> anyhow::Result<Vec<String>> {
    let update = ask("apt-get update --print-uris").await?;
    // Some mirrors redirect only their packages. With no package lists yet, there is none to try.
    let package = ask("apt-get download --print-uris apt").await.unwrap_or_default();
    let releases = uris(&update).filter(|uri| uri.ends_with("/InRelease"));
    let mut indexes = Vec::new();
    for uri in releases.chain(uris(&package)) {
        match uri.strip_prefix("mirror+file:") {
            Some(path) => indexes.extend(listed(Path::new(path))),
            None => indexes.push(uri.to_owned()),
        }
    }
    Ok(indexes)
}

fn uris(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter_map(|line| Some(line.strip_prefix('\'')?.rsplit_once("' ")?.0))
}

/// `path` is a file of mirrors, followed by a path on each of them.
fn listed(path: &Path) -> Vec<String> {
    let found = path.ancestors().find_map(|list| {
        let mirrors = fs::read_to_string(list).ok()?;
        let rest = path.strip_prefix(list).ok()?;
        let mirrors = mirrors.lines().filter_map(|line| line.split_whitespace().next());
        let url = |mirror: &str| format!("{}/{}", mirror.trim_end_matches('/'), rest.display());
        Some(mirrors.filter(|mirror| !mirror.starts_with('#')).map(url).collect())
    });
    found.unwrap_or_default()
}
