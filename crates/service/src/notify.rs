//! Tells a service manager how far we are.

use libsystemd::daemon::{self, NotifyState};

pub(crate) const SOCKET: &str = "NOTIFY_SOCKET";

pub(crate) fn ready() {
    notify(NotifyState::Ready);
}

pub(crate) fn stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState) {
    if std::env::var_os(SOCKET).is_none_or(|name| name.is_empty()) {
        return;
    }
    if let Err(error) = daemon::notify(false, &[state]) {
        tracing::warn!("cannot notify the service manager at {SOCKET}: {error}");
    }
}
