//! A PostgreSQL server with a cluster of its own.

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::tools::find;
use super::{Port, Process, Run, Signal, allow, command};

const NOBODY: u32 = 65534;

/// Listens on loopback, and asks every user for a password.
pub struct Postgres {
    process: Process,
    port: Port,
    _folder: TempDir,
}

impl Postgres {
    /// The password of the superuser, `postgres`.
    pub const PASSWORD: &str = "superuser-password";

    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let port = Port::reserve();
        let password = folder.path().join("password");
        fs::write(&password, Self::PASSWORD).unwrap();
        if is_root() {
            for path in [folder.path(), &password] {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        }
        let mut initdb = unprivileged("initdb", folder.path());
        initdb.args(["--username=postgres", "--pwfile=password", "--auth=scram-sha-256"]);
        initdb.args(["--no-sync", "--no-locale", "--encoding=UTF8"]).run().exits(0);

        let mut server = unprivileged("postgres", folder.path());
        server.args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &port.number().to_string()]);
        let process = server.start();
        process.said("ready to accept connections");
        Self { process, port, _folder: folder }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The `[[allow]]` for this server under the name `host`.
    pub fn rule(&self, host: &str) -> String {
        allow(host, self.port()) + "tunnel = 'tcp'\n"
    }

    /// psql, set to reach the server directly as the superuser. `PG*` variables change that.
    pub fn psql(&self, sql: &str) -> Command {
        let mut psql = command(program("psql"));
        psql.args(["--no-psqlrc", "--no-align", "--tuples-only", "--command", sql]);
        psql.env_clear().env("PGHOST", "127.0.0.1").env("PGPORT", self.port().to_string());
        psql.env("PGUSER", "postgres").env("PGPASSWORD", Self::PASSWORD);
        psql.env("PGDATABASE", "postgres");
        psql
    }
}

impl Drop for Postgres {
    /// `kill -9` would leave its shared memory behind.
    fn drop(&mut self) {
        self.process.signal(Signal::QUIT);
        self.process.wait();
    }
}

/// PostgreSQL refuses to run as root.
fn unprivileged(name: &str, folder: &Path) -> Command {
    let mut setpriv = command("setpriv");
    if is_root() {
        setpriv.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
        setpriv.arg("--clear-groups");
    }
    // A change of user clears the signal that `command` asked for.
    setpriv.args(["--pdeathsig", "QUIT"]).arg(program(name)).args(["-D", "data"]);
    setpriv.current_dir(folder).env_clear();
    setpriv
}

/// Debian keeps the server's programs off the `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let files = versions.map(|version| version.path().join("bin").join(name));
    files.filter(|file| file.is_file()).max().unwrap_or_else(|| find(name.as_ref()))
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
