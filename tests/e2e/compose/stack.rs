//! deploy/compose on an engine of its own.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::harness::*;

/// All that differs from the config that ships: where the allowed host is.
const ORIGIN: &str = r#"
[dns.hosts]
"example.com" = ["10.99.0.1"]
[proxy.internal]
"example.com" = ["10.99.0.1/32"]
"#;

pub struct Stack {
    /// Its standard error has the origin's log too.
    pub engine: Process,
    folder: TempDir,
}

impl Stack {
    pub fn new() -> Self {
        assert!(rustix::process::geteuid().is_root(), "the test of Compose needs root");
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("config");
        let plugins = folder.path().join("cli-plugins");
        fs::create_dir(&plugins).unwrap();
        let plugin = installed().join("bin/docker-compose");
        assert!(plugin.exists(), "this test needs docker-compose: run tests/run");
        symlink(plugin, plugins.join("docker-compose")).unwrap();

        fs::create_dir(&config).unwrap();
        fs::set_permissions(&config, fs::Permissions::from_mode(0o755)).unwrap();
        for (name, more) in [("policy.toml", ""), ("portcullis.toml", ORIGIN)] {
            let text = fs::read_to_string(shipped("config").join(name)).unwrap();
            fs::write(config.join(name), text + more).unwrap();
        }
        let mount = json!({ "volumes": [format!("{}:/etc/portcullis:ro", config.display())] });
        let changes = json!({ "services": { "proxy": mount } });
        fs::write(folder.path().join("test.yaml"), changes.to_string()).unwrap();

        let engine =
            command(own("engine.sh")).arg(folder.path()).env("PATH", path_with_tools()).start();
        engine.said("API listen on");
        let stack = Self { engine, folder };
        finish(stack.command(own("images.sh"), &[]).arg(installed()).arg(PORTCULLIS)).exits(0);
        stack
    }

    /// A program that talks to this engine, with `overrides` from deploy/compose in force.
    pub fn command(&self, program: impl AsRef<Path>, overrides: &[&str]) -> Command {
        let folder = self.folder.path();
        let files = [shipped("compose.yaml"), folder.join("test.yaml")];
        let files = files.into_iter().chain(overrides.iter().copied().map(shipped));
        let mut command = command("env");
        command.arg(program.as_ref()).env("PATH", path_with_tools());
        command.env("COMPOSE_FILE", std::env::join_paths(files).unwrap());
        command.env("DOCKER_HOST", format!("unix://{}/docker.sock", folder.display()));
        command.env("DOCKER_CONFIG", folder).env("DOCKER_BUILDKIT", "0");
        for name in ["rust", "python", "vault"] {
            command.env(format!("{}_IMAGE", name.to_uppercase()), format!("stand-in/{name}"));
        }
        command
    }

    #[track_caller]
    pub fn docker(&self, args: &[&str]) -> Finished {
        let finished = self.command("docker", &[]).args(args).run();
        finished.exits(0);
        finished
    }

    pub fn inspect(&self, service: &str) -> Value {
        self.docker(&["inspect", &format!("portcullis-{service}-1")]).json()[0].take()
    }
}

impl Drop for Stack {
    /// The containers would end with the engine, but leave their cgroups behind.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.command("docker", &[]).args(["compose", "logs"]).run().stdout);
        }
        self.command("docker", &[]).args(["compose", "down", "--timeout", "0"]).run();
    }
}

pub fn finish(command: &mut Command) -> Finished {
    command.start().wait_up_to(Duration::from_secs(240))
}

pub fn shipped(name: &str) -> PathBuf {
    checkout().join("deploy/compose").join(name)
}

pub fn own(name: &str) -> PathBuf {
    checkout().join("tests/e2e/compose").join(name)
}
