//! How the process's file descriptors are shared out.

/// The most that is kept from sandboxes.
const MAX_RESERVE: usize = 2048;

/// A session's listener, and the connection that it has accepted while another is being evicted.
pub(crate) const PER_SESSION: usize = 2;

/// What neither field counts is for the admin socket, the link, Vault, the log and its sinks.
pub(crate) struct Descriptors {
    /// Sessions' listeners, and all callers' connections.
    pub(crate) sandboxes: usize,
    /// Connections to the `http` listener.
    pub(crate) public: usize,
}

impl Descriptors {
    pub(crate) fn share(limit: usize) -> Self {
        let reserve = (limit / 2).min(MAX_RESERVE);
        Self { sandboxes: limit - reserve, public: reserve / 4 }
    }
}
