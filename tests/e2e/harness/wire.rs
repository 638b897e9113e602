//! HTTP by hand, for tests in which the very bytes matter.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::Gate;
use super::tcp::patient;

pub trait Wire: Read + Write + Sized {
    #[track_caller]
    fn say(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Reads up to and including `end`, and no further.
    #[track_caller]
    fn until(&mut self, end: &str) -> String {
        let mut text = Vec::new();
        let mut byte = [0];
        while !text.ends_with(end.as_bytes()) {
            if let Err(error) = self.read_exact(&mut byte) {
                panic!("{error} before {end:?}, after {:?}", String::from_utf8_lossy(&text));
            }
            text.extend(byte);
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// A message's head, in lower case.
    #[track_caller]
    fn head(&mut self) -> String {
        self.until("\r\n\r\n").to_lowercase()
    }

    /// Asserts that these bytes come next.
    #[track_caller]
    fn hears(&mut self, expected: impl AsRef<[u8]>) {
        let mut bytes = vec![0; expected.as_ref().len()];
        self.read_exact(&mut bytes).unwrap();
        assert_eq!(bytes.escape_ascii().to_string(), expected.as_ref().escape_ascii().to_string());
    }

    /// Asserts the status of an answer that has a `Content-Length`, and returns its body.
    #[track_caller]
    fn answer(&mut self, status: u16) -> String {
        let head = self.head();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.read_exact(&mut body).unwrap();
        let body = String::from_utf8(body).unwrap();
        assert_eq!(head[9..12], status.to_string(), "{head}{body}");
        body
    }

    /// All that comes before a close or a reset.
    #[track_caller]
    fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl<S: Read + Write> Wire for S {}

/// A connection to the proxy from 127.0.0.`caller`.
pub fn dial_from(gate: &Gate, caller: u8) -> TcpStream {
    let socket = rustix::net::socket_with(
        AddressFamily::INET,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    );
    let socket = socket.unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, caller], 0))).unwrap();
    rustix::net::connect(&socket, &gate.proxy_address()).unwrap();
    patient(socket.into())
}

/// A listener whose queue is full, so that connecting to it neither succeeds nor fails.
pub fn listen_with_no_room(ip: &str, port: u16) -> (TcpListener, TcpStream) {
    let listener = TcpListener::bind((ip.parse::<IpAddr>().unwrap(), port)).unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let filler = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (listener, filler)
}
