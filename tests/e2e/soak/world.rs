//! Both services as processes of their own, their state on a small disk, and all that they talk to.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use super::echo::Echo;
use super::load::{Load, Ports, trusting};
use crate::harness::*;

/// What the proxy injects, from Vault.
pub const KEY: &str = "real-key-7Hq2Vx91mZt4Lw8";
/// The life of a granted token, in seconds.
pub const TTL: u64 = 20;

pub struct World {
    /// Its process is the mediator.
    pub gate: Gate,
    pub proxy: Process,
    pub vault: Vault,
    pub soc: Soc,
    pub web: Origin,
    pub api: Origin,
    pub echo: Echo,
    /// On a port that no rule allows.
    pub closed: Origin,
    pub verifier: Api,
    pub load: Arc<Load>,
    pub disk: Disk,
    _ports: [Port; 2],
}

/// A tmpfs in a mount namespace that outlives the services.
pub struct Disk {
    holder: Process,
    /// The state folder, as seen from outside.
    pub path: PathBuf,
}

impl World {
    pub fn start() -> Self {
        let vault = Vault::start();
        let soc = Soc::start();
        let ca = Ca::new();
        let echo = Echo::start();
        let (web, closed) = (Origin::http("web.test"), Origin::http("web.test"));
        let api = Origin::https("api.test", &ca);
        let reserved = [Port::reserve(), Port::reserve()];
        let ports =
            Ports { web: web.port(), api: api.port(), echo: echo.port(), closed: closed.port() };
        let listen = reserved[0].address();
        let http = reserved[1].address();
        vault.write("sys/mounts/secret", json!({"type": "kv"}));
        vault.write("secret/api", json!({"key": KEY}));
        let setup = vault.gate(APPROLE).alerts_to(&soc).policy(&policy(ports, true));
        setup.write("job.toml", web.rule() + &grant("'invoices:read'"));
        let setup = setup.config(&format!(
            "state_dir = 'disk'
             policies.job = 'job.toml'
             proxy = {{ listen = ['{listen}'], upstream_ca = 'origins.pem' }}
             credentials.api = {{ kind = 'kv', path = 'secret/api', field = 'key', kv_version = 1 }}
             [mediator]
             http = '{http}'
             admin_socket = 'state/admin.sock'
             sessions_dir = 'state/sessions'
             [limits]
             connect_timeout = '1s'
             denials_per_minute = 1000000
             tokens_per_minute = 1000000"
        ));
        std::fs::copy(ca.file(), setup.path("origins.pem")).unwrap();
        std::fs::create_dir(setup.path("state")).unwrap();
        vault.setup_command(&setup).run().exits(0);
        let disk = Disk::mount(setup.path("disk"));
        let tls = trusting(&disk.portcullis(&setup, "ca").run().exits(0));
        let load = Arc::new(Load::new(&setup, listen, ports, tls));
        let mediator = disk.start(&setup, "mediator");
        let proxy = disk.start(&setup, "proxy");
        let gate = Gate::adopt(setup, mediator, "mediator");
        let verifier = Api::billing(&gate);
        let _ports = reserved;
        Self { gate, proxy, vault, soc, web, api, echo, closed, verifier, load, disk, _ports }
    }

    pub fn events(&self) -> Vec<Value> {
        read_audit_log(&self.disk.path)
    }

    pub fn readiness(&self) -> [u16; 2] {
        let proxy = format!("http://{}/readyz", self.proxy.said("proxy metrics on "));
        [Curl::new(&proxy).send().status, self.gate.fetch("mediator", "/readyz").status]
    }
}

/// The wide form adds one host and one scope.
pub fn policy(ports: Ports, wide: bool) -> String {
    let rules = [
        allow("*.web.test", ports.web),
        allow("echo.test", ports.echo) + "tunnel = 'tcp'\n",
        allow("api.test", ports.api) + "paths = ['/v1/**']\ninject = 'api'\n",
        "[[deny]]\nhost = 'forbidden.web.test'\n".to_owned(),
    ];
    rules.concat()
        + &match wide {
            true => allow("wide.test", ports.web) + &grant("'invoices:read', 'invoices:list'"),
            false => grant("'invoices:read'"),
        }
}

fn grant(scopes: &str) -> String {
    format!("[[grant]]\ncredential = 'billing'\nscopes = [{scopes}]\nttl = '{TTL}s'\n")
}

impl Disk {
    fn mount(folder: PathBuf) -> Self {
        assert!(rustix::process::geteuid().is_root(), "the soak needs root");
        std::fs::create_dir(&folder).unwrap();
        let size = 64 + super::setting("SOAK_SECONDS", 0);
        let script = r#"mount -t tmpfs -o "size=$1m,mode=700" soak "$0"; echo mounted >&2
                        exec sleep infinity"#;
        let mut unshare = command("unshare");
        unshare.args(["--mount", "sh", "-ec", script]).arg(&folder).arg(size.to_string());
        let holder = unshare.start();
        holder.said("mounted");
        let path = format!("/proc/{}/root{}", holder.pid().as_raw_nonzero(), folder.display());
        Self { holder, path: path.into() }
    }

    fn portcullis(&self, setup: &Setup, subcommand: &str) -> Command {
        let mut nsenter = command("nsenter");
        nsenter.arg(format!("--target={}", self.holder.pid().as_raw_nonzero()));
        nsenter.args(["--mount", PORTCULLIS, subcommand, "--config"]);
        nsenter.arg(setup.path("portcullis.toml"));
        nsenter
    }

    pub fn start(&self, setup: &Setup, service: &str) -> Process {
        let process = self.portcullis(setup, service).start();
        process.said(&format!("{service} ready"));
        process
    }
}
