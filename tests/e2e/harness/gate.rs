//! The built binary, running as `serve`, `proxy` or `mediator`.

use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;

use serde_json::{Value, json};

use super::tcp::patient;
use super::{Curl, Process, Response, Run, Setup, Signal, assert_contains, connect};

pub struct Gate {
    pub process: Process,
    setup: Setup,
    subcommand: &'static str,
}

impl Gate {
    #[track_caller]
    pub(super) fn start(setup: Setup, subcommand: &'static str) -> Self {
        Self { process: start_ready(&setup, subcommand), setup, subcommand }
    }

    /// Takes over a gate that the test has started in a way of its own.
    #[track_caller]
    pub fn adopt(setup: Setup, process: Process, subcommand: &'static str) -> Self {
        Self { process: ready(process, subcommand), setup, subcommand }
    }

    /// SIGTERM, and a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait().exits(0);
    }

    /// Starts again over the same files, on new ports. If it still runs, `kill -9` comes first.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = start_ready(&self.setup, self.subcommand);
    }

    /// The proxy's first listener, which must be TCP.
    pub fn proxy_address(&self) -> SocketAddr {
        self.process.said("proxy listening on ").parse().unwrap()
    }

    pub fn proxy_url(&self) -> String {
        format!("http://{}", self.proxy_address())
    }

    /// curl, set to use the proxy.
    pub fn curl(&self, url: &str) -> Curl {
        Curl::new(url).args(["--proxy", &self.proxy_url()])
    }

    /// A GET through the proxy.
    #[track_caller]
    pub fn get(&self, url: &str) -> Response {
        self.curl(url).send()
    }

    /// A raw connection to the proxy.
    pub fn dial(&self) -> TcpStream {
        patient(TcpStream::connect(self.proxy_address()).unwrap())
    }

    /// An open tunnel.
    #[track_caller]
    pub fn tunnel(&self, authority: &str) -> TcpStream {
        let mut stream = self.dial();
        assert_contains(&connect(&mut stream, authority), &["HTTP/1.1 200 "]);
        stream
    }

    /// curl, set to use the mediator's socket for sandboxes.
    pub fn sandbox_curl(&self, path: &str) -> Curl {
        Curl::new(&format!("http://localhost{path}")).unix_socket(&self.path("mediator.sock"))
    }

    /// `POST /v1/token`.
    #[track_caller]
    pub fn ask(&self, request: Value) -> Response {
        self.sandbox_curl("/v1/token").json(&request).send()
    }

    /// Asks for `billing` with the scope `invoices:read`.
    #[track_caller]
    pub fn ask_for_billing(&self) -> Response {
        self.ask(json!({"credential": "billing", "scope": "invoices:read"}))
    }

    /// The token that `ask_for_billing` must get.
    #[track_caller]
    pub fn token(&self) -> String {
        self.ask_for_billing().is(200).json()["access_token"].as_str().unwrap().to_owned()
    }

    /// A URL on the port where "proxy" or "mediator" serves health and metrics.
    pub fn url_of(&self, service: &str, path: &str) -> String {
        match service {
            "proxy" => format!("http://{}{path}", self.process.said("proxy metrics on ")),
            _ => {
                self.process.said("publishes its keys at ").replace("/.well-known/jwks.json", path)
            }
        }
    }

    #[track_caller]
    pub fn fetch(&self, service: &str, path: &str) -> Response {
        Curl::new(&self.url_of(service, path)).send()
    }

    /// The sum of the service's series that hold all of `parts`, such as a name and a label.
    #[track_caller]
    pub fn metric(&self, service: &str, parts: &[&str]) -> f64 {
        let page = self.fetch(service, "/metrics").is(200).body;
        let series = page.lines().filter(|line| !line.starts_with('#'));
        let matching = series.filter(|line| parts.iter().all(|part| line.contains(part)));
        matching.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }
}

impl Deref for Gate {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

#[track_caller]
fn start_ready(setup: &Setup, subcommand: &str) -> Process {
    ready(setup.portcullis(&[subcommand]).start(), subcommand)
}

#[track_caller]
fn ready(process: Process, subcommand: &str) -> Process {
    for service in ["proxy", "mediator"] {
        if subcommand == "serve" || subcommand == service {
            process.said(&format!("{service} ready"));
        }
    }
    process
}
