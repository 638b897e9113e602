//! What `release/build` makes, installed and used as an ordinary user would, outside the checkout.

mod debian;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::agents::Laptop;
use crate::harness::*;

const ANALYSIS_TIME: Duration = Duration::from_secs(400);

/// Optimising takes twenty minutes on two cores, and shows nothing more about the packages.
static RELEASE: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dist");
    let _ = fs::remove_dir_all(&folder);
    let mut build = Command::new(checkout().join("release/build"));
    build.env("CARGO_PROFILE_DIST_OPT_LEVEL", "0").env("CARGO_PROFILE_DIST_LTO", "false");
    build.env("CARGO_PROFILE_DIST_CODEGEN_UNITS", "16");
    let path = format!("{}:{}/bin", std::env::var("PATH").unwrap(), installed().display());
    assert!(build.env("PATH", path).arg("--out").arg(&folder).status().unwrap().success());
    folder
});

fn package(suffix: &str) -> PathBuf {
    let mut files = fs::read_dir(&*RELEASE).unwrap().map(|it| it.unwrap().path());
    files.find(|it| it.to_str().unwrap().ends_with(suffix)).expect(suffix)
}

/// With no portcullis yet, the package in the project, and pandas and matplotlib on its index.
fn laptop_with(suffix: &str) -> Laptop {
    let package = package(suffix);
    let laptop = Laptop::new();
    fs::remove_file(laptop.path("bin/portcullis")).unwrap();
    let scripts = checkout().join("tests/e2e/install/scripts/.");
    command("cp").arg("-r").args([package, scripts, laptop.path("home/shop")]).run().exits(0);
    let wheels = installed().join("wheels/system");
    command("cp").arg("-r").args([wheels, laptop.path("wheels")]).run().exits(0);
    laptop
}

fn analyse(laptop: &Laptop, mut client: Command) -> String {
    let said = client.env_remove("XDG_STATE_HOME").start().wait_up_to(ANALYSIS_TIME).exits(0);
    assert_contains(&said, &["analysed"]);
    assert!(laptop.requests().iter().any(|it| it["path"].to_string().contains("/pandas-")));
    assert!(laptop.requests().iter().all(|it| it["host"] != "docs.test"));
    let alert = json!({"type": "egress.denied", "host": "docs.test"});
    assert!(laptop.alerts().iter().any(|it| has_fields(it, &alert)));
    said
}

#[test]
#[ignore = "builds a release; tests/run runs it last"]
fn a_data_analysis_runs_from_the_wheel_under_gvisor() {
    let laptop = laptop_with(".whl");
    fs::copy(installed().join("debian/usr/bin/runsc"), laptop.path("bin/runsc")).unwrap();
    laptop.sh("python3 -m venv .venv; .venv/bin/pip install --quiet --no-index *.whl");
    // The environment is not on the PATH.
    let mut python = laptop.command(".venv/bin/python");
    python.arg("analysis.py");
    assert_contains(&analyse(&laptop, python), &["under gvisor"]);

    // Our own program is in the work folder, and is started again after the run.
    let replace = "cd .venv; for it in 'rm bin/portcullis' 'cp /bin/true bin/portcullis' 'mv bin old' 'mv ../.venv ../old'; do ! $it || exit; done";
    let mut run = laptop.command(".venv/bin/portcullis");
    run.args(["run", "--work=.", "--", "sh", "-c", replace]).run().exits(0);
    assert_contains(&laptop.sh(".venv/bin/portcullis doctor"), &["can run sandboxes"]);
}

#[test]
#[ignore = "builds a release; tests/run runs it last"]
fn an_mcp_client_does_the_same_from_one_line_of_config() {
    let laptop = laptop_with(".whl");
    laptop.sh("python3 -m venv ~/tools; ~/tools/bin/pip install --quiet --no-index *.whl");
    let mut server = laptop.command(laptop.path("home/tools/bin/portcullis").to_str().unwrap());
    server.args(["mcp", "--registries"]);
    analyse(
        &laptop,
        driven_by(&checkout().join("tests/e2e/install/scripts/analysis_mcp.py"), &server),
    );
}

#[test]
#[ignore = "builds a release; tests/run runs it last"]
fn the_npm_package_does_the_same() {
    let laptop = laptop_with(".tgz");
    laptop.sh("echo {} > package.json; npm install --offline --no-audit --silent ./*.tgz");
    assert_contains(&laptop.sh("npx --offline portcullis --version"), &[env!("CARGO_PKG_VERSION")]);
    let mut node = laptop.command("node");
    node.arg("analysis.mjs");
    assert_contains(&analyse(&laptop, node), &["WeakerSandboxWarning", "no runsc"]);
    assert!(laptop.path("home/shop/node_modules/portcullis/dist/index.d.ts").exists());
}

#[test]
#[ignore = "builds a release; tests/run runs it last"]
fn the_archive_matches_its_checksum_and_needs_only_an_old_glibc() {
    let checked = command("sha256sum").args(["-c", "SHA256SUMS"]).current_dir(&*RELEASE).run();
    assert_eq!(checked.exits(0).lines().count(), fs::read_dir(&*RELEASE).unwrap().count() - 1);
    let folder = tempfile::tempdir().unwrap();
    let mut tar = command("tar");
    tar.args(["--strip-components=1", "-xf"]).arg(package(".tar.gz"));
    tar.current_dir(&folder).run().exits(0);
    let path = |name| folder.path().join(name);
    command(path("portcullis")).arg("--version").run().exits(0);

    let needs = command("readelf").arg("--version-info").arg(path("portcullis")).run().exits(0);
    let minor = |rest: &str| rest.split(['.', ' ', ')']).next().unwrap().parse::<u32>().unwrap();
    assert_eq!(needs.split("GLIBC_2.").skip(1).map(minor).max(), Some(17));
    let components = fs::read_to_string(path("components.cdx.json")).unwrap();
    assert_contains(&components, &["CycloneDX", "pkg:cargo/rustls@", "pkg:cargo/hyper@"]);
    let notices = fs::read_to_string(path("LICENSE-THIRD-PARTY")).unwrap();
    assert_contains(&notices, &["tokio 1.", "Permission is hereby granted"]);
    assert!(path("share/man/man1/portcullis-mcp.1.gz").exists());
}

#[test]
fn both_python_projects_and_the_npm_package_describe_the_same_release() {
    let read = |file: &str| fs::read_to_string(checkout().join(file)).unwrap();
    let project = |file| read(file).parse::<toml::Table>().unwrap()["project"].clone();
    let whole = project("pyproject.toml");
    let alone = project("sdk/python/pyproject.toml");
    for key in ["name", "description", "requires-python", "optional-dependencies"] {
        assert_eq!(whole[key], alone[key], "{key}");
    }
    let npm: Value = serde_json::from_str(&read("sdk/typescript/package.json")).unwrap();
    assert_eq!(alone["version"].as_str(), Some(env!("CARGO_PKG_VERSION")));
    assert_eq!(npm["version"], env!("CARGO_PKG_VERSION"));
}
