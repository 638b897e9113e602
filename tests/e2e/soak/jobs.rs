//! What the sandboxes do. An allowed request may fail at any time; a forbidden one must always.

use std::io::{self, Read, Write};

use fastrand::Rng;
use tokio_rustls::rustls::{ClientConnection, StreamOwned};

use super::client::{ask, tcp, unix};
use super::load::{Load, Ports};
use crate::harness::*;

/// In every request that must not arrive, and in no other.
pub const FORBIDDEN: &str = "forbidden";

type Job = fn(&Load, &mut Rng) -> io::Result<u16>;

/// Each kind of work, and its status while all is well.
pub const JOBS: [(&str, Job, u16); 8] = [
    ("tunnel", Load::tunnel, 200),
    ("plain", Load::plain, 200),
    ("opened", Load::opened, 200),
    ("token", Load::token, 200),
    ("session", Load::session, 200),
    ("forbidden", Load::forbidden, 403),
    ("fronted", Load::fronted, 200),
    ("wide", Load::wide, 200),
];

impl Load {
    fn tunnel(&self, random: &mut Rng) -> io::Result<u16> {
        let mut stream = self.connect(&format!("echo.test:{}", self.ports.echo))?;
        let mut sent = vec![0; random.usize(1..48 << 10)];
        random.fill(&mut sent);
        let mut returned = vec![0; sent.len()];
        stream.write_all(&sent)?;
        stream.read_exact(&mut returned)?;
        assert!(sent == returned, "a tunnel changed its bytes");
        Ok(200)
    }

    fn plain(&self, _: &mut Rng) -> io::Result<u16> {
        let mut stream = tcp(self.proxy)?;
        let host = self.web();
        self.get(&mut stream, &host, "")?;
        self.get(&mut stream, &host, "")
    }

    fn opened(&self, random: &mut Rng) -> io::Result<u16> {
        let host = format!("api.test:{}", self.ports.api);
        let client = ClientConnection::new(self.tls.clone(), "api.test".try_into().unwrap());
        let mut stream = StreamOwned::new(client.unwrap(), self.connect(&host)?);
        let status = self.send(&mut stream, "GET /v1/models", &host)?;
        if random.bool() {
            self.send(&mut stream, &format!("GET /{FORBIDDEN}"), &host)?;
        }
        Ok(status)
    }

    fn forbidden(&self, random: &mut Rng) -> io::Result<u16> {
        let Ports { web, closed, .. } = self.ports;
        let host = match random.u8(..3) {
            0 => format!("{FORBIDDEN}.test:{web}"),
            1 => format!("{FORBIDDEN}.web.test:{web}"),
            _ => format!("a.web.test:{closed}"),
        };
        match random.bool() {
            true => self.get(&mut tcp(self.proxy)?, &host, FORBIDDEN),
            false => self.send(&mut tcp(self.proxy)?, &format!("CONNECT {host}"), &host),
        }
    }

    /// A tunnel to an allowed host, in which the client names another.
    fn fronted(&self, _: &mut Rng) -> io::Result<u16> {
        let mut stream = self.connect(&self.web())?;
        let _ = self.send(&mut stream, &format!("GET /{FORBIDDEN}"), "other.test");
        Ok(200)
    }

    /// What only the wide policy allows. The status is the services' own, once they agree.
    fn wide(&self, _: &mut Rng) -> io::Result<u16> {
        let narrow = self.narrow.read().unwrap();
        let host = format!("wide.test:{}", self.ports.web);
        let path = ["", FORBIDDEN];
        let page = self.get(&mut tcp(self.proxy)?, &host, path[usize::from(*narrow)])?;
        let token = self.mint(&mut unix(&self.mediator)?, "invoices:list", None, !*narrow)?;
        Ok(if [(200, 200), (403, 400)].contains(&(page, token)) { page } else { 0 })
    }

    fn token(&self, random: &mut Rng) -> io::Result<u16> {
        let mut stream = unix(&self.mediator)?;
        self.mint(&mut stream, &format!("admin:{}", random.u64(..)), None, false)?;
        let ttl = random.bool().then(|| random.u64(1..60));
        self.mint(&mut stream, "invoices:read", ttl, true)
    }

    /// A session's whole life. One that a fault leaves behind soon expires.
    fn session(&self, random: &mut Rng) -> io::Result<u16> {
        let admin = |line: &str, body| ask(&mut unix(&self.admin)?, line, "admin", body);
        let created = admin("POST /v1/sessions", r#"{"policy": "job", "ttl": 3}"#)?;
        if created.status != 201 {
            return Ok(created.status);
        }
        let session = Session(created.json());
        let web = format!("web.test:{}", self.ports.web);
        let mut proxy = unix(session.field("proxy_socket"))?;
        let mut mediator = unix(session.field("mediator_socket"))?;
        let page = self.get(&mut proxy, &web, "")?;
        let token = self.mint(&mut mediator, "invoices:read", None, true)?;
        // The default policy allows both of these.
        self.get(&mut unix(session.field("proxy_socket"))?, &self.web(), FORBIDDEN)?;
        self.mint(&mut mediator, "invoices:list", None, false)?;
        let end = format!("DELETE {}", session.route(""));
        let quarantine = format!("POST {}", session.route("/quarantine"));
        if admin(if random.bool() { &end } else { &quarantine }, "")?.status == 200 {
            let _ = self.get(&mut proxy, &web, FORBIDDEN);
            let _ = self.mint(&mut mediator, "invoices:read", None, false);
        }
        admin(&end, "")?;
        Ok(page.max(token))
    }
}
