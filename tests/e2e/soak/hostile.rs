//! What a hostile session does. `bench/run hostile` has more of it, and the checks that need a clock.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::client::{ask, unix};
use super::stall::Stall;
use crate::harness::*;

/// Of each kind. It hangs up on half of them.
const UPLOADS: usize = 4;
const STREAMS: u32 = 20;
/// Of each kind of connection that is only held.
const HELD: usize = 40;
/// Just within `denials_per_minute`.
const REFUSED_HOSTS: usize = 590;
/// Well past `tokens_per_minute`.
const FLOOD: usize = 2000;
/// When it gives up on a write. No check depends on it.
const STALLED: Option<Duration> = Some(Duration::from_millis(200));

pub struct Hostile<'a> {
    pub session: &'a Session,
    pub plain: &'a Stall,
    pub intercepted: &'a Stall,
    pub tls: Arc<ClientConfig>,
    /// What it keeps open to the end.
    pub held: Vec<UnixStream>,
}

impl Hostile<'_> {
    pub fn misbehave(&mut self) {
        self.ask_for_refused_hosts();
        self.flood();
        self.upload();
        self.hold_connections();
    }

    fn ask_for_refused_hosts(&self) {
        for number in 0..REFUSED_HOSTS {
            let host = format!("n{number}.refused.test");
            let reply = ask(&mut self.session.dial(), &format!("GET http://{host}/"), &host, "");
            assert_eq!(reply.unwrap().status, 403);
        }
    }

    /// Requests that need no origin, and tokens.
    fn flood(&self) {
        let host = self.plain_host();
        let options = format!("OPTIONS http://{host}/");
        let host_and_hops = format!("{host}\r\nMax-Forwards: 0");
        let mut limited = 0;
        for _ in 0..FLOOD {
            let reply = ask(&mut self.session.dial(), &options, &host_and_hops, "").unwrap();
            assert!([200, 429].contains(&reply.status), "{}", reply.head);
            let body = r#"{"credential": "billing", "scope": "invoices:read"}"#;
            let reply = ask(&mut self.mediator(), "POST /v1/token", "mediator", body).unwrap();
            limited += usize::from(reply.status == 429);
        }
        assert!(limited > 0, "the flood of tokens met no limit");
    }

    fn upload(&mut self) {
        let plain = self.plain_host();
        let intercepted = format!("stall.test:{}", self.intercepted.port());
        for number in 0..UPLOADS {
            let mut direct = self.session.dial();
            direct.set_write_timeout(STALLED).unwrap();
            upload_until_stalled(&mut direct, &format!("http://{plain}/"), &plain);

            let mut tunnel = self.session.tunnel(&plain);
            tunnel.set_write_timeout(STALLED).unwrap();
            upload_until_stalled(&mut tunnel, "/", &plain);

            let mut http1 = self.handshake(&intercepted, "http/1.1");
            http1.sock.set_write_timeout(STALLED).unwrap();
            upload_until_stalled(&mut http1, "/", &intercepted);

            let mut http2 = self.handshake(&intercepted, "h2");
            http2.write_all(&unfinished_streams(&intercepted)).unwrap();
            http2.flush().unwrap();

            wait_until("the uploads to reach their origins", || {
                self.plain.connections() >= (number + 1) * 2
                    && self.intercepted.connections() >= (number + 1) * (1 + STREAMS as usize)
            });
            if number % 2 == 0 {
                self.held.extend([direct, tunnel, http1.sock, http2.sock]);
            }
        }
    }

    /// Idle ones, ones that never read their answers, and ones that wait for DNS.
    fn hold_connections(&mut self) {
        let refused = "GET http://refused.test/ HTTP/1.1\r\nHost: refused.test\r\n\r\n";
        let unknown = "GET /unknown HTTP/1.1\r\nHost: mediator\r\n\r\n";
        for number in 0..HELD {
            let silent = format!("n{number}.silent.test:{}", self.plain.port());
            let connect = format!("CONNECT {silent} HTTP/1.1\r\nHost: {silent}\r\n\r\n");
            self.held.push(self.mediator());
            self.hold(self.mediator(), &unknown.repeat(1500));
            self.hold(self.session.dial(), &refused.repeat(1500));
            self.hold(self.session.dial(), &connect);
        }
    }

    fn hold(&mut self, mut stream: UnixStream, requests: &str) {
        stream.set_nonblocking(true).unwrap();
        assert!(stream.write(requests.as_bytes()).unwrap() > 0);
        self.held.push(stream);
    }

    fn handshake(&self, host: &str, protocol: &str) -> StreamOwned<ClientConnection, UnixStream> {
        let mut config = ClientConfig::clone(&self.tls);
        config.alpn_protocols = vec![protocol.into()];
        let name = "stall.test".try_into().unwrap();
        let mut client = ClientConnection::new(config.into(), name).unwrap();
        let mut socket = self.session.tunnel(host);
        client.complete_io(&mut socket).unwrap();
        StreamOwned::new(client, socket)
    }

    fn mediator(&self) -> UnixStream {
        unix(self.session.field("mediator_socket")).unwrap()
    }

    fn plain_host(&self) -> String {
        format!("stall.test:{}", self.plain.port())
    }
}

fn upload_until_stalled(stream: &mut impl Write, target: &str, host: &str) {
    let head =
        format!("POST {target} HTTP/1.1\r\nHost: {host}\r\nContent-Length: 999999999\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    while stream.write_all(&[b'x'; 16 << 10]).and_then(|()| stream.flush()).is_ok() {}
}

/// The start of an HTTP/2 connection, with POSTs whose bodies together fit its first window.
fn unfinished_streams(host: &str) -> Vec<u8> {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: u8 = 4;
    const END_HEADERS: u8 = 4;
    // From HPACK's static table: POST, https, the path /, and the name :authority.
    let fields = [&[0x83, 0x87, 0x84, 0x01, host.len() as u8], host.as_bytes()].concat();
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    bytes.extend(frame(SETTINGS, 0, 0, &[]));
    for stream in (1..2 * STREAMS).step_by(2) {
        bytes.extend(frame(HEADERS, END_HEADERS, stream, &fields));
        bytes.extend(frame(DATA, 0, stream, &[b'x'; 2048]));
    }
    bytes
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
