//! Moves a tunnel's bytes both ways, and passes on each side's end by itself.

mod copy;
mod pipes;

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use portcullis_service::Stream;
use rustix::pipe::{self, SpliceFlags};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

use crate::account::Flow;
use crate::transfer::Socket;
use crate::upstream::{Origin, OriginSocket};
use pipes::{PIPE_SIZE, Pipe};

pub(crate) use copy::{copy, copy_tunnel};
pub(crate) use pipes::Pipes;

/// Up to this size a read and a write are cheaper than two splices. A read that fills it starts splicing.
const SMALL: usize = 16 << 10;

/// No origin's first TCP window is smaller, so these bytes never wait in the kernel.
const FIRST_WINDOW: u64 = 512;

/// Relays until both directions have ended. `early` goes to the origin first.
pub(crate) async fn splice(
    client: &mut Socket,
    mut early: Vec<u8>,
    origin: Origin,
    flow: &Flow,
    pipes: &Pipes,
) {
    let Origin { stream, early: greeting, .. } = origin;
    let mut origin = OriginSocket::for_tunnel(stream, flow);
    let offered = early.len();
    let fitting = flow.charge_up_to(offered);
    early.truncate(fitting);
    flow.received.fetch_add(greeting.len() as u64, Relaxed);
    let mut up = Direction::new(early.into(), flow, pipes);
    up.is_upload = true;
    up.is_over = fitting < offered;
    let mut down = Direction::new(greeting, flow, pipes);
    let mut has_upload_ended = false;
    poll_fn(|cx| {
        if !has_upload_ended {
            let has_read_all = up.poll(cx, client, &mut origin.socket);
            if has_read_all && flow.sent.load(Relaxed) <= FIRST_WINDOW {
                origin.assume_sent();
            }
            // The flow stays open, and can be cut, for as long as the kernel holds any of its bytes.
            has_upload_ended = has_read_all && origin.poll_sent(cx).is_ready();
            if has_upload_ended && !down.ended {
                let _ = Pin::new(&mut origin.socket).poll_shutdown(cx);
            }
        }
        if !down.ended && down.poll(cx, &mut origin.socket, client) && !has_upload_ended {
            let _ = Pin::new(&mut *client).poll_shutdown(cx);
        }
        if has_upload_ended && (down.ended || up.is_over) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

struct Direction<'a> {
    /// Read, but not yet taken by the other side. At most one of `unsent` and `pipe` holds bytes.
    unsent: Bytes,
    pipe: Option<Pipe<'a>>,
    /// The last read was large, so the next is likely to be.
    is_bulk: bool,
    ended: bool,
    /// Toward the origin, an upload limit may apply.
    is_upload: bool,
    /// The limit is reached, and `unsent` is the last that fits.
    is_over: bool,
    flow: &'a Flow,
    pipes: &'a Pipes,
}

impl<'a> Direction<'a> {
    fn new(unsent: Bytes, flow: &'a Flow, pipes: &'a Pipes) -> Self {
        Self {
            unsent,
            pipe: None,
            is_bulk: false,
            ended: false,
            is_upload: false,
            is_over: false,
            flow,
            pipes,
        }
    }

    /// Whether this direction has ended. An error ends it like a close does: the other direction may
    /// still hold an answer, and meets the broken socket by itself.
    fn poll(&mut self, cx: &mut Context<'_>, from: &mut Socket, to: &mut Socket) -> bool {
        if !self.ended && self.pump(cx, from, to).is_ready() {
            tracing::debug!(is_upload = self.is_upload, "one direction of the tunnel ended");
            self.ended = true;
            self.pipe = None;
        }
        to.set_waiting(self.unsent.len() + self.pipe.as_ref().map_or(0, |pipe| pipe.held));
        self.ended
    }

    fn pump(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Socket,
        to: &mut Socket,
    ) -> Poll<io::Result<()>> {
        loop {
            ready!(self.flush(cx, to))?;
            if self.is_over {
                return Poll::Ready(Ok(()));
            }
            // Bytes in a pipe cannot be cut off at a limit.
            let metered = Some(self.flow).filter(|flow| self.is_upload && flow.is_metered());
            if metered.is_some() || self.flow.caller().account.memory.is_tight() {
                self.pipe = None;
            } else if self.is_bulk && self.pipe.is_none() {
                ready!(from.poll_read_with(|from| from.poll_read_ready(cx).map_ok(|()| 0)))?;
                self.pipe = self.pipes.borrow();
            }
            let read = match &mut self.pipe {
                None => ready!(self.copy_once(cx, from, to, metered))?,
                Some(pipe) => {
                    let Poll::Ready(read) = from.poll_read_with(|from| splice_in(cx, from, pipe))
                    else {
                        self.pipe = None;
                        return Poll::Pending;
                    };
                    pipe.held = read?;
                    pipe.held
                }
            };
            if read == 0 {
                return Poll::Ready(Ok(()));
            }
            self.is_bulk = read >= SMALL;
            // What is in a pipe counts as it leaves.
            if metered.is_none() && self.pipe.is_none() {
                self.count(read);
            }
        }
    }

    fn copy_once(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Socket,
        to: &mut Socket,
        metered: Option<&Flow>,
    ) -> Poll<io::Result<usize>> {
        let mut space = [MaybeUninit::uninit(); SMALL];
        let mut buffer = ReadBuf::uninit(&mut space);
        ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
        let read = buffer.filled().len();
        let bytes = &buffer.filled()[..metered.map_or(read, |flow| flow.charge_up_to(read))];
        self.is_over = bytes.len() < read;
        if metered.is_some() {
            // They wait for their charge to be stored.
            self.unsent = Bytes::copy_from_slice(bytes);
        } else if !bytes.is_empty() {
            let written = if let Poll::Ready(written) = Pin::new(to).poll_write(cx, bytes) {
                written?
            } else {
                0
            };
            self.unsent = Bytes::copy_from_slice(&bytes[written..]);
        }
        Poll::Ready(Ok(read))
    }

    fn count(&self, bytes: usize) {
        let count = if self.is_upload { &self.flow.sent } else { &self.flow.received };
        count.fetch_add(bytes as u64, Relaxed);
    }

    fn flush(&mut self, cx: &mut Context<'_>, to: &mut Socket) -> Poll<io::Result<()>> {
        if self.is_upload && !self.unsent.is_empty() {
            ready!(self.flow.poll_may_send(cx)).inspect_err(|_| self.is_over = true)?;
        }
        while !self.unsent.is_empty() {
            let written = ready!(Pin::new(&mut *to).poll_write(cx, &self.unsent))?;
            self.unsent.advance(written);
        }
        self.unsent = Bytes::new();
        while let Some(pipe) = self.pipe.as_mut().filter(|pipe| pipe.held > 0) {
            let written = ready!(to.poll_write_with(|to| splice_out(cx, pipe, to)))?;
            pipe.held -= written;
            self.count(written);
        }
        Poll::Ready(Ok(()))
    }
}

/// The pipe must be empty, so that "would block" can only be about the socket.
fn splice_in(cx: &mut Context<'_>, from: &Stream, pipe: &Pipe<'_>) -> Poll<io::Result<usize>> {
    let (_, input) = pipe.ends()?;
    let call = || Ok(pipe::splice(from, None, input, None, PIPE_SIZE, SpliceFlags::NONBLOCK)?);
    from.poll_io(cx, Interest::READABLE, call)
}

fn splice_out(cx: &mut Context<'_>, pipe: &Pipe<'_>, to: &Stream) -> Poll<io::Result<usize>> {
    let (output, _) = pipe.ends()?;
    let call = || Ok(pipe::splice(output, None, to, None, pipe.held, SpliceFlags::NONBLOCK)?);
    to.poll_io(cx, Interest::WRITABLE, call)
}
