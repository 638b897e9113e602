//! The process that opens the proxy's files for it. It trusts the config, which the proxy cannot
//! write, and nothing that the proxy says once it is confined.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use parking_lot::Mutex;
use portcullis_config::{Config, Policies};
use portcullis_files::{Invalid, open_files_with};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use tokio::signal::unix::{SignalKind, signal};

use crate::channel::{Channel, OPEN, OWN_FILE, OWN_SOCKET, REFUSED, REMOVE, SEAL, SECRET};
use crate::{Secrets, landlock};

/// Set for the opener, whose standard input is then the channel.
const ROLE: &str = "PORTCULLIS_OPENER";

/// What a load in this process has tried to read. One that fails still names files for the proxy.
static TRIED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub fn is_this_process() -> bool {
    std::env::var_os(ROLE).is_some()
}

/// Runs our own command line again, so that the opener loads just what we do.
pub(crate) fn start(policies: &Policies, own: &[PathBuf]) -> io::Result<Channel> {
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(ROLE, "1")
        .stdin(theirs)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let (channel, config) = (Channel(ours), &policies.config);
    own.iter().try_for_each(|file| channel.tell(OWN_FILE, file))?;
    config.proxy.sockets().try_for_each(|socket| channel.tell(OWN_SOCKET, socket))?;
    Secrets::of(config).names().iter().try_for_each(|secret| channel.tell(SECRET, secret))?;
    channel.tell(SEAL, Path::new(""))?;
    Ok(channel)
}

/// Returns when the proxy has ended.
pub fn serve(
    config: Option<&Path>,
    load: impl Fn() -> Result<Policies, Invalid>,
) -> anyhow::Result<()> {
    // A signal for the proxy may be sent to its group, or to every process of its name.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _inside = runtime.enter();
    for kind in [
        SignalKind::hangup,
        SignalKind::user_defined1,
        SignalKind::interrupt,
        SignalKind::terminate,
    ] {
        drop(signal(kind())?);
    }
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    open_files_with(|path| {
        TRIED.lock().insert(path.to_owned());
        File::open(path)
    })?;
    Ok(answer(&Channel(io::stdin().as_fd().try_clone_to_owned()?), config, load)?)
}

pub(crate) fn answer(
    proxy: &Channel,
    config: Option<&Path>,
    load: impl Fn() -> Result<Policies, Invalid>,
) -> io::Result<()> {
    let (mut own, mut sockets, mut secrets) = (BTreeSet::new(), Vec::new(), Secrets::default());
    loop {
        match proxy.next() {
            Some((OWN_FILE, path)) => _ = own.insert(path),
            Some((OWN_SOCKET, path)) => sockets.push(path),
            Some((SECRET, path)) => secrets.insert(path),
            _ => break,
        }
    }
    while let Some((verb, path)) = proxy.next() {
        if verb == OPEN {
            Config::load(config).iter().for_each(|config| secrets.add(config));
            if !own.contains(&path) {
                own.extend(load().iter().flat_map(landlock::named));
                own.append(&mut TRIED.lock());
            }
        }
        let outcome = match verb {
            OPEN if own.contains(&path) => open(&path, &secrets).map(Some),
            REMOVE if sockets.contains(&path) || path.ends_with("proxy.sock") => {
                remove(&path).map(|()| None)
            }
            _ => Err(REFUSED.into()),
        };
        proxy.answer(&outcome)?;
    }
    Ok(())
}

fn open(path: &Path, secrets: &Secrets) -> io::Result<File> {
    let file = File::open(path)?;
    if secrets.include(path, &file) { Err(REFUSED.into()) } else { Ok(file) }
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path)?.file_type().is_socket() {
        true => fs::remove_file(path),
        false => Err(REFUSED.into()),
    }
}
