//! A gate's folder: its config, its policy and its state.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use super::dns::Dns;
use super::{Gate, PORTCULLIS, Soc, command, has_fields, wait_for};

pub const ISSUER: &str = "https://portcullis.test";
pub const AUDIENCE: &str = "https://billing.test";

/// A policy that grants the config's `billing` credential. More of the grant's keys may follow it.
pub const BILLING: &str =
    "[[grant]]\ncredential = 'billing'\nscopes = ['invoices:read', 'invoices:list']\n";

/// An `[[allow]]` for a host on loopback. More of the rule's keys may follow it.
pub fn allow(host: &str, port: u16) -> String {
    format!("[[allow]]\nhost = '{host}'\nports = [{port}]\naddresses = ['127.0.0.0/8']\n")
}

/// Starts with an empty policy, free ports, and a DNS server of its own.
pub struct Setup {
    pub dns: Dns,
    folder: TempDir,
    /// The `XDG_STATE_HOME` of the commands that it makes.
    pub state_home: TempDir,
}

impl Setup {
    pub fn new() -> Self {
        let setup = Self {
            dns: Dns::start(),
            folder: TempDir::new().unwrap(),
            state_home: TempDir::new().unwrap(),
        };
        let config = format!(
            "policy = 'policy.toml'
             proxy = {{ listen = ['127.0.0.1:0'], metrics = '127.0.0.1:0' }}
             dns.servers = ['{}']
             mediator = {{ socket = 'mediator.sock', http = '127.0.0.1:0', issuer = '{ISSUER}' }}
             credentials.billing = {{ kind = 'jwt', audience = '{AUDIENCE}' }}",
            setup.dns.address()
        );
        setup.write("portcullis.toml", "");
        setup.config(&config).policy("")
    }

    /// Merges TOML into the config. Tables merge, `[[lists]]` of tables grow, all else is replaced.
    pub fn config(self, toml: &str) -> Self {
        self.change_config(toml);
        self
    }

    /// The same, also for a gate that runs.
    pub fn change_config(&self, toml: &str) {
        let mut config: Table = self.read("portcullis.toml").parse().unwrap();
        merge(&mut config, toml.parse().unwrap());
        self.write("portcullis.toml", config.to_string());
    }

    pub fn policy(self, toml: &str) -> Self {
        self.write("policy.toml", toml);
        self
    }

    pub fn alerts_to(self, soc: &Soc) -> Self {
        self.write("soc-secret", format!("{}\n", Soc::SECRET));
        self.config(&format!("[[alerts]]\nurl = '{}'\nsecret_file = 'soc-secret'", soc.url("/")))
    }

    #[track_caller]
    pub fn serve(self) -> Gate {
        Gate::start(self, "serve")
    }

    #[track_caller]
    pub fn proxy(self) -> Gate {
        Gate::start(self, "proxy")
    }

    #[track_caller]
    pub fn mediator(self) -> Gate {
        Gate::start(self, "mediator")
    }

    /// `portcullis ARGS`, in this folder and with its config.
    pub fn portcullis(&self, args: &[&str]) -> Command {
        let mut portcullis = command(PORTCULLIS);
        portcullis.current_dir(&self.folder).arg("--config").arg(self.path("portcullis.toml"));
        portcullis.env("XDG_STATE_HOME", self.state_home.path()).args(args);
        portcullis
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces a file in one step, as an editor does.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let draft = tempfile::NamedTempFile::new_in(&self.folder).unwrap();
        fs::write(&draft, content).unwrap();
        draft.persist(self.path(name)).unwrap();
    }

    /// The events in the audit logs that have these fields, oldest first.
    pub fn events(&self, fields: Value) -> Vec<Value> {
        let events = read_audit_log(&self.path("state"));
        events.into_iter().filter(|event| has_fields(event, &fields)).collect()
    }

    /// Waits for an event with these fields.
    #[track_caller]
    pub fn event(&self, fields: Value) -> Value {
        wait_for(&format!("an event with {fields}"), || self.events(fields.clone()).pop())
    }
}

impl Drop for Setup {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- audit log\n{}", audit_lines(&self.path("state")).join("\n"));
        }
    }
}

/// Both services' events under a state folder, oldest first.
pub fn read_audit_log(state: &Path) -> Vec<Value> {
    let lines = audit_lines(state);
    let mut events: Vec<Value> =
        lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    // The chain belongs to the file, and not to the event.
    events.iter_mut().for_each(|event| drop(event.as_object_mut().unwrap().remove("chain")));
    events.sort_by_key(|event| event["timestamp"].to_string());
    events
}

fn audit_lines(state: &Path) -> Vec<String> {
    let folders = ["audit/proxy", "audit/mediator"].map(|folder| fs::read_dir(state.join(folder)));
    let files = folders.into_iter().flatten().flatten().map(|entry| entry.unwrap().path());
    let mut lines = Vec::new();
    for file in files.filter(|file| file.extension().is_some_and(|end| end == "jsonl")) {
        let text = fs::read_to_string(file).unwrap_or_default();
        // A last line with no end is still being written.
        let whole = text.rsplit_once('\n').map_or("", |(whole, _)| whole);
        lines.extend(whole.lines().map(str::to_owned));
    }
    lines
}

fn merge(into: &mut Table, from: Table) {
    use toml::Value::{Array, Table};
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(Table(old)), Table(new)) => merge(old, new),
            (Some(Array(old)), Array(new)) if new.iter().any(|item| item.is_table()) => {
                old.extend(new);
            }
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
