//! From a flow to a connection toward its origin: resolve, address guard, dial, parent, TLS and pool.
//!
//! Start at [`Dialer`].

mod connection;
mod dial;
mod dns;
mod family;
mod guard;
mod parent;
mod pool;
mod race;
mod resolver;
mod share;
mod tls;

pub(crate) use connection::{
    BoxError, Connection, RequestBody, STREAM_WINDOW, SendFailure, Transport,
};
pub(crate) use dial::{Dialer, Origin};
pub(crate) use guard::ThisHost;
pub(crate) use pool::Pool;
pub(crate) use resolver::Resolver;
