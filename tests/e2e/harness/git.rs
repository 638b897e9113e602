//! A repository behind git's own `http-backend`.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use bytes::Bytes;
use hyper::Request;
use tempfile::{NamedTempFile, TempDir};

use super::site::{Answer, Site, answer};
use super::{Ca, Run, command};

/// Serves `/repo.git`, also under `/owner`, whose branch `main` has a `README` that says "hello". Anyone may push.
pub struct GitOrigin {
    site: Site,
    folder: TempDir,
}

impl GitOrigin {
    /// Speaks HTTPS if given a CA.
    pub fn start(host: &str, ca: Option<&Ca>) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().to_owned();
        fs::write(root.join("README"), "hello").unwrap();
        for step in [
            "init --initial-branch main",
            "add README",
            "-c user.name=Test -c user.email=test@allowed.test commit --message Start",
            "clone --bare --config http.receivepack=true . repo.git",
        ] {
            git(&root).args(step.split(' ')).run().exits(0);
        }
        Self { site: Site::start(host, ca, move |request| backend(&root, request)), folder }
    }

    /// The id of the commit at `main`.
    pub fn head(&self) -> String {
        git(&self.folder.path().join("repo.git")).args(["rev-parse", "main"]).run().exits(0)
    }
}

impl Deref for GitOrigin {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

fn git(folder: &Path) -> Command {
    let mut git = command("git");
    git.current_dir(folder).env_clear().env("GIT_CONFIG_NOSYSTEM", "1");
    git
}

/// One run of the CGI program.
fn backend(root: &Path, request: &Request<Bytes>) -> Answer {
    let input = NamedTempFile::new().unwrap();
    fs::write(&input, request.body()).unwrap();
    let header = |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
    let mut backend = git(root);
    backend.arg("http-backend").stdin(File::open(&input).unwrap()).envs([
        ("GIT_PROJECT_ROOT", root.to_str().unwrap()),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("GIT_PROTOCOL", header("git-protocol")),
        ("REQUEST_METHOD", request.method().as_str()),
        ("PATH_INFO", request.uri().path().trim_start_matches("/owner")),
        ("QUERY_STRING", request.uri().query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
    ]);
    let output = Bytes::from(backend.output().unwrap().stdout);
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let head = str::from_utf8(&output[..end]).unwrap();
    let field = |name| head.lines().find_map(|line| line.strip_prefix(name));
    let status = field("Status: ").map_or(200, |status| status[..3].parse().unwrap());
    answer(status, field("Content-Type: ").unwrap_or("text/plain"), output.slice(end + 4..))
}
