//! A real Vault. It stores to files, unlike `vault server -dev`, so that it survives a restart.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BILLING, Curl, Port, Process, Run, Setup, command, wait_until};

/// The two ways to log in, as keys of `[vault]`.
pub const TOKEN_FILE: &str = "token_file = 'vault-token'";
pub const APPROLE: &str = "approle = { role_id_file = 'role-id', secret_id_file = 'secret-id' }";

pub struct Vault {
    pub process: Process,
    port: Port,
    folder: TempDir,
    unseal_key: Value,
    root_token: String,
}

impl Vault {
    /// Initialised and unsealed, with nothing mounted.
    pub fn start() -> Self {
        let port = Port::reserve();
        let folder = TempDir::new().unwrap();
        let config = json!({
            "storage": {"file": {"path": folder.path().join("data")}},
            "listener": {"tcp": {"address": port.address(), "tls_disable": true}},
            "log_level": "warn",
            "disable_mlock": true,
            "disable_clustering": true,
        });
        fs::write(folder.path().join("vault.json"), config.to_string()).unwrap();
        let process = server(&folder, &port);
        let mut vault =
            Self { process, port, folder, unseal_key: Value::Null, root_token: String::new() };
        let keys = vault.write("sys/init", json!({"secret_shares": 1, "secret_threshold": 1}));
        vault.unseal_key = keys["keys"][0].clone();
        vault.root_token = keys["root_token"].as_str().unwrap().to_owned();
        vault.unseal();
        vault
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// A gate that grants `billing` and signs with `transit/portcullis`. Vault is not yet set up.
    pub fn gate(&self, login: &str) -> Setup {
        let address = self.port.address();
        Setup::new().policy(BILLING).config(&format!(
            "[vault]\naddress = 'http://{address}'\nsigning_key = 'transit/portcullis'\n{login}"
        ))
    }

    /// The same, after `vault-setup --apply`.
    #[track_caller]
    pub fn ready_gate(&self, login: &str) -> Setup {
        let setup = self.gate(login);
        self.setup_command(&setup).run().exits(0);
        setup
    }

    /// `vault-setup --apply`, as Vault's administrator.
    pub fn setup_command(&self, setup: &Setup) -> Command {
        let mut command = setup.portcullis(&["vault-setup", "--apply"]);
        command.env("VAULT_TOKEN", &self.root_token);
        command
    }

    /// A shell in which `vault` acts as the administrator.
    pub fn shell(&self, script: &str) -> Command {
        let vault = super::tools::find("vault".as_ref());
        let path = std::env::var("PATH").unwrap();
        let path = format!("{}:{path}", vault.parent().unwrap().display());
        let mut shell = command("sh");
        shell.args(["-ec", script]).env("PATH", path).env("HOME", self.folder.path());
        shell.env("VAULT_ADDR", format!("http://{}", self.port.address()));
        shell.env("VAULT_TOKEN", &self.root_token);
        shell
    }

    /// curl for a path under `/v1/`.
    pub fn curl_as(&self, token: &str, path: &str) -> Curl {
        Curl::new(&format!("http://{}/v1/{path}", self.port.address()))
            .args(["--header", &format!("X-Vault-Token: {}", token.trim())])
    }

    /// The `data` at a path, read as root.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        self.curl_as(&self.root_token, path).send().is(200).json()["data"].take()
    }

    /// Writes as root, and returns the whole answer.
    #[track_caller]
    pub fn write(&self, path: &str, body: Value) -> Value {
        let response = self.curl_as(&self.root_token, path).json(&body).send();
        if response.status == 204 { Value::Null } else { response.is(200).json() }
    }

    pub fn seal(&self) {
        self.write("sys/seal", json!({}));
    }

    pub fn unseal(&self) {
        assert_eq!(self.write("sys/unseal", json!({"key": self.unseal_key}))["sealed"], false);
    }

    /// Starts again, sealed, with the same data and port. If it still runs, `kill -9` comes first.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = server(&self.folder, &self.port);
    }
}

fn server(folder: &TempDir, port: &Port) -> Process {
    let mut vault = command("vault");
    vault.args(["server", "-config=vault.json"]).current_dir(folder).env("HOME", folder.path());
    let process = vault.start();
    let status = format!("http://{}/v1/sys/seal-status", port.address());
    wait_until("Vault to listen", || Curl::new(&status).send().status == 200);
    process
}
