//! A newcomer's first minutes, with no config. Each runs in a network of its own, where the fixed
//! ports are free and the starter policy's real hosts are out of reach.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::harness::*;

#[test]
fn serve_works_with_no_config_and_says_what_to_try() {
    works_out_of_the_box(Path::new(PORTCULLIS));
}

#[test]
#[ignore = "builds our crates again; tests/run runs it last"]
fn the_readmes_commands_work_as_written_from_a_git_url() {
    let readme = fs::read_to_string(checkout().join("README.md")).unwrap();
    let blocks: Vec<_> =
        readme.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let [activate, install, serve] = Vec::from_iter(blocks[0].lines())[..] else { panic!() };
    let newcomer = Newcomer::new();
    let clone = bare_clone();
    let url = format!("pip install git+file://{} ", clone.path().display());
    assert!(install.starts_with("pip install . "), "{install}");

    // Crates and maturin can be fetched only out here, with the user's own settings.
    let home = newcomer.home.path().display();
    let activate = activate.replace('~', &home.to_string());
    let mut pip = Command::new("bash");
    pip.args(["-ec", &format!("{activate}\n{}", install.replace("pip install . ", &url))]);
    pip.env("MATURIN_PEP517_ARGS", "--profile=dev").current_dir(&newcomer.home);
    succeeds(reusing_dependencies(pip, &clone.path().join("target")));

    let activate = activate.split("&&").last().unwrap();
    let server = newcomer.shell(&format!("{activate}\nexec {serve}")).start();
    server.said("Try, ");
    let tried = newcomer.shell(&format!("{activate}\n{}", blocks[1])).run();
    assert!(!tried.stderr.contains("not found"), "{tried:?}");
    newcomer.has_tried_it_all(&tried.stdout, &server);
    newcomer.shell(&format!("{activate}\npython -c 'import portcullis'")).run().exits(0);
}

#[test]
#[ignore = "builds our crates again; tests/run runs it last"]
fn the_binary_from_cargo_install_works_outside_the_checkout() {
    let clone = bare_clone();
    let root = TempDir::new().unwrap();
    let mut install = cargo("install portcullis --debug --locked --git");
    install.arg(format!("file://{}", clone.path().display())).arg("--root").arg(root.path());
    succeeds(reusing_dependencies(install, &root.path().join("target")));
    assert!(Path::new(PORTCULLIS).exists());
    works_out_of_the_box(&root.path().join("bin/portcullis"));
}

/// Cargo's own verification would build the dependencies again for each crate's set of features.
/// As one workspace, the unpacked crates share those that clippy has checked.
#[test]
#[ignore = "checks our crates again; tests/run runs it last"]
fn the_packaged_crates_hold_their_licence_and_all_that_they_include() {
    let folder = TempDir::new().unwrap();
    let metadata = cargo("metadata --no-deps --format-version 1").run().json();
    let (public, private): (Vec<_>, Vec<_>) =
        metadata["packages"].as_array().unwrap().iter().partition(|c| c["publish"].is_null());
    let mut package = cargo("package --workspace --locked --no-verify --allow-dirty --target-dir");
    package.arg(folder.path().join("target"));
    package.args(private.iter().flat_map(|c| ["--exclude", c["name"].as_str().unwrap()]));
    succeeds(package);

    let mut members = Vec::new();
    let mut patches = String::new();
    for package in public {
        let [name, version] = ["name", "version"].map(|key| package[key].as_str().unwrap());
        let member = format!("{name}-{version}");
        let archive = format!("target/package/{member}.crate");
        command("tar").args(["-xmf", &archive]).current_dir(&folder).run().exits(0);
        let licence = fs::read_to_string(folder.path().join(&member).join("LICENSE"));
        assert_contains(&licence.expect(name), &["Apache License"]);
        assert!(package["description"].is_string() && package["license"] == "Apache-2.0", "{name}");
        patches += &format!("{name}.path = '{member}'\n");
        members.push(member);
    }
    let manifest = format!(
        "workspace = {{ resolver = '3', members = {members:?} }}
         profile.dev.debug = false
         [patch.crates-io]\n{patches}"
    );
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::copy(checkout().join("Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    let mut check = cargo("check --workspace --all-targets --target-dir");
    check.arg(target()).current_dir(&folder).env("CARGO_INCREMENTAL", "0");
    succeeds(check);
}

fn works_out_of_the_box(binary: &Path) {
    let newcomer = Newcomer::new();
    let mut server = newcomer.command(binary).arg("serve").start();
    server.said("Ctrl-C");
    let welcome = server.stderr();
    assert_contains(&welcome, &["127.0.0.1:8888", "starter policy", "local key", "alerts"]);

    let suggestions: Vec<_> = welcome.lines().filter(|line| line.starts_with("  curl ")).collect();
    let tried = newcomer.shell(&suggestions.join("\n")).run();
    newcomer.has_tried_it_all(&tried.stdout, &server);
    assert!(newcomer.command(binary).args(["token", "demo"]).run().exits(0).starts_with("eyJ"));
    for url in ["http://127.0.0.1:9464/readyz", "http://127.0.0.1:8889/.well-known/jwks.json"] {
        newcomer.command("curl").args(["--fail", url]).run().exits(0);
    }

    server.signal(Signal::INT);
    server.wait().exits(0);
}

/// From a URL that it has not seen, a tool checks out new files, so cargo trusts no earlier build.
fn bare_clone() -> TempDir {
    let clone = TempDir::new().unwrap();
    command("git").args(["clone", "--bare"]).args([checkout(), clone.path()]).run().exits(0);
    clone
}

/// The binary goes to `own_target`, so that it does not replace the one under test. Built without incremental
/// data, our own crates get other file names than the working tree's, so cargo cannot take the one for the other.
fn reusing_dependencies(mut build: Command, own_target: &Path) -> Command {
    build.env("CARGO_BUILD_BUILD_DIR", target()).env("CARGO_INCREMENTAL", "0");
    build.env("CARGO_TARGET_DIR", own_target);
    build
}

/// Cargo in the checkout, with the user's own settings.
fn cargo(args: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(args.split(' ')).current_dir(checkout());
    cargo
}

/// Runs a build, with no deadline.
#[track_caller]
fn succeeds(mut build: Command) {
    assert!(build.status().unwrap().success(), "{build:?}");
}

fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// An empty home folder, and a network with only loopback.
struct Newcomer {
    home: TempDir,
    network: Namespace,
}

impl Newcomer {
    fn new() -> Self {
        Self { home: TempDir::new().unwrap(), network: Namespace::new() }
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.network.command(program);
        for (name, folder) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            let default = env::home_dir().unwrap().join(folder);
            command.env(name, env::var_os(name).unwrap_or(default.into()));
        }
        command.env("HOME", self.home.path()).env_remove("XDG_STATE_HOME").current_dir(&self.home);
        command
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = self.command("bash");
        shell.args(["-c", script]);
        shell
    }

    /// An allowed host, a refused one with its alert on the terminal, and a token.
    #[track_caller]
    fn has_tried_it_all(&self, printed: &str, server: &Process) {
        assert_contains(printed, &["host_not_allowed", "eyJ"]);
        server.said("host_not_allowed");
        let state = self.home.path().join(".local/state/portcullis");
        // In this network an allowed host can't be reached, so it fails rather than is denied.
        for kind in ["egress.failed", "egress.denied", "token.issued"] {
            let fields = json!({"type": kind});
            wait_until(kind, || read_audit_log(&state).iter().any(|e| has_fields(e, &fields)));
        }
    }
}
