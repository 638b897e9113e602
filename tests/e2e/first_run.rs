//! A newcomer's first minutes, with no config. Each runs in a network of its own, where the fixed
//! ports are free and the starter policy's real hosts are out of reach.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use tempfile::TempDir;

use crate::harness::*;

/// Both slow tests write target/release/portcullis.
static RELEASE_BUILD: Mutex<()> = Mutex::new(());

#[test]
fn serve_works_with_no_config_and_says_what_to_try() {
    works_out_of_the_box(Path::new(PORTCULLIS));
}

#[test]
#[ignore = "makes a release build; tests/run runs it last"]
fn the_readmes_commands_work_as_written() {
    let _alone = RELEASE_BUILD.lock();
    let readme = fs::read_to_string(checkout().join("README.md")).unwrap();
    let blocks: Vec<_> =
        readme.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let serve = blocks[0].lines().find(|line| line.starts_with("cargo run --release -- serve"));

    // Crates can be fetched only out here.
    build(&["build", "--release", "--locked"]);
    let newcomer = Newcomer::new();
    let server =
        newcomer.shell(&format!("exec {}", serve.unwrap())).current_dir(checkout()).start();
    server.said("Try, ");

    let tried = newcomer.shell(blocks[1]).current_dir(checkout()).run();
    assert!(!tried.stderr.contains("not found"), "{tried:?}");
    newcomer.has_tried_it_all(&tried.stdout, &server);
}

#[test]
#[ignore = "makes a release build; tests/run runs it last"]
fn the_binary_from_cargo_install_works_outside_the_checkout() {
    let _alone = RELEASE_BUILD.lock();
    let root = TempDir::new().unwrap();
    let git = format!("file://{}", checkout().display());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap().to_str().unwrap();
    let into = root.path().to_str().unwrap();
    // Sharing the folder saves building the dependencies again. But cargo would also take our own
    // crates from it, whatever source they were built from.
    let forget_our_crates =
        || build(&["clean", "--release", "--workspace", "--target-dir", target]);
    forget_our_crates();
    build(&[
        "install",
        "--locked",
        "--git",
        &git,
        "--root",
        into,
        "--target-dir",
        target,
        "portcullis",
    ]);
    let changes = command("git").args(["status", "--porcelain"]).current_dir(checkout()).run();
    if !changes.exits(0).is_empty() {
        forget_our_crates();
    }
    works_out_of_the_box(&root.path().join("bin/portcullis"));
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

/// Runs cargo with the user's own settings and no deadline.
fn build(args: &[&str]) {
    let mut cargo = Command::new(env!("CARGO"));
    assert!(cargo.args(args).current_dir(checkout()).status().unwrap().success());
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
