//! Runs real clients as a sandbox would: an empty home, and the proxy's variables.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::tools::installed;
use super::{Gate, Port, Process, Run, command};

impl Gate {
    /// The home and working folder of every `client`.
    pub fn home(&self) -> PathBuf {
        let home = self.path("home");
        fs::create_dir_all(&home).unwrap();
        home
    }

    /// A program that inherits only the `PATH`, on which the pinned Python and Node come first.
    #[track_caller]
    pub fn client(&self, program: impl AsRef<Path>) -> Command {
        let ours = ["venv/bin", "bin"].map(|folder| installed().join(folder));
        let pinned = ours.iter().map(|folder| folder.join(&program)).find(|file| file.is_file());
        let mut client = command(pinned.as_deref().unwrap_or(program.as_ref()));
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths(ours.into_iter().chain(env::split_paths(&path))).unwrap();
        client.current_dir(self.home()).env_clear().env("PATH", path).env("HOME", self.home());
        for name in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
            client.env(name, self.proxy_url());
        }
        client
    }

    /// A port on which socat takes one connection, and tunnels it through the proxy to `host:port`.
    pub fn forwarder(&self, authority: &str) -> (Port, Process) {
        let port = Port::reserve();
        let proxy = self.proxy_address().port();
        let listen = format!("TCP4-LISTEN:{},bind=127.0.0.1,reuseaddr", port.number());
        let tunnel = format!("PROXY:127.0.0.1:{authority},proxyport={proxy}");
        let socat = self.client("socat").args(["-d", "-d", &listen, &tunnel]).start();
        socat.said("listening on");
        (port, socat)
    }
}
