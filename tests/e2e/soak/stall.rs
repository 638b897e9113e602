//! An origin that stops reading, and can tell which bytes were sent to it after a given moment.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use tokio_rustls::rustls::{ServerConfig, ServerConnection, Stream};

use super::client::PATIENCE;

const OPEN_ANSWER: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\nx";

pub struct Stall {
    listener: TcpListener,
    peers: Arc<Mutex<Vec<Peer>>>,
}

pub struct Peer {
    socket: TcpStream,
    tls: Option<ServerConnection>,
    /// What lay in the receive buffer at the mark, and so had left the proxy by then.
    in_time: u64,
}

impl Stall {
    /// It reads the start of what it is sent, and starts an answer.
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stall = Self { listener: listener.try_clone().unwrap(), peers: Arc::default() };
        let peers = stall.peers.clone();
        thread::spawn(move || {
            while let Ok((socket, _)) = listener.accept() {
                let tls = tls.clone().map(|config| ServerConnection::new(config).unwrap());
                let peers = peers.clone();
                thread::spawn(move || {
                    let mut peer = Peer { socket, tls, in_time: 0 };
                    if peer.start_answer().is_ok() {
                        peers.lock().unwrap().push(peer);
                    }
                });
            }
        });
        stall
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().unwrap().port()
    }

    pub fn connections(&self) -> usize {
        self.peers.lock().unwrap().len()
    }

    /// Every connection so far. Whatever reaches one from now on is late.
    pub fn mark(&self) -> Vec<Peer> {
        let mut peers = std::mem::take(&mut *self.peers.lock().unwrap());
        for peer in &mut peers {
            peer.in_time = rustix::io::ioctl_fionread(&peer.socket).unwrap();
        }
        peers
    }
}

impl Drop for Stall {
    /// Ends the thread that accepts.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

impl Peer {
    fn start_answer(&mut self) -> io::Result<()> {
        self.socket.set_read_timeout(PATIENCE)?;
        match &mut self.tls {
            Some(tls) => start_answer(&mut Stream::new(tls, &mut self.socket)),
            None => start_answer(&mut self.socket),
        }
    }

    /// Reads until the proxy has closed the connection. A TLS alert does not count.
    pub fn late_bytes(mut self) -> usize {
        self.read_plaintext(self.in_time);
        self.read_plaintext(u64::MAX)
    }

    /// Takes at most `limit` bytes from the socket.
    fn read_plaintext(&mut self, limit: u64) -> usize {
        let mut bytes = Vec::new();
        if let Err(error) = (&self.socket).take(limit).read_to_end(&mut bytes) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "an origin's connection stays open");
        }
        let Some(tls) = &mut self.tls else { return bytes.len() };
        let mut rest = &bytes[..];
        let mut plaintext = Vec::new();
        loop {
            // Its error says only that there is no more for now.
            let _ = tls.reader().read_to_end(&mut plaintext);
            if rest.is_empty() || tls.read_tls(&mut rest).unwrap() == 0 {
                return plaintext.len();
            }
            tls.process_new_packets().unwrap();
        }
    }
}

fn start_answer(stream: &mut (impl Read + Write)) -> io::Result<()> {
    stream.read_exact(&mut [0])?;
    stream.write_all(OPEN_ANSWER)?;
    stream.flush()
}
