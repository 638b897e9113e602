//! The least that a CONNECT proxy can do: no rules, no DNS, no log, no timers and no half-close.
//! Its writes block, which is safe only because the benchmark's peers always read.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, pipe, splice};

use crate::loopback;

const PIPE_SIZE: usize = 1 << 20;

struct Floor {
    poll: OwnedFd,
    pipe: (OwnedFd, OwnedFd),
    /// Each socket, and the other end of its tunnel once it has one.
    sockets: HashMap<RawFd, (TcpStream, Option<RawFd>)>,
}

pub(crate) fn relay(port: u16) -> Result<()> {
    let listener = TcpListener::bind(loopback(port))?;
    // Accepted sockets inherit it.
    rustix::net::sockopt::set_tcp_nodelay(&listener, true)?;
    let poll = epoll::create(CreateFlags::CLOEXEC)?;
    let mut floor = Floor { poll, pipe: pipe()?, sockets: HashMap::new() };
    fcntl_setpipe_size(&floor.pipe.0, PIPE_SIZE)?;
    epoll::add(&floor.poll, &listener, key(listener.as_raw_fd()), EventFlags::IN)?;

    let mut events = Vec::with_capacity(256);
    let mut ended = Vec::new();
    loop {
        epoll::wait(&floor.poll, spare_capacity(&mut events), None)?;
        for event in events.drain(..) {
            let fd = event.data.u64() as RawFd;
            if fd == listener.as_raw_fd() {
                floor.watch(listener.accept()?.0, None)?;
            } else if !floor.advance(fd).unwrap_or(false) {
                ended.push(fd);
            }
        }
        // Only now, so that no event of this batch can name a descriptor that was used again.
        for fd in ended.drain(..) {
            if let Some((_, Some(other))) = floor.sockets.remove(&fd) {
                floor.sockets.remove(&other);
            }
        }
    }
}

impl Floor {
    fn watch(&mut self, socket: TcpStream, other: Option<RawFd>) -> Result<RawFd> {
        let fd = socket.as_raw_fd();
        epoll::add(&self.poll, &socket, key(fd), EventFlags::IN)?;
        self.sockets.insert(fd, (socket, other));
        Ok(fd)
    }

    /// Whether the tunnel goes on.
    fn advance(&mut self, fd: RawFd) -> Result<bool> {
        let (from, other) = self.sockets.get(&fd).context("closed")?;
        let Some(other) = other else {
            return self.open(fd).map(|()| true);
        };
        let (to, _) = self.sockets.get(other).context("closed")?;
        let taken = splice(from, None, &self.pipe.1, None, PIPE_SIZE, SpliceFlags::MOVE)?;
        let mut left = taken;
        while left > 0 {
            left -= splice(&self.pipe.0, None, to, None, left, SpliceFlags::MOVE)?;
        }
        Ok(taken > 0)
    }

    fn open(&mut self, fd: RawFd) -> Result<()> {
        let mut head = [0; 512];
        let length = self.sockets.get_mut(&fd).context("closed")?.0.read(&mut head)?;
        let port = str::from_utf8(&head[..length])?.split([' ', ':']).nth(2).context("no port")?;
        let origin = TcpStream::connect(loopback(port.parse()?))?;
        origin.set_nodelay(true)?;
        let origin = self.watch(origin, Some(fd))?;
        let (client, other) = self.sockets.get_mut(&fd).context("closed")?;
        *other = Some(origin);
        Ok(client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?)
    }
}

fn key(fd: RawFd) -> EventData {
    EventData::new_u64(fd as u64)
}
