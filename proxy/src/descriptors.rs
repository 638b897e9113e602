//! How the process's file descriptors are shared out.

use rustix::process::{Resource, getrlimit};

pub(crate) struct Descriptors {
    pub(crate) connections: usize,
    pub(crate) pipes: usize,
    pub(crate) idle_origins: usize,
}

impl Descriptors {
    /// A connection takes two, and so does a pipe. The rest are for logs, sinks and DNS.
    pub(crate) fn share() -> Self {
        let limit =
            getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        let limit = limit.unwrap_or(1 << 20);
        let pipes = (limit / 128).min(256);
        let idle_origins = limit / 32;
        let rest = 40 + limit / 64 + idle_origins;
        Self {
            connections: (limit.saturating_sub(rest + 2 * pipes) / 2).max(2),
            pipes,
            idle_origins,
        }
    }
}
