pub(crate) mod connection;
pub(crate) mod dial;
pub(crate) mod dns;
pub(crate) mod guard;
pub(crate) mod parent;
pub(crate) mod pool;
pub(crate) mod resolver;
pub(crate) mod tls;
