//! HTTP for a client that expects its connections to break.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::harness::Value;

pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(30));

pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The event that `Proxy-Status` points to.
    pub fn event(&self) -> Option<&str> {
        Some(self.head.split_once("event ")?.1.split_once('"')?.0)
    }
}

pub fn tcp(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(PATIENCE).map(|()| stream)
}

pub fn unix(path: impl AsRef<Path>) -> io::Result<UnixStream> {
    let stream = UnixStream::connect(path)?;
    stream.set_read_timeout(PATIENCE).map(|()| stream)
}

/// `line` is a method and a target. A body is sent as JSON.
pub fn ask(
    stream: &mut (impl Read + Write),
    line: &str,
    host: &str,
    body: &str,
) -> io::Result<Reply> {
    let framing = match body.len() {
        0 => String::new(),
        length => format!("Content-Type: application/json\r\nContent-Length: {length}\r\n"),
    };
    stream
        .write_all(format!("{line} HTTP/1.1\r\nHost: {host}\r\n{framing}\r\n{body}").as_bytes())?;
    // No origin here speaks first, so the buffer takes nothing from behind the answer.
    let mut reader = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let head = head.to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok(Reply { status: head[9..12].parse().unwrap(), head, body })
}
