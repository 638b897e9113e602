//! From a flow to a connection toward its origin: resolve, address guard, dial, parent, TLS and pool.
//!
//! Start at [`Dialer`].

mod connection;
mod dial;
mod dns;
mod family;
mod guard;
mod http1;
mod http2;
mod parent;
mod pool;
mod race;
mod resolver;
mod share;
mod socket;
mod tls;
mod tolerant;
mod window;

pub(crate) use connection::{Connection, RequestBody, SendFailure, Transport};
pub(crate) use dial::{Dialer, Origin};
pub(crate) use guard::ThisHost;
pub(crate) use pool::Pool;
pub(crate) use resolver::Resolver;
pub(crate) use socket::OriginSocket;
