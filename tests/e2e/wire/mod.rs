//! The proxy, byte by byte: the test plays both the client and the origin.

mod bodies;
mod connections;
mod descriptors;
mod dialling;
mod framing;
mod headers;
mod hellos;
mod targets;
mod tunnels;

use std::net::TcpStream;

use crate::harness::*;
pub use hellos::{client_hello, padded};

pub const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// A proxy that allows TLS and HTTP to one origin.
pub struct Scene {
    pub gate: Gate,
    pub origin: TcpOrigin,
}

impl Scene {
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(config: &str) -> Self {
        let origin = TcpOrigin::new();
        let gate = Setup::new().policy(&allow("raw.test", origin.port())).config(config).proxy();
        Self { gate, origin }
    }

    /// A request's head. Each of `headers` ends its own line.
    pub fn request(&self, method: &str, path: &str, headers: &str) -> String {
        let host = self.origin.authority();
        format!("{method} http://{host}{path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")
    }

    /// A new client that has sent these bytes.
    pub fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        let mut client = self.gate.dial();
        client.say(bytes);
        client
    }

    /// The client's end and the origin's, once a request has been sent.
    #[track_caller]
    pub fn begin(&self, method: &str, headers: &str) -> (TcpStream, TcpStream) {
        (self.send(self.request(method, "/", headers)), self.origin.accept())
    }

    /// The client's end and the origin's.
    #[track_caller]
    pub fn tunnel(&self) -> (TcpStream, TcpStream) {
        (self.gate.tunnel(&self.origin.authority()), self.origin.accept())
    }

    #[track_caller]
    pub fn denied(&self, reason: &str, times: usize) {
        let count = || self.gate.events(json!({"type": "egress.denied", "reason": reason})).len();
        wait_until(reason, || count() >= times);
        assert_eq!(count(), times);
    }
}
