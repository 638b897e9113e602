//! apt's mirrors. It says which URLs it would fetch, without fetching them.

use std::path::Path;

use anyhow::anyhow;
use portcullis_files::read_text;

use super::tool::run;

pub(super) async fn indexes() -> anyhow::Result<Vec<String>> {
    let update = run("apt-get update --print-uris").await?;
    // Some mirrors redirect only their packages. With no package lists yet, there is none to try.
    let package = run("apt-get download --print-uris apt").await.unwrap_or_default();
    let releases = uris(&update).filter(|uri| uri.ends_with("/InRelease"));
    let mut indexes = Vec::new();
    for uri in releases.chain(uris(&package)) {
        match uri.strip_prefix("mirror+file:") {
            Some(path) => indexes.extend(mirror_urls(Path::new(path))?),
            None => indexes.push(uri.to_owned()),
        }
    }
    Ok(indexes)
}

fn uris(output: &str) -> impl Iterator<Item = &str> {
    output.lines().filter_map(|line| Some(line.strip_prefix('\'')?.rsplit_once("' ")?.0))
}

/// `path` is a file of mirrors, followed by a path on each of them.
fn mirror_urls(path: &Path) -> anyhow::Result<Vec<String>> {
    let Some(list) = path.ancestors().find(|it| it.is_file()) else { return Ok(Vec::new()) };
    let rest = path.strip_prefix(list)?.display();
    let text = read_text(list).map_err(|invalid| anyhow!(invalid.one_line()))?;
    let mirrors = text.lines().filter_map(|line| line.split_whitespace().next());
    let mirrors = mirrors.filter(|mirror| !mirror.starts_with('#'));
    Ok(mirrors.map(|mirror| format!("{}/{rest}", mirror.trim_end_matches('/'))).collect())
}
