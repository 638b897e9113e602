//! The socket between the proxy and its broker, and the proxy's use of it.
//!
//! A request is a byte and a path. An answer is an errno, and with 0 perhaps a descriptor.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// Sent only before the proxy is confined: its files, its sockets, the mediator's files, and the end of those.
pub(crate) const OWN_FILE: u8 = b'f';
pub(crate) const OWN_SOCKET: u8 = b's';
pub(crate) const SECRET: u8 = b'x';
pub(crate) const SEAL: u8 = b'.';
pub(crate) const OPEN: u8 = b'o';
pub(crate) const REMOVE: u8 = b'r';

/// No system call gives this for a file, so it can stand for the broker's own refusal.
pub(crate) const REFUSED: Errno = Errno::NOTCONN;
const ENDED: &str = "the proxy's file broker has ended; restart the proxy";
const MAX_REQUEST: usize = 1 + 4096;

static BROKER: Mutex<Option<Channel>> = Mutex::new(None);

pub(crate) struct Channel(pub(crate) OwnedFd);

/// From now on, what Landlock refuses is asked of the broker.
pub(crate) fn use_broker(broker: Channel) -> io::Result<()> {
    *BROKER.lock() = Some(broker);
    portcullis_files::open_files_with(|path| match File::open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            ask(OPEN, path, error)?.ok_or_else(|| Errno::MFILE.into())
        }
        opened => opened,
    })
}

/// Without its broker, the proxy cannot load a replaced policy or sign with a rotated secret.
pub fn check_broker() -> Result<(), String> {
    // The lock is held while the broker answers, and a probe must not wait for that.
    let Some(broker) = BROKER.try_lock() else { return Ok(()) };
    let peek = |it: &Channel| net::recv(&it.0, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
    match broker.as_ref().map(peek) {
        None | Some(Err(Errno::AGAIN)) => Ok(()),
        Some(_) => Err(ENDED.into()),
    }
}

/// The right to remove a socket would be the right to remove all files beside it.
pub fn remove_socket(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            ask(REMOVE, path, error).map(drop)
        }
        removed => removed,
    }
}

fn ask(verb: u8, path: &Path, denied: io::Error) -> io::Result<Option<File>> {
    BROKER.lock().as_ref().ok_or(denied)?.ask(verb, path)
}

impl Channel {
    pub(crate) fn tell(&self, verb: u8, path: &Path) -> io::Result<()> {
        let request = [&[verb], path.as_os_str().as_bytes()].concat();
        Ok(retry_on_intr(|| net::send(&self.0, &request, SendFlags::NOSIGNAL)).map(drop)?)
    }

    pub(crate) fn ask(&self, verb: u8, path: &Path) -> io::Result<Option<File>> {
        let mut errno = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut passed = RecvAncillaryBuffer::new(&mut space);
        let answer = self.tell(verb, path).and_then(|()| {
            let bytes = &mut [IoSliceMut::new(&mut errno)];
            Ok(retry_on_intr(|| net::recvmsg(&self.0, bytes, &mut passed, RecvFlags::empty()))?)
        });
        if !answer.is_ok_and(|answer| answer.bytes == errno.len()) {
            return Err(io::Error::other(ENDED));
        }
        match i32::from_ne_bytes(errno) {
            0 => Ok(passed.drain().find_map(|message| match message {
                RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
                _ => None,
            })),
            errno if errno == REFUSED.raw_os_error() => Err(io::Error::new(
                ErrorKind::PermissionDenied,
                "the proxy is confined to its own files, and to none of the mediator's",
            )),
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    /// `None` once the proxy has ended.
    pub(crate) fn next(&self) -> Option<(u8, PathBuf)> {
        let mut request = [0; MAX_REQUEST];
        let received = retry_on_intr(|| net::recv(&self.0, &mut request, RecvFlags::empty()));
        let (&verb, path) = request.get(..received.ok()?.0)?.split_first()?;
        Some((verb, OsStr::from_bytes(path).into()))
    }

    pub(crate) fn answer(&self, outcome: &io::Result<Option<File>>) -> io::Result<()> {
        let errno = outcome.as_ref().err().map(|it| Errno::from_io_error(it).unwrap_or(Errno::IO));
        let errno = errno.map_or(0, Errno::raw_os_error).to_ne_bytes();
        let files: Vec<_> = outcome.iter().flatten().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut passed = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            passed.push(SendAncillaryMessage::ScmRights(&files));
        }
        let bytes = [IoSlice::new(&errno)];
        retry_on_intr(|| net::sendmsg(&self.0, &bytes, &mut passed, SendFlags::NOSIGNAL))?;
        Ok(())
    }
}
