//! Raw bytes: an origin whose side of each connection the test plays itself, and tunnels to it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use super::wait::PATIENCE;
use super::{allow, wait_for};

pub struct TcpOrigin(TcpListener);

impl TcpOrigin {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn authority(&self) -> String {
        format!("raw.test:{}", self.port())
    }

    /// The `[[allow]]` that lets any protocol reach this origin.
    pub fn rule(&self) -> String {
        allow("raw.test", self.port()) + "tunnel = 'tcp'\n"
    }

    #[track_caller]
    pub fn accept(&self) -> TcpStream {
        patient(wait_for("a connection at the origin", || self.0.accept().ok()).0)
    }
}

/// Makes a read or write that is stuck fail the test.
pub fn patient(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Sends a CONNECT, and returns the head of the answer. Nothing behind the head is read.
pub fn connect(proxy: &mut (impl Read + Write), authority: &str) -> String {
    let request = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n");
    proxy.write_all(request.as_bytes()).unwrap();
    let mut head = Vec::new();
    let mut byte = [0];
    while !head.ends_with(b"\r\n\r\n") {
        proxy.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

#[track_caller]
pub fn read_to_end(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}
