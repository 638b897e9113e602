//! A developer's machine with no config: an ordinary user, agents in their home, and a network namespace
//! in which the vendors' names lead to a stand-in.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

pub(super) const KEY: &str = "madeUp7Key4Zq9Lm2Xv8Tb5Hs6Kd1PwR3";
const USER: u32 = 47002;
/// It is routed to loopback and is on no interface, so the address guard takes it for a public one.
const ADDRESS: &str = "93.184.215.14";
const HOSTS: [&str; 11] = [
    "api.anthropic.com",
    "api.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "www.googleapis.com",
    "github.com",
    "api.github.com",
    "index.test",
    "files.test",
    "docs.test",
];

pub struct Laptop {
    stand_in: Process,
    folder: TempDir,
}

impl Laptop {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("laptop").tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let write = |name: &str, text: &str| {
            fs::create_dir_all(path(name).parent().unwrap()).unwrap();
            fs::write(path(name), text).unwrap();
        };
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let ca = Ca::new();
        let (certificate, key) = ca.pem_for_all(&HOSTS);
        write("origin.pem", &certificate);
        write("origin.key", &key);
        write("roots.pem", &fs::read_to_string(ca.file()).unwrap());
        write("KEY", KEY);
        write("hosts", &format!("127.0.0.1 localhost\n{ADDRESS} {}\n", HOSTS.join(" ")));
        write("resolv.conf", "nameserver 127.0.0.1\n");
        write("home/.config/pip/pip.conf", "[global]\nindex-url = https://index.test/simple\n");
        write("home/.npmrc", "registry=https://index.test/npm/\n");
        write("home/shop/job.sh", include_str!("scripts/job.sh"));
        write("home/shop/a.txt", "a\n");
        write(
            "home/shop/test_greeting.py",
            "import unittest, greeting\nclass T(unittest.TestCase):\n def test(self): self.assertIn('hello', greeting.TEXT)\n",
        );
        for name in [
            "bin",
            "home/.npm-global/bin",
            "home/.npm-global/lib/node_modules",
            "home/.nvm/node",
            "apt",
        ] {
            fs::create_dir_all(path(name)).unwrap();
        }
        let agents = installed().join("agents");
        for entry in fs::read_dir(agents.join("node_modules/.bin")).expect("run tests/run") {
            let link = entry.unwrap().path();
            let target = Path::new("../lib/node_modules")
                .join(link.read_link().unwrap().strip_prefix("..").unwrap());
            symlink(target, path("home/.npm-global/bin").join(link.file_name().unwrap())).unwrap();
        }
        fs::hard_link(PORTCULLIS, path("bin/portcullis"))
            .or_else(|_| fs::copy(PORTCULLIS, path("bin/portcullis")).map(drop))
            .unwrap();
        command("chown").arg("-R").arg(format!("{USER}:{USER}")).arg(path("home")).run().exits(0);

        let node = node_prefix();
        let setup = r#"ip link set lo up; ip route add local "$1" dev lo
            mount --bind hosts /etc/hosts; mount --bind resolv.conf /etc/resolv.conf; mount --bind apt /etc/apt
            mount --bind "$2/node_modules" home/.npm-global/lib/node_modules; mount --bind "$3" home/.nvm/node
            exec /usr/bin/python3 -B "$4" . "$1""#;
        let mut unshare = command("unshare");
        unshare.args(["--net", "--mount", "sh", "-ec", setup, "sh", ADDRESS]).arg(agents).arg(node);
        unshare.arg(checkout().join("tests/e2e/agents/scripts/stand_in.py"));
        let stand_in = unshare.current_dir(&folder).env("PATH", path_with_tools()).start();
        stand_in.said("stand-in ready");
        let laptop = Self { stand_in, folder };
        laptop.sh(
            "git config --global user.name Dev; git config --global user.email dev@yourcompany.test
            git init -q; git add .; git commit -qm first",
        );
        laptop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// As the user, in their project, with an empty environment.
    pub fn command(&self, program: &str) -> Command {
        let home = self.path("home");
        let mut user = self.as_root("setpriv");
        user.args([format!("--reuid={USER}"), format!("--regid={USER}")]);
        user.args(["--clear-groups", "--pdeathsig=KILL", program]).env("HOME", &home);
        let own =
            ["../bin", ".local/bin", ".npm-global/bin", ".nvm/node/bin"].map(|it| home.join(it));
        let folders = own.into_iter().chain(["/usr/bin", "/bin"].map(PathBuf::from));
        user.env("PATH", std::env::join_paths(folders).unwrap())
            .env("SSL_CERT_FILE", self.path("roots.pem"));
        // conda's Node would look for its own in root's home.
        user.env("OPENSSL_CONF", "/dev/null");
        user
    }

    pub fn as_root(&self, program: &str) -> Command {
        let mut nsenter = command("nsenter");
        nsenter.args([
            "--net",
            "--mount",
            "--target",
            &self.stand_in.pid().as_raw_nonzero().to_string(),
        ]);
        nsenter
            .arg(format!("--wdns={}", self.path("home/shop").display()))
            .arg(find(program.as_ref()));
        nsenter.env_clear();
        nsenter
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let finished = self.command("sh").args(["-ec", script]).run();
        finished.exits(0);
        finished.stdout
    }

    pub fn portcullis(&self, args: &[&str]) -> Command {
        let mut portcullis = self.command("portcullis");
        portcullis.args(args);
        portcullis
    }

    /// What has reached the stand-in.
    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.path("requests.jsonl")).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// The events of all of the user's runs that a sink would get by default.
    pub fn alerts(&self) -> Vec<Value> {
        let log = self.sh(
            "find ~/.local/state/portcullis -name '*-*.jsonl' -path '*/audit/*' -exec cat {} +",
        );
        let events: Vec<Value> =
            log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.iter().any(|it| it["type"] == "session.created"), "there is no log");
        events
            .into_iter()
            .filter(|it| it["severity"] != "info" && it["severity"] != "low")
            .collect()
    }
}

impl Drop for Laptop {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for request in self.requests() {
                eprintln!(
                    "stand-in: {} {} {}",
                    request["method"], request["host"], request["path"]
                );
            }
        }
    }
}

/// The folder with the `bin` of the tests' own Node, or else of the one on the `PATH`.
fn node_prefix() -> PathBuf {
    let own = installed().join("bin/node");
    let node = if own.exists() { own } else { find("node".as_ref()) };
    node.canonicalize().unwrap().ancestors().nth(2).unwrap().to_owned()
}
