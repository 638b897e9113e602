//! OpenSSH's server, which lets in the user who runs the tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Port, Process, Run, allow, command};

pub struct Sshd {
    _process: Process,
    port: Port,
    folder: TempDir,
}

impl Sshd {
    /// `config` is lines of sshd_config, such as `TrustedUserCAKeys FILE`. They beat the defaults.
    pub fn start(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let port = Port::reserve();
        for key in ["host", "user"] {
            let mut keygen = command("ssh-keygen");
            keygen.args(["-t", "ed25519", "-N", "", "-f"]).arg(folder.path().join(key));
            keygen.run().exits(0);
        }
        let root = folder.path().display();
        let address = port.address();
        let host_key = fs::read_to_string(folder.path().join("host.pub")).unwrap();
        fs::write(folder.path().join("known_hosts"), format!("* {host_key}")).unwrap();
        let config = format!(
            "{config}
             ListenAddress {address}
             HostKey {root}/host
             AuthorizedKeysFile {root}/user.pub
             AuthenticationMethods publickey
             PidFile none
             StrictModes no\n"
        );
        let file = folder.path().join("sshd_config");
        fs::write(&file, config).unwrap();
        if rustix::process::geteuid().is_root() {
            // As root, sshd insists on this folder, which only its system service makes.
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let process = command("/usr/sbin/sshd").args(["-D", "-e", "-f"]).arg(file).start();
        process.said("Server listening on");
        Self { _process: process, port, folder }
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The `[[allow]]` for this server under the name `host`.
    pub fn rule(&self, host: &str) -> String {
        allow(host, self.port()) + "tunnel = 'tcp'\n"
    }

    /// A private key that the server accepts.
    pub fn key(&self) -> PathBuf {
        self.folder.path().join("user")
    }

    /// ssh with this server's port and host key, and no identity but `key`. Add the host.
    pub fn ssh(&self, key: &Path) -> Command {
        let known_hosts = self.folder.path().join("known_hosts");
        let mut ssh = command("ssh");
        ssh.args(["-F", "none", "-p", &self.port().to_string(), "-i"]).arg(key);
        ssh.args(["-oBatchMode=yes", "-oIdentitiesOnly=yes", "-oIdentityAgent=none"]);
        ssh.arg(format!("-oUserKnownHostsFile={}", known_hosts.display()));
        // ssh runs a ProxyCommand with the user's shell, whichever that is.
        ssh.env("SHELL", "/bin/sh");
        ssh
    }
}
