//! Checks that a TLS ClientHello names the tunnel's host. rustls reads it; the bytes pass on unchanged.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use portcullis_policies::{Host, HostName};
use rustls::server::Acceptor;

use super::shown;
use crate::refusal::Refusal;

/// The first byte of a TLS handshake record.
pub(super) const HANDSHAKE: u8 = 0x16;

#[derive(Default)]
pub(super) struct Hello {
    acceptor: Acceptor,
}

impl Hello {
    /// Takes the next bytes of the stream. True once the whole ClientHello has come and names `host`.
    pub(super) fn feed(&mut self, mut bytes: &[u8], host: &Host) -> Result<bool, Refusal> {
        const MALFORMED: Refusal =
            Refusal::Protocol("the TLS ClientHello is malformed, or from before TLS 1.2");
        // rustls holds no more than this, whatever the limit.
        const TOO_LARGE: Refusal = Refusal::Protocol(
            "the TLS ClientHello is over 64 KiB, the most that head_size can allow it",
        );
        while !bytes.is_empty() {
            self.acceptor.read_tls(&mut bytes).ok().filter(|&read| read > 0).ok_or(TOO_LARGE)?;
            if let Some(accepted) = self.acceptor.accept().map_err(|_| MALFORMED)? {
                return names(accepted.client_hello().server_name(), host).map(|()| true);
            }
        }
        Ok(false)
    }
}

/// An address cannot be a server name, so a tunnel to one takes a ClientHello with none.
pub(super) fn names(server_name: Option<&str>, host: &Host) -> Result<(), Refusal> {
    match (server_name, host) {
        (None, Host::Ip(_)) => Ok(()),
        (Some(named), Host::Name(name)) if HostName::parse(named).as_ref() == Ok(name) => Ok(()),
        (named, _) => Err(Refusal::SniMismatch(named.map_or("no host".into(), shown))),
    }
}
