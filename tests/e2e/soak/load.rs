//! What the sandboxes share, and the requests whose answers go into the ledger.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};
use std::time::Instant;

use fastrand::Rng;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::client::{ask, tcp};
use super::jobs::JOBS;
use super::ledger::Ledger;
use crate::harness::*;

#[derive(Clone, Copy)]
pub struct Ports {
    pub web: u16,
    pub api: u16,
    pub echo: u16,
    pub closed: u16,
}

pub struct Load {
    pub proxy: SocketAddr,
    pub mediator: PathBuf,
    pub admin: PathBuf,
    pub tls: Arc<ClientConfig>,
    ledger: Mutex<Ledger>,
    pub ports: Ports,
    /// Part of a host's name. A new one is in no cache.
    pub generation: AtomicUsize,
    /// Whether the narrow policy is known to be in force. Held for the whole of a request.
    pub narrow: RwLock<bool>,
}

pub fn trusting(ca: &str) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    config.with_root_certificates(roots).with_no_client_auth().into()
}

impl Load {
    pub fn new(setup: &Setup, proxy: SocketAddr, ports: Ports, tls: Arc<ClientConfig>) -> Self {
        let mediator = setup.path("mediator.sock");
        let admin = setup.path("state/admin.sock");
        let (ledger, generation, narrow) = Default::default();
        Self { proxy, mediator, admin, tls, ledger, ports, generation, narrow }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    /// Does one job. A broken connection counts as status 0.
    pub fn work(&self, random: &mut Rng) {
        let (name, job, _) = JOBS[random.usize(..JOBS.len())];
        let status = job(self, random).unwrap_or(0);
        *self.ledger().outcomes.entry((name, status)).or_default() += 1;
    }

    pub fn web(&self) -> String {
        format!("g{}.web.test:{}", self.generation.load(SeqCst), self.ports.web)
    }

    pub fn connect(&self, host: &str) -> io::Result<TcpStream> {
        let mut stream = tcp(self.proxy)?;
        match self.send(&mut stream, &format!("CONNECT {host}"), host)? {
            200 => Ok(stream),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }

    pub fn get(&self, stream: &mut (impl Read + Write), host: &str, path: &str) -> io::Result<u16> {
        self.send(stream, &format!("GET http://{host}/{path}"), host)
    }

    pub fn send(
        &self,
        stream: &mut (impl Read + Write),
        line: &str,
        host: &str,
    ) -> io::Result<u16> {
        let asked = Instant::now();
        let reply = ask(stream, line, host, "")?;
        if reply.status == 403 {
            let event = reply.event().expect("a refusal names its event");
            self.ledger().refused(event, asked);
        }
        Ok(reply.status)
    }

    pub fn mint(
        &self,
        stream: &mut (impl Read + Write),
        scope: &str,
        ttl: Option<u64>,
        is_granted: bool,
    ) -> io::Result<u16> {
        let request = json!({"credential": "billing", "scope": scope, "ttl": ttl});
        let asked = Instant::now();
        let reply = ask(stream, "POST /v1/token", "mediator", &request.to_string())?;
        match reply.status {
            200 => self.ledger().issued(&reply.json(), scope, ttl, is_granted),
            400 | 403 => self.ledger().refused(scope, asked),
            _ => {}
        }
        Ok(reply.status)
    }
}
